"""Every error that gpupca raises on purpose.

GpupcaError
├── InputError              the data cannot be used as it is (also a ValueError)
│   ├── ChangedInputError   it changed while it was in use
│   └── PolicyError         a `Policy` forbids reading it
├── OptionError             an option is out of range (also a ValueError)
├── MemoryBudgetError       the work does not fit the memory budget
├── DeviceError             the GPU that was asked for is absent or failed
├── AccuracyError           no route reaches `tol`
├── ModelFileError          a model file is damaged, foreign or too new
├── OutputError             a result cannot be written
└── MissingDependencyError  an optional package is needed (also an ImportError)
"""


class GpupcaError(Exception):
    """Base of all gpupca errors. The message gives the cause and the fix."""


class InputError(GpupcaError, ValueError):
    """The data cannot be used as it is."""


class ChangedInputError(InputError):
    """The data changed while it was in use."""


class OptionError(GpupcaError, ValueError):
    """An option is out of range, or does not suit the data."""


class MemoryBudgetError(GpupcaError):
    """The work does not fit the memory budget."""


class DeviceError(GpupcaError):
    """The GPU that was asked for is absent or failed."""


class AccuracyError(GpupcaError):
    """No route reaches the tolerance."""


class ModelFileError(GpupcaError):
    """A model file is damaged, foreign or too new."""


class OutputError(GpupcaError):
    """A result cannot be written."""


class MissingDependencyError(GpupcaError, ImportError):
    """An optional package is needed."""
