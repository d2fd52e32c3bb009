import os
import signal
import threading
from pathlib import Path

import pytest
import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be limited)
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

pytest_plugins = ["tests.support.devices"]

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell starts background jobs with Ctrl-C ignored, and some tests send it."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _two_threads():
    """Plans and block sizes follow the number of threads, which must not be the machine's."""
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(2):
        patch.setenv("OPENBLAS_NUM_THREADS", "2")
        yield


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which the project may not ship."""
    folder = os.environ.get("GPUPCA_TEST_DATA")
    if not folder:
        pytest.skip("GPUPCA_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("GPUPCA_SCRATCH", str(folder))
    return folder
