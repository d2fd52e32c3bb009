"""Each error gives the value, what is allowed and the fix."""

import numpy as np
import pytest
import scipy.sparse

import gpupca

GOOD = np.random.default_rng(0).standard_normal((10, 4))


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_one_bad_value_in_the_last_block(solver, device, form, value, name):
    data = np.random.default_rng(0).random((900, 8), np.float32)
    data[898, 5] = value
    with pytest.raises(gpupca.InputError, match=rf"{name}.* row 898, column 5.*'drop'.*'mean'"):
        gpupca.fit(form(data), 2, solver=solver, device=device)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GOOD * 1j, "complex128.*real and imaginary"),
        ([["a", "b"], ["c", "d"]], "real numbers.*Convert the text"),
        (GOOD[0], r"1-D with shape \(4,\).*reshape"),
        (GOOD[None], r"3-D with shape \(1, 10, 4\).*reshape"),
        (GOOD[:0], "0 row.*at least 2"),
        (GOOD[:1], "1 row.*at least 2"),
        (GOOD[:, :0], "0 columns"),
        ([[1, 2], [3]], "rows of equal length"),
        (None, "Cannot read None"),
        (GOOD * 1e200, "too large.*Rescale"),
        (GOOD * 1e-200, "too small.*Rescale"),
        (np.ma.masked_greater(GOOD, 1), "missing value.*row 1, column 2"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 5}, "n_components=5.*from 1 to 4"),
        ({"n_components": 0}, "n_components=0.*whole number from 1"),
        ({"n_components": True}, "n_components=True"),
        ({"n_components": 2.0}, "n_components=2.0.*between 0 and 1"),
        ({"solver": "svd"}, "solver='svd'.*'covariance'"),
        ({"missing": "zero"}, "missing='zero'.*'drop'"),
        ({"device": "gpu"}, "device='gpu'.*'cuda'"),
        ({"scale": "no"}, "scale='no'.*True or False"),
        ({"tol": 0}, "tol=0.*1e-12"),
        ({"memory": "lots"}, "memory='lots'.*'2GB'"),
        ({"random_state": -1}, "random_state=-1"),
        ({"columns": [0, 4]}, "columns has 4.*0 to 3"),
        ({"columns": [1, 1]}, "chosen 2 times"),
        ({"columns": ["a"]}, "no column names"),
        ({"weights": [1] * 9}, "9.*10 rows"),
        ({"weights": [1] * 9 + [-1]}, "-1.0 at row 9"),
        ({"weights": [np.nan] * 10}, "nan at row 0"),
        ({"weights": [0.1] * 10}, "rescale them to sum to n"),
        ({"weights": [0.1] * 9 + [0.1 + 1e-15]}, "rescale them to sum to n"),
        ({"weights": [0.1] * 9 + [0.11]}, "rescale them to sum to n"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gpupca.GpupcaError, match=message) as caught:
        gpupca.fit(GOOD, **options)
    assert isinstance(caught.value, ValueError)


def test_nothing_left_after_missing_values():
    data = GOOD.copy()
    data[:, 2] = np.nan
    with pytest.raises(gpupca.InputError, match=r"0 row.*without a missing value"):
        gpupca.fit(data, missing="drop")
    with pytest.raises(gpupca.InputError, match="Column 2 has no values"):
        gpupca.fit(data, missing="mean")


def test_bad_rows_to_transform():
    model = gpupca.fit(GOOD, 2)
    with pytest.raises(gpupca.InputError, match=r"3 columns.*fitted on 4"):
        model.transform(GOOD[:, :3])
    with pytest.raises(gpupca.InputError, match="row 0, column 1"):
        model.transform([[0, np.nan, 0, 0]])
    with pytest.raises(gpupca.InputError, match=r"4 columns.*2 components"):
        model.inverse_transform(GOOD)
