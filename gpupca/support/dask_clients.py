"""Joining a Dask cluster by its address, or starting one on this machine's GPUs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpupca.errors import DeviceError, OptionError
from gpupca.support.extras import needs_extra

_CONNECT_SECONDS = 10


def connect(address: str, *, default: bool = True) -> Any:
    """A `distributed.Client`, which the caller closes. `default` makes it the current one."""
    with needs_extra("cluster", "Using a scheduler"):
        from distributed import Client
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=default)
    except (OSError, TypeError, ValueError) as error:
        raise OptionError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check that it runs, and give "
            "its address as tcp://HOST:PORT."
        ) from error


@contextmanager
def gpu_cluster() -> Iterator[Any]:
    """Start dask-cuda on loopback, with no dashboard, and yield its `distributed.Client`."""
    with needs_extra("cuda12", "Using every GPU"):
        from dask_cuda import LocalCUDACluster
        from distributed import Client
    with ExitStack() as running:
        try:
            cluster = LocalCUDACluster(
                host="127.0.0.1",
                protocol="tcp",
                dashboard_address=None,
                # Without this, the scheduler's health endpoints listen on every interface.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            )
        # NVML's errors, such as that there is no driver, have no narrower base.
        except Exception as error:
            raise DeviceError(
                f"Cannot start a worker for each GPU ({type(error).__name__}: {error}). "
                "Run `gpupca doctor` for the fix."
            ) from error
        yield running.enter_context(Client(running.enter_context(cluster)))
