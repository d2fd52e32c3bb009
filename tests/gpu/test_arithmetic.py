"""Each kernel and cuBLAS call against NumPy in float64, on every layout."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupca.support.arrays import FLOAT32, FLOAT64

LAYOUTS = ["rows", "columns", "part of rows", "part of columns", "strided", "reversed"]
layouts = st.sampled_from(LAYOUTS)
precisions = st.sampled_from([FLOAT32, FLOAT64])


def laid_out(backend, values, layout):
    """`values` on the device, within NaN where the layout has gaps, so a stray read shows."""
    if layout in ("columns", "part of columns"):
        return laid_out(backend, values.T, layout.replace("columns", "rows")).T
    rows, columns = values.shape
    shape, view = {
        "rows": ((rows + 2, columns), np.s_[1:-1]),
        "part of rows": ((rows + 2, columns + 3), np.s_[1:-1, 1:-2]),
        "strided": ((2 * rows, 3 * columns), np.s_[::2, ::3]),
        "reversed": ((rows, columns), np.s_[::-1, ::-1]),
    }[layout]
    whole = np.full(shape, np.nan, values.dtype)
    whole[view] = values
    return backend.upload(whole)[view]


def noise(rows, columns, precision, offset=0.0):
    rng = np.random.default_rng(rows * columns)
    return (offset + rng.standard_normal((rows, columns))).astype(precision)


def assert_scatter(found, values, tolerance):
    exact = values.T.astype(float) @ values.astype(float)
    lengths = np.sqrt(exact.diagonal())
    assert (np.abs(found.get() - exact) <= tolerance * np.outer(lengths, lengths)).all()


def check_block(backend, rows, width, precision, layout):
    values, shift = noise(rows, width, precision, 100.0), noise(1, width, precision, 100.0)[0]
    block = laid_out(backend, values, layout)
    shifted = backend.shifter(precision, False)(block, backend.upload(shift))
    centred = (values - shift).astype(float)
    tolerance = 6e-6 if precision == FLOAT32 else 2e-14
    assert_scatter(backend.scatter(shifted), centred, tolerance)
    size = tolerance * np.abs(centred).sum(axis=0)
    assert (np.abs(backend.column_sums(shifted).get() - centred.sum(axis=0)) <= size).all()
    squares = backend.column_moments(shifted)[1].get()
    np.testing.assert_allclose(squares, np.square(centred).sum(axis=0), rtol=1e-12)
    np.testing.assert_array_equal(backend.upload(shifted).get(), centred)
    np.testing.assert_array_equal(block.get(), values)


@settings(max_examples=60)
@given(st.integers(1, 2500), st.integers(1, 140), precisions, layouts)
def test_shift_and_product(backend, rows, width, precision, layout):
    check_block(backend, rows, width, precision, layout)


def test_every_width_of_the_fused_kernel(backend):
    for width in range(1, 129):
        check_block(backend, 601, width, FLOAT32, LAYOUTS[width % 2])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rows", "width", "precision"),
    [(12_000, 100, FLOAT32), (8300, 131, FLOAT32), (1600, 301, FLOAT32), (4200, 521, FLOAT64)],
    ids=["several chains in the kernel", "batches", "tensor cores", "panels or syrk"],
)
def test_long_blocks(backend, rows, width, precision, layout):
    check_block(backend, rows, width, precision, layout)


@pytest.mark.parametrize("layout", LAYOUTS[:4])
def test_syrk(real_gpu, layout):
    from gpupca.backends import get_backend

    backend = get_backend(real_gpu)
    with backend.active():
        check_block(backend, 4200, 3600, FLOAT32, layout)


def test_syrk_is_given_the_layout_that_it_reads_in_place(card, simulated_backend):
    for layout in LAYOUTS:
        check_block(simulated_backend, 20, 520, FLOAT32, layout)
    assert card.calls["syrk"] == len(LAYOUTS)
    assert not card.calls["syrk copied its operand"]


@settings(max_examples=60)
@given(st.tuples(*[st.integers(1, 9)] * 3), precisions, layouts, layouts)
def test_matmul(backend, sizes, precision, left_layout, right_layout):
    left, right = noise(*sizes[:2], precision), noise(*sizes[1:], precision)
    found = backend.matmul(
        laid_out(backend, left, left_layout), laid_out(backend, right, right_layout)
    )
    assert found.dtype == precision
    np.testing.assert_allclose(found.get(), left @ right, atol=100 * np.finfo(precision).eps)


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(1, 70)] * 3),
    st.sampled_from([0.0, 0.1, 1.0]),
    st.sampled_from(["csr", "csc"]),
    precisions,
    layouts,
)
def test_sparse_matmul(backend, sizes, density, kind, precision, layout):
    left = scipy.sparse.random_array(sizes[:2], density=density, dtype=precision, rng=0)
    left, right = left.asformat(kind), noise(*sizes[1:], precision)
    found = backend.matmul(left, laid_out(backend, right, layout))
    assert found.dtype == precision
    exact = left.toarray() @ right.astype(float)
    np.testing.assert_allclose(found.get(), exact, atol=500 * np.finfo(precision).eps)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "i4", "u8", ">f4", "longdouble"])
def test_other_dtypes_are_cast_as_they_are_shifted(backend, dtype):
    values = np.abs(3 * noise(50, 7, FLOAT64)).astype(dtype)
    shifted = backend.shifter(FLOAT64, False)(backend.upload(values), backend.xp.ones(7))
    assert_scatter(backend.scatter(shifted), values.astype(float) - 1, 1e-14)


def test_a_repeat_gives_the_same_bits(backend):
    for width in (40, 150, 260):
        block = backend.upload(noise(3000, width, FLOAT32))
        np.testing.assert_array_equal(backend.scatter(block).get(), backend.scatter(block).get())


def test_tensor_cores_take_columns_of_any_scale(backend):
    scales = np.logspace(-12, 12, 256).astype(FLOAT32)
    scales[7] = 0
    values = noise(1100, 256, FLOAT32) * scales
    values[5, 9] *= 1e6
    assert_scatter(backend.scatter(backend.upload(values)), values, 6e-6)


def test_tensor_cores_pass_their_checks_on_the_cards_that_use_them(backend):
    """A failure here costs speed and not accuracy: other routes take over."""
    from gpupca.backends.cuda.shifted import Shifted

    if not backend.card.has_fast_tensor_cores:
        pytest.skip("this card's tensor cores are not used")
    block = Shifted(backend.upload(noise(2000, 300, FLOAT32)))
    assert backend.tensor_cores.suit(block)
    assert_scatter(backend.scatter(block), block.values.get(), 6e-6)


@pytest.mark.parametrize("size", [5, 200])
def test_eigh(backend, size):
    values = noise(size // 2, size, FLOAT64)
    matrix = values.T @ values
    found, vectors = backend.eigh(backend.upload(matrix), size)
    np.testing.assert_allclose(found, np.linalg.eigvalsh(matrix)[::-1], atol=1e-10)
    np.testing.assert_allclose(vectors.get() @ matrix, found[:, None] * vectors.get(), atol=1e-10)
