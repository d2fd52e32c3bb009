"""Symmetric eigenproblems. cuSOLVER can fail without a word, so every result is checked."""

import cupy
import cupyx
import numpy as np

from gpupca.errors import DeviceError
from gpupca.support.arrays import Array, Floats

SIZES = range(160, 20_001)
"""Below these, LAPACK is done before cuSOLVER has started. Above, cuSOLVER refuses the matrix."""

_MOST_MISMATCH = 1e-11


def checked_eigh(matrix: Array, device: str) -> tuple[Floats, Array]:
    """All eigenpairs, largest first. The values are on the host; the vectors are rows."""
    failure = DeviceError(
        f"The eigensolver on {device} failed. Run `gpupca doctor` to check the CUDA installation, "
        "or use device='cpu'."
    )
    try:
        # CuPy ignores cuSOLVER's status unless told otherwise, thread by thread.
        with cupyx.errstate(linalg="raise"):
            values, vectors = cupy.linalg.eigh(matrix)
    except np.linalg.LinAlgError as error:
        raise failure from error
    ascending = values.get()
    probe = np.random.default_rng(0).standard_normal(len(matrix))
    on_device = cupy.asarray(probe)
    coordinates = on_device @ vectors
    # A random vector shows whether V Vᵀ is the identity, and whether V Λ Vᵀ is the matrix.
    lost = (vectors @ coordinates).get() - probe
    missed = (vectors @ (values * coordinates) - matrix @ on_device).get()
    allowed = _MOST_MISMATCH * np.linalg.norm(probe)
    if not (
        np.isfinite(ascending).all()
        and (np.diff(ascending) >= 0).all()
        and np.linalg.norm(lost) <= allowed
        and np.linalg.norm(missed) <= allowed * np.abs(ascending).max()
    ):
        raise failure
    return ascending[::-1], vectors.T[::-1]
