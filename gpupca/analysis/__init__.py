"""From components to answers. Each function takes whatever `gpupca.fit` takes, and its options.

Columns are standardised unless `scale=False`. Every result has `notes`, `tables()` and `to_dict()`.
"""

from importlib import import_module

import lazy_loader

from gpupca.analysis.registry import METHODS, method_names

_listed, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """An analysis is found by its file. Only type checkers need it to be in __init__.pyi too."""
    if name not in __all__ and name in method_names():
        return getattr(import_module(f"{METHODS}.{name}"), name)
    return _listed(name)
