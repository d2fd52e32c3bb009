"""What a fit learns: the recipe for a row, the components, and applying both."""

from gpupca.engine.solvers.finish import fix_signs
from gpupca.model.model import Diagnostics, Model, load_model
from gpupca.model.recipe import NEWEST_VERSION, Features, Recipe
from gpupca.model.residuals import Splitter

__all__ = [
    "NEWEST_VERSION",
    "Diagnostics",
    "Features",
    "Model",
    "Recipe",
    "Splitter",
    "fix_signs",
    "load_model",
]
