import pytest

from gpupca.sources.locations import retries
from tests.files.support import DENSE, DENSE_FILES, FILES, SPARSE


@pytest.fixture(autouse=True)
def _retries_do_not_wait(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WAIT_SECONDS", 0)


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A folder with the same matrix in every format. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("samples")
    for name, save in FILES.items():
        save(folder / name, DENSE if name in DENSE_FILES else SPARSE)
    return folder
