"""The count, means and scatter of some rows, which stand for those rows in any linear method."""

from gpupca.summary.folds import Folds, UnresolvedError
from gpupca.summary.scatter import Eigenpairs, Summary
from gpupca.summary.square_root import RootSummary, component_count
from gpupca.summary.wide import CovarianceRows

__all__ = [
    "CovarianceRows",
    "Eigenpairs",
    "Folds",
    "RootSummary",
    "Summary",
    "UnresolvedError",
    "component_count",
]
