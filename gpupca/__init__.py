"""Principal component analysis for data of any size.

model = gpupca.fit(data, 10)
scores = model.transform(data)
"""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `gpupca --help` costs next to nothing.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("analysis", "client", "report", "text")]
