"""From eigenvectors to components: orthonormal, complete, in order and with their signs fixed."""

import numpy as np

from gpupca.backends import CPU, Backend
from gpupca.support.arrays import Array, Floats, Positions, to_host

# Entries this close in magnitude count as tied, so that rounding does not decide a sign.
_NEAR_TIE = 1e-5
# What a factorisation would leave, too.
_ORTHOGONAL = 2e-14
_STRIP_VALUES = 1 << 16
# Fewer values are done sooner on the host than a GPU could be asked.
_GPU_VALUES = 1 << 18


def orthonormal(rows: Array, backend: Backend = CPU) -> Floats:
    """Gram-Schmidt from the first row down, by Cholesky QR. It may overwrite `rows`."""
    backend = backend if rows.size >= _GPU_VALUES else CPU
    rows = backend.upload(rows)
    for _ in range(2):
        gram = to_host(rows @ rows.T)
        lengths = np.sqrt(gram.diagonal()).clip(1e-300)
        gram /= lengths * lengths[:, None]
        overlaps = np.abs(gram - np.eye(len(gram)))
        if overlaps.max() < _ORTHOGONAL:
            rows /= backend.upload(lengths)[:, None]
            return np.asarray(to_host(rows))
        try:
            factor = backend.upload(np.linalg.inv(np.linalg.cholesky(gram)) / lengths)
        except np.linalg.LinAlgError:
            break
        strip = max(2048, backend.block_bytes // 32 // len(rows))
        for start in range(0, rows.shape[1], strip):
            rows[:, start : start + strip] = factor @ rows[:, start : start + strip]
        if overlaps.sum(axis=1).max() < 0.5:
            return np.asarray(to_host(rows))
    return np.ascontiguousarray(np.linalg.qr(to_host(rows).T)[0].T)


def completed(found: Floats, live: Positions, n_columns: int, count: int) -> Floats:
    """Place `found` among all columns, and add directions of no variance up to `count`."""
    if len(live) == n_columns and len(found) == count:
        return np.ascontiguousarray(found)
    components = np.zeros((count, n_columns))
    components[: len(found), live] = found
    constant = np.delete(np.arange(n_columns), live)[: count - len(found)]
    components[len(found) + np.arange(len(constant)), constant] = 1.0
    missing = count - len(found) - len(constant)
    if missing:
        others = np.random.default_rng(0).standard_normal((missing, len(live)))
        for _ in range(2):
            others = orthonormal(others - (others @ found.T) @ found)
        components[count - missing :, live] = others
    return components


def fix_signs(components: Floats) -> None:
    """Make each row's largest entry positive; the first wins a near tie."""
    strip = max(1, _STRIP_VALUES // components.shape[1])
    for start in range(0, len(components), strip):
        rows = components[start : start + strip]
        sizes = np.abs(rows)
        leaders = (sizes >= (1 - _NEAR_TIE) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
        rows *= np.sign(rows[np.arange(len(rows)), leaders])[:, None]
        rows += 0.0  # No negative zeros.
