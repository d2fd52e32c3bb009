"""Data with its columns and options settled: all that an analysis sees of the engine."""

from gpupca.dataset.dataset import Dataset
from gpupca.dataset.decomposition import (
    WIDEST_MATRIX,
    Decomposition,
    decompose,
    fit_widely,
    kept_count,
)
from gpupca.dataset.remainder import fit_with_remainder
from gpupca.dataset.sample import Sample, draw_sample
from gpupca.engine.planning import Plan
from gpupca.sources.roles import usual_choice

__all__ = [
    "WIDEST_MATRIX",
    "Dataset",
    "Decomposition",
    "Plan",
    "Sample",
    "decompose",
    "draw_sample",
    "fit_widely",
    "fit_with_remainder",
    "kept_count",
    "usual_choice",
]
