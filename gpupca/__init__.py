"""Principal component analysis for data of any size.

model = gpupca.fit(data, 10)
scores = model.transform(data)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpupca.api import fit as fit
    from gpupca.api import load as load
    from gpupca.api import open as open
    from gpupca.api import plan as plan
    from gpupca.errors import AccuracyError as AccuracyError
    from gpupca.errors import ChangedInputError as ChangedInputError
    from gpupca.errors import DeviceError as DeviceError
    from gpupca.errors import GpupcaError as GpupcaError
    from gpupca.errors import InputError as InputError
    from gpupca.errors import MemoryBudgetError as MemoryBudgetError
    from gpupca.errors import MissingDependencyError as MissingDependencyError
    from gpupca.errors import ModelFileError as ModelFileError
    from gpupca.errors import OptionError as OptionError
    from gpupca.errors import OutputError as OutputError
    from gpupca.estimator import PCA as PCA
    from gpupca.model import Diagnostics as Diagnostics
    from gpupca.model import Model as Model
    from gpupca.options import Options as Options
    from gpupca.planning import Plan as Plan
    from gpupca.policy import Policy as Policy
    from gpupca.policy import PolicyError as PolicyError
    from gpupca.progress import Progress as Progress
    from gpupca.read_options import ReadOptions as ReadOptions
    from gpupca.sources import Block as Block
    from gpupca.sources import Source as Source

__version__ = "0.1.0"

# Names load on first use, so that `import gpupca` and `gpupca --help` cost next to nothing.
_HOMES = {
    "fit": "api",
    "load": "api",
    "open": "api",
    "plan": "api",
    "AccuracyError": "errors",
    "ChangedInputError": "errors",
    "DeviceError": "errors",
    "GpupcaError": "errors",
    "InputError": "errors",
    "MemoryBudgetError": "errors",
    "MissingDependencyError": "errors",
    "ModelFileError": "errors",
    "OptionError": "errors",
    "OutputError": "errors",
    "PCA": "estimator",
    "Diagnostics": "model",
    "Model": "model",
    "Options": "options",
    "Plan": "planning",
    "Policy": "policy",
    "PolicyError": "policy",
    "Progress": "progress",
    "ReadOptions": "read_options",
    "Block": "sources",
    "Source": "sources",
}
_SUBPACKAGES = ("analysis", "client", "report", "text")
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name in _SUBPACKAGES:
        return import_module(f"gpupca.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpupca' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"gpupca.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
