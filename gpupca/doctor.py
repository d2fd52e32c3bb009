"""Checking an installation: versions, BLAS, GPUs, and a tiny fit on each device."""

import os
import platform
import time
from dataclasses import dataclass
from importlib.metadata import distributions
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

import gpupca
from gpupca.api import fit
from gpupca.backends.discovery import count_gpus, cuda_versions, has_cupy, probe_gpu

if TYPE_CHECKING:
    from gpupca.backends.cuda.backend import CudaBackend

_PACKAGES = ("numpy", "scipy", "pyarrow", "dask", "distributed", "dask-cuda")
_TRIAL_TOLERANCE = 1e-4
_INSTALL = 'In a clone of gpupca, run: pip install ".[cuda12]"'


@dataclass(frozen=True)
class Gpu:
    index: int
    """Its position among the GPUs that this process can see."""
    device: str
    name: str
    memory: int


class Gpus(NamedTuple):
    working: tuple[Gpu, ...]
    reason: str | None
    """Why none works."""


class Trial(NamedTuple):
    """A tiny fit on one device, checked against a float64 SVD."""

    device: str
    hardware: str
    error: float | None = None
    seconds: float | None = None
    fault: str | None = None
    fix: str | None = None


class Checkup(NamedTuple):
    versions: dict[str, str]
    blas: list[str]
    trials: list[Trial]
    healthy: bool
    """False if a device fails. A machine that has no NVIDIA driver needs only its CPU."""


def find_gpus() -> Gpus:
    """Try each visible GPU, which also warms it up. This never raises."""
    found = _probe_all()
    working = tuple(
        Gpu(gpu.index, gpu.name, gpu.card.name, gpu.card.memory)
        for gpu in found
        if not isinstance(gpu, str)
    )
    return Gpus(working, None if working else str(found[0]))


def check_up() -> Checkup:
    packages = {str(package.name).lower(): package.version for package in distributions()}
    builds = sorted(name for name in packages if name == "cupy" or name.startswith("cupy-cuda"))
    versions = {"gpupca": gpupca.__version__, "python": platform.python_version()}
    versions |= {name: packages[name] for name in (*_PACKAGES, *builds) if name in packages}
    driver, runtime = cuda_versions()
    for name, version in (("CUDA of the driver", driver), ("CUDA of CuPy", runtime)):
        if version:
            versions[name] = f"{version // 1000}.{version % 1000 // 10}"

    trials = [_trial("cpu", f"{os.cpu_count()} {platform.machine()} cores")]
    for number, gpu in enumerate(_probe_all()):
        if isinstance(gpu, str):
            fix = _fix(gpu, builds, driver, runtime)
            trials.append(Trial(f"cuda:{number}", "", fault=gpu, fix=fix))
        else:
            trials.append(_trial(gpu.name, f"{gpu.card.name}, {gpu.card.memory / 2**30:.0f} GiB"))
    blas = [
        f"{pool['internal_api']} {pool['version']}, {pool.get('architecture') or 'default'} "
        f"kernels, {pool['num_threads']} thread(s)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    needed = trials if driver else trials[:1]
    return Checkup(versions, blas, trials, all(trial.fault is None for trial in needed))


def _probe_all() -> "list[CudaBackend | str]":
    # With no GPU to count, trying the first gives the reason.
    return [probe_gpu(number) for number in range(max(1, count_gpus()))]


def _trial(device: str, hardware: str) -> Trial:
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    data = (0.1 + rng.standard_normal((1024, 256)) / np.sqrt(np.arange(1, 257))).astype(np.float32)
    centred = data - data.mean(axis=0, dtype=np.float64)
    truth = np.linalg.svd(centred, compute_uv=False)[:4] ** 2 / (len(data) - 1)
    fix = "Reinstall NumPy and SciPy" if device == "cpu" else "Update the driver and CuPy"
    started = time.perf_counter()
    try:
        # Between them, these use the kernels, cuBLAS, cuSOLVER and cuSPARSE.
        models = [
            fit(data, 4, solver="covariance", device=device),
            fit(data, 4, solver="randomized", device=device),
            fit(csr_array(data), 4, solver="randomized", device=device),
        ]
    except Exception as failure:
        return Trial(device, hardware, fault=f"{type(failure).__name__}: {failure}", fix=fix)
    seconds = time.perf_counter() - started
    error = float(np.max([np.abs(model.explained_variance / truth - 1) for model in models]))
    if error <= _TRIAL_TOLERANCE:
        return Trial(device, hardware, error, seconds)
    return Trial(device, hardware, error, seconds, "a fit gave wrong variances", fix)


def _fix(fault: str, builds: list[str], driver: int, runtime: int) -> str:
    if not has_cupy():
        return f"To use an NVIDIA GPU, install CuPy. {_INSTALL}"
    if len(builds) > 1:
        return f"Only one CuPy may be installed. Run: pip uninstall {' '.join(builds)}. {_INSTALL}"
    if runtime and not driver:
        return (
            "No NVIDIA driver was found. If this machine has a GPU, install the driver (525 or "
            "later for CUDA 12, 580 for CUDA 13), and start Docker containers with --gpus all"
        )
    if driver // 1000 < runtime // 1000:
        return (
            f"This CuPy needs a driver for CUDA {runtime // 1000}. Update the driver, or uninstall "
            "CuPy and install gpupca's cuda12 extra"
        )
    if "cudaErrorNoDevice" in fault or "cudaErrorInvalidDevice" in fault:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f", and that CUDA_VISIBLE_DEVICES={visible!r} allows it"
        return f"The driver shows no such GPU. Check that nvidia-smi lists one{hint}"
    if "out of memory" in fault:
        return "The GPU's memory is full. nvidia-smi lists the processes that hold it"
    return (
        "CuPy's CUDA libraries are missing or do not suit this GPU. The cuda12 extra brings them, "
        f"and suits the most cards. {_INSTALL}"
    )
