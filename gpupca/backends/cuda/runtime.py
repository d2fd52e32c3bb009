"""What CuPy offers apart from any one GPU."""

import cupy

from gpupca.support.arrays import Array


def count_devices() -> int:
    return int(cupy.cuda.runtime.getDeviceCount())


def cuda_versions() -> tuple[int, int]:
    return cupy.cuda.runtime.driverGetVersion(), cupy.cuda.runtime.runtimeGetVersion()


def view_dlpack(array: object) -> Array:
    return cupy.from_dlpack(array)
