"""Every way in which rows are mapped gives the scores of the definition."""

import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca


def jumbled(values):
    """CSR with unsorted indices, in which every entry is stored as two halves."""
    rows, columns = values.shape
    indices = np.tile(np.arange(columns)[::-1], 2 * rows)
    halves = np.tile(values[:, ::-1] / 2, 2).ravel()
    return scipy.sparse.csr_array((halves, indices, np.arange(rows + 1) * 2 * columns))


def frame_of_many_types(values):
    frame = pd.DataFrame(values, index=np.arange(len(values))[::-1])
    return frame.astype({0: "Int16", 1: "float32[pyarrow]", 2: np.int16})


KINDS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "int16": lambda values: values.astype(np.int16),
    "frame": pd.DataFrame,
    "frame of many types": frame_of_many_types,
    "CSR": scipy.sparse.csr_array,
    "CSC": scipy.sparse.csc_matrix,
    "COO": scipy.sparse.coo_array,
    "jumbled": jumbled,
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(
    rows=st.sampled_from([1, 77, 5003]),
    count=st.sampled_from([1, 3, 12]),
    offset=st.sampled_from([0, 30_000]),
    dtype=st.sampled_from([np.float32, np.float64]),
    memory=st.sampled_from([None, "300kB"]),
    threads=st.booleans(),
)
def test_scores_and_their_inverse(kind, rows, count, offset, dtype, memory, threads):
    values = (np.random.default_rng(0).poisson(1.0, (5003, 12)) + offset).astype(dtype)
    model, values = gpupca.fit(values, count), values[:rows]
    expected = (values - model.mean) @ model.components.T
    rounding = 100 * np.finfo(np.float32 if kind == "int16" else dtype).eps
    with pytest.MonkeyPatch.context() as patch:
        if threads:
            patch.setattr("gpupca.engine.passes.scan._VALUES_PER_THREAD", 1)
            patch.setattr(
                "gpupca.engine.passes.scan.blas_limit", types.SimpleNamespace(threads=lambda: 3)
            )
            patch.setattr("gpupca.engine.passes.projection._OWN_THREADS_VALUES", 0)
        scores = model.transform(KINDS[kind](values), memory=None if threads else memory)
        back = model.inverse_transform(scores, memory=None if threads else memory)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=rounding)
    np.testing.assert_allclose(back, expected @ model.components + model.mean, rounding, rounding)


@pytest.mark.parametrize("kind", ["Fortran", "frame", "CSC", "COO", "jumbled", "DOK"])
def test_a_missing_value_is_named_dropped_or_filled(kind):
    values = np.random.default_rng(0).poisson(1.0, (50, 4)).astype(float)
    holed = values.copy()
    holed[49, 2] = np.nan
    data = KINDS.get(kind, scipy.sparse.dok_array)(holed)
    with pytest.raises(gpupca.InputError, match=r"row 49, column '?2"):
        gpupca.fit(values, 2).transform(data)
    dropped = np.asarray(gpupca.fit(values, 2, missing="drop").transform(data))
    assert np.isnan(dropped).sum(axis=1).tolist() == [0] * 49 + [2]
    model = gpupca.fit(values, 2, missing="mean")
    holed = np.where(np.isnan(holed), model.mean, holed)
    np.testing.assert_allclose(model.transform(data), (holed - model.mean) @ model.components.T)


def test_results_share_no_header():
    frame = pd.DataFrame(np.eye(3))
    model = gpupca.fit(frame, 2)
    model.transform(frame).columns.name = "changed"
    assert model.transform(frame).columns.name is None


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match=r"'output'. Did you mean 'out'"):
        gpupca.fit(np.eye(3)).transform(np.eye(3), output="scores.csv")
