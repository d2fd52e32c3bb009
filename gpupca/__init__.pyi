from . import analysis as analysis
from . import client as client
from . import report as report
from . import text as text
from .api import fit as fit
from .api import load as load
from .api import open as open
from .api import plan as plan
from .engine.planning import Plan as Plan
from .errors import AccuracyError as AccuracyError
from .errors import ChangedInputError as ChangedInputError
from .errors import DeviceError as DeviceError
from .errors import GpupcaError as GpupcaError
from .errors import InputError as InputError
from .errors import MemoryBudgetError as MemoryBudgetError
from .errors import MissingDependencyError as MissingDependencyError
from .errors import ModelFileError as ModelFileError
from .errors import OptionError as OptionError
from .errors import OutputError as OutputError
from .estimator import PCA as PCA
from .model import Diagnostics as Diagnostics
from .model import Model as Model
from .options.fit import Options as Options
from .options.policy import Policy as Policy
from .options.policy import PolicyError as PolicyError
from .options.progress import Progress as Progress
from .options.reading import ReadOptions as ReadOptions
from .sources import Block as Block
from .sources import Source as Source

__version__: str
__all__: list[str]
