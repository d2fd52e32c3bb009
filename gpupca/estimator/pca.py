"""The estimator class."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from gpupca.dataset import Dataset, fit_with_remainder
from gpupca.errors import InputError, OptionError
from gpupca.estimator.inputs import explained, features, is_empty, matrix, result_dtype
from gpupca.estimator.likelihood import Gaussian, most_likely_count
from gpupca.estimator.parameters import check_parameters, fit_options, tolerance
from gpupca.model import Model
from gpupca.options.fit import Options, is_whole
from gpupca.summary import RootSummary, component_count
from gpupca.support.arrays import FLOAT64, Array, DType, to_host

# Up to this many values, finding every component takes no longer than finding a few.
_SMALL_INPUT = 4096
_EDITABLE = ("components", "mean", "explained_variance")


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal component analysis, in place of `sklearn.decomposition.PCA`.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count, a share of the variance between 0 and 1, Minka's estimate, or None for all.
    whiten : bool
        Give the scores a variance of 1.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}
        "full" and "covariance_eigh" ask for an exact solver. With the others, gpupca takes the
        fastest one that reaches `tol`.
    tol : float
        The largest relative error allowed in any variance. 0 means 1e-4.
    random_state : int, RandomState or None
        Seeds the randomized solver. None is seed 0.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted and unused: the input is never overwritten, and iteration runs until `tol` is met.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_ : ndarray
    noise_variance_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.
    model_ : gpupca.Model
        The same result with `diagnostics` and `save`.
    """

    model_: Model
    n_components_: int
    n_samples_: int | float
    noise_variance_: float

    _dtype: DType
    _handed_out: dict[str, Array]
    """Each array attribute that has been read, as it was then."""
    _inputs: tuple[str, ...]
    """The files behind the batches, which `model_.save` will not replace."""
    _past: RootSummary | None
    """What `partial_fit` builds on; None after a fit that left variance out."""

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | Literal["auto"] = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit on X alone. A weight counts its row that many times."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit on X and return its scores."""
        return self._scores(self._fit(X, sample_weight))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result is that of one `fit` on all the rows so far."""
        check_parameters(self)
        first = "_past" not in vars(self)
        if is_empty(X):
            # Its columns are still checked, and it starts nothing.
            if not first:
                features(self, X, reset=False, least_rows=0)
            return self
        values = features(self, X, reset=first)
        width = values.shape[1]
        if is_whole(self.n_components) and self._least_rows(width) > width:
            raise self._too_few(f"n_features={width}")
        past = RootSummary.empty(width) if first else self._past
        if past is None:
            raise OptionError(
                f"partial_fit cannot continue exactly from a fit that found only "
                f"{self.n_components_} components. Start a new PCA, and give the first batch to "
                "partial_fit too."
            )
        batch = Dataset.open(values, Options(weights=sample_weight))
        with explained(values, sample_weight):
            summary = past.extended(batch.source, tolerance(self))
        dtype = result_dtype(values)
        self._dtype = dtype if first else np.promote_types(dtype, self._dtype)
        self._past = summary
        self._inputs = tuple(dict.fromkeys([*(() if first else self._inputs), *batch.input_paths]))
        whole = summary.model()
        if whole is not None and whole.n_components >= self._least_rows(width):
            self._adopt(replace(whole, input_paths=self._inputs), summary.rows)
        else:
            self._forget_model()
        return self

    def transform(self, X: Any) -> Any:
        """The scores of X."""
        self._check_fitted()
        return self._scores(features(self, X, reset=False))

    def inverse_transform(self, X: Any) -> Any:
        """The rows that the scores X stand for."""
        self._check_fitted()
        if not self.n_components_:
            return np.tile(self.mean_, (len(X), 1))
        return self._mapped(self._edited_model().inverse_transform, matrix(X))

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row under probabilistic PCA."""
        gaussian = self._gaussian()
        values = features(self, X, reset=False)
        return self._mapped(gaussian.log_density, values)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(np.average(self.score_samples(X).astype(FLOAT64), weights=sample_weight))

    def get_covariance(self) -> Array:
        """The covariance of the probabilistic model: the components, and noise elsewhere."""
        return self._gaussian().covariance().astype(self._dtype)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._gaussian().precision().astype(self._dtype)

    @cached_property
    def components_(self) -> Array:
        return self._hand_out("components")

    @cached_property
    def explained_variance_(self) -> Array:
        return self._hand_out("explained_variance")

    @cached_property
    def explained_variance_ratio_(self) -> Array:
        return self._hand_out("explained_variance_ratio")

    @cached_property
    def singular_values_(self) -> Array:
        return self._hand_out("singular_values")

    @cached_property
    def mean_(self) -> Array:
        return self._hand_out("mean")

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._edited_model().n_components if self.n_components_ else 0

    def _fit(self, data: Any, weights: Any) -> Array:
        check_parameters(self)
        self._forget_model()
        self.__dict__.pop("_past", None)
        values = features(self, data, reset=True)
        dataset = Dataset.open(values, Options(weights=weights, **fit_options(self, values.shape)))
        source = dataset.source
        rows, width = source.n_rows, source.n_columns
        weight = float(rows)
        if weights is not None:
            weights = np.asarray(to_host(weights), FLOAT64)
            rows, weight = int(np.count_nonzero(weights)), float(weights.sum())
            if weight == 0:
                raise OptionError("sample_weight is zero for every row. Give some rows a weight.")
        elif rows == 1:
            raise InputError("X has n_samples=1, but PCA needs at least 2 rows.")
        most, least = component_count(rows, weight, width), self._least_rows(width)
        if least > most:
            raise self._too_few(f"min(n_samples, n_features)={most}")

        whole = self.n_components in (None, "mle") or rows * width <= _SMALL_INPUT
        # The engine gives no more components than rows, whatever their weights.
        beyond_rows = (most if whole else least) > rows
        with explained(values, weights):
            past = None
            if beyond_rows:
                past = RootSummary.empty(width).extended(source, tolerance(self))
            model = None if past is None else past.model()
            if model is None:
                wanted: Any = None if whole else self.n_components or 1
                model, past = fit_with_remainder(dataset.with_options(n_components=wanted))
        self._past, self._inputs = past, dataset.input_paths
        self._dtype = result_dtype(values)
        self._adopt(replace(model, input_paths=self._inputs), rows)
        return values

    def _least_rows(self, width: int) -> int:
        wanted: Any = self.n_components
        return width if wanted == "mle" else int(wanted) if is_whole(wanted) else 1

    def _too_few(self, limit: str) -> OptionError:
        if self.n_components == "mle":
            return OptionError(
                "n_components='mle' is only supported if n_samples >= n_features. "
                "Give a count or a share of the variance."
            )
        return OptionError(f"n_components={self.n_components} must be between 0 and {limit}.")

    def _count_in(self, model: Model) -> int:
        wanted = self.n_components
        if wanted == "mle":
            return most_likely_count(model.explained_variance, model.n_samples)
        if wanted is None:
            return model.n_components
        if is_whole(wanted):
            return int(wanted)
        # As in a fit, a sum that equals the share within its error reaches it.
        shares = model.explained_variance_ratio.cumsum() * (1 + model.diagnostics.error)
        return min(int(shares.searchsorted(wanted)) + 1, max(1, int(shares.argmax()) + 1))

    def _adopt(self, found: Model, rows: int) -> None:
        count, variances = self._count_in(found), found.explained_variance
        left = variances[count:].sum()
        if self._past is None:
            left += max(0.0, found.total_variance - variances.sum())
        others = min(max(rows, found.n_samples), found.n_features) - count
        self._forget_model()
        self.noise_variance_ = self._dtype.type(left / others if others > 0 else 0.0)
        self.n_components_, self.n_samples_ = count, found.n_samples
        self._handed_out = {}
        # A model has at least one component, though scikit-learn allows none.
        names, kept = vars(self).get("feature_names_in_"), found.truncated(max(1, count))
        kept = kept if names is None else kept.with_features(names=tuple(names))
        self.model_ = replace(kept, whiten=bool(self.whiten))

    def _forget_model(self) -> None:
        for name in (*_EDITABLE, "explained_variance_ratio", "singular_values", "model"):
            self.__dict__.pop(f"{name}_", None)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            waiting = "partial_fit has too few rows for n_components. Give it more."
            fix = waiting if "_past" in vars(self) else "Call fit or partial_fit first."
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. {fix}")

    def _hand_out(self, name: str) -> Array:
        self._check_fitted()
        array = getattr(self.model_, name)[: None if name == "mean" else self.n_components_]
        self._handed_out[name] = array.astype(self._dtype)
        return array.astype(self._dtype)

    def _edited_model(self) -> Model:
        """The model after any edits to the attributes, such as `pca.components_[1] *= -1`."""
        known = vars(self)
        edits = {
            name: np.array(known[f"{name}_"])
            for name in _EDITABLE
            if f"{name}_" in known
            and not np.array_equal(known[f"{name}_"], self._handed_out.get(name, ()))
        }
        if edits or self.whiten != self.model_.whiten:
            arrays: Any = {name: array.astype(FLOAT64) for name, array in edits.items()}
            # Components may also have been cut off.
            count = len(arrays.get("components", self.model_.components))
            variances = arrays.get("explained_variance", self.model_.explained_variance)
            arrays["explained_variance"] = variances[:count]
            arrays["recipe"] = replace(
                self.model_.recipe, mean=arrays.pop("mean", self.model_.mean)
            )
            self.model_ = replace(self.model_, whiten=bool(self.whiten), **arrays)
            self._handed_out = self._handed_out | edits
        return self.model_

    def _gaussian(self) -> Gaussian:
        self._check_fitted()
        model, count = self._edited_model(), self._n_features_out
        variances = model.explained_variance[:count]
        return Gaussian(
            model.recipe, model.components[:count], variances, float(self.noise_variance_)
        )

    def _scores(self, values: Array) -> Any:
        scores = self._mapped(self._edited_model().transform, values)
        return scores if self.n_components_ else scores[:, :0]

    def _mapped(self, mapping: Callable[[Array], Array], values: Array) -> Any:
        with explained(values):
            return self._cast(mapping(values), values)

    def _cast(self, result: Array, values: Array) -> Any:
        dtype = self._dtype if result_dtype(values) == self._dtype else FLOAT64
        return result if result.dtype == dtype else result.astype(dtype)
