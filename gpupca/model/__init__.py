"""The result of a fit."""

from gpupca.model.model import Diagnostics, Model, load_model

__all__ = ["Diagnostics", "Model", "load_model"]
