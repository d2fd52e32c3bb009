"""Finding a working device."""

import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.errors import DeviceError
from gpupca.support.arrays import Array

if TYPE_CHECKING:
    from gpupca.backends.cuda.backend import CudaBackend

CPU = CpuBackend()
NO_CUPY = "CuPy is not installed (the cuda12 and cuda13 extras bring it)"


def get_backend(device: str) -> Backend:
    """The backend for "cpu", "cuda" or "cuda:N"."""
    return CPU if device == "cpu" else get_gpu(device)


def get_gpu(device: str) -> "CudaBackend":
    found = probe_gpu(int(device.partition(":")[2] or 0))
    if isinstance(found, str):
        raise DeviceError(
            f"device={device!r} cannot be used: {found}. Run `gpupca doctor` for the fix, or use "
            "device='cpu'."
        )
    return found


def from_dlpack(array: Any) -> Array:
    """A CuPy view of another library's GPU array, such as a PyTorch tensor."""
    found = probe_gpu(array.__dlpack_device__()[1])
    if isinstance(found, str):
        raise DeviceError(
            f"The data is on a GPU, but {found}. Run `gpupca doctor`, or move the data to the CPU."
        )
    from gpupca.backends.cuda.runtime import view_dlpack

    with found.active():
        return view_dlpack(array)


def has_gpu() -> bool:
    return not isinstance(probe_gpu(0), str)


def count_gpus() -> int:
    """The GPUs that the driver shows to CuPy, working or not."""
    with suppress(Exception):
        from gpupca.backends.cuda import runtime

        return runtime.count_devices()
    return 0


def cuda_versions() -> tuple[int, int]:
    """The newest CUDA that the driver runs, and CuPy's, as in 12080 for 12.8. 0 if unknown."""
    with suppress(Exception):
        from gpupca.backends.cuda import runtime

        return runtime.cuda_versions()
    return 0, 0


def has_compiled_kernels() -> bool:
    """Whether CuPy's cache on disk holds anything. This does not load CuPy."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    return any(folder.glob("*.cubin"))


def describe_failure(error: Exception) -> str:
    summary = next((line for line in str(error).splitlines() if line.strip("= ")), "")
    return f"{type(error).__name__}: {summary}"


@cache
def has_cupy() -> bool:
    return find_spec("cupy") is not None


@cache
def probe_gpu(index: int) -> "CudaBackend | str":
    """The GPU's backend, or the reason why it does not work.

    CuPy imports without a driver and loads its libraries on first use, so only real work tells.
    """
    if not has_cupy():
        return NO_CUPY
    try:
        from gpupca.backends.cuda import runtime

        # First, since a missing driver matters more than a missing library.
        runtime.count_devices()
        from gpupca.backends.cuda.backend import CudaBackend

        backend = CudaBackend(index)
        with backend.active():
            backend.self_test()
    except Exception as error:
        return f"CuPy cannot use GPU {index} ({describe_failure(error)})"
    return backend


# CUDA does not survive a fork, so a child must find out for itself.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=probe_gpu.cache_clear)
