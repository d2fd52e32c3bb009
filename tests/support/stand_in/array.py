"""The device array. It wraps a NumPy array and is not one, so nothing converts it unnoticed."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.support.stand_in import card


def on_device(function, *operands, writes=None, **options):
    """Apply a NumPy function to device arrays and scalars, as one operation on the card."""
    arrays = list(_arrays_in([*operands, *options.values()]))
    card.current.run(
        [array._memory for array in arrays], [] if writes is None else [writes._memory]
    )
    with np.errstate(all="ignore"):
        result = function(*_unwrap(operands), **{k: _unwrap(v) for k, v in options.items()})
    if writes is not None:
        return writes
    if isinstance(result, tuple):
        return tuple(_wrap(part, arrays) for part in result)
    return _wrap(result, arrays)


def elementwise(function):
    """CuPy lays a new result out by rows, where NumPy follows the operands."""

    def apply(*operands):
        result = function(*operands)
        return result if isinstance(result, tuple) else np.asarray(result, order="C")

    return apply


def _arrays_in(operands):
    for operand in operands:
        if isinstance(operand, ndarray):
            yield operand
        elif isinstance(operand, list | tuple):
            yield from _arrays_in(operand)


def _unwrap(operand):
    if isinstance(operand, list | tuple):
        return type(operand)(map(_unwrap, operand))
    if isinstance(operand, np.ndarray) or hasattr(operand, "tocsr"):
        raise TypeError(f"Unsupported type {type(operand)}: it is not a dense device array")
    return operand._values if isinstance(operand, ndarray) else operand


def _wrap(result, operands):
    # Where NumPy gives a scalar, CuPy gives an array of no dimensions.
    result = np.asarray(result)
    for operand in operands:
        if result is operand._values:
            return operand
        if np.may_share_memory(result, operand._values):
            return ndarray(result, operand._memory)
    return ndarray(result)


def _matmul(left, right):
    is_stacked = max(left.ndim, right.ndim) > 2
    if card.current.tf32 and left.dtype == right.dtype == np.float32 and not is_stacked:
        left, right = ((x.view(np.int32) & -(1 << 13)).view(np.float32) for x in (left, right))
    return left @ right


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, values, memory=None):
        dtype = values.dtype
        if dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
            raise ValueError(f"Unsupported dtype {dtype}")
        self._values = values
        self._memory = memory or card.Allocation(values)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def T(self):
        return ndarray(self._values.T, self._memory)

    def get(self, *, order="C", out=None):
        card.current.run(reads=[self._memory])
        card.current.streams[-1].synchronize()
        card.current.downloaded += self.nbytes
        if out is None:
            return self._values.copy(order)
        np.copyto(out, self._values, casting="no")
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set needs a NumPy array of the same dtype and shape")
        if not (self.flags.c_contiguous and arr.flags.c_contiguous):
            raise RuntimeError("set would fail, or copy from a temporary that it does not keep")
        simulated = card.current
        simulated.run(writes=[self._memory], stream=stream)
        if simulated.is_pinned(arr.ctypes.data):
            simulated.start_copy(arr, stream or simulated.streams[-1])
        simulated.uploaded += arr.nbytes
        simulated.log.append("copy")
        self._values[...] = arr

    def astype(self, dtype, order="K", *, copy=True):
        return on_device(np.ndarray.astype, self, dtype, order, copy=copy)

    def copy(self, order="C"):
        return on_device(np.ndarray.copy, self, order)

    def reshape(self, *shape):
        return on_device(np.ndarray.reshape, self, *shape)

    def view(self, dtype=None):
        return on_device(np.ndarray.view, self, dtype)

    def transpose(self, *axes):
        return on_device(np.ndarray.transpose, self, *axes)

    def diagonal(self):
        return on_device(np.ndarray.diagonal, self)

    def sum(self, axis=None, dtype=None, *, keepdims=False):
        return on_device(np.sum, self, axis, dtype, keepdims=keepdims)

    def mean(self, axis=None, dtype=None, *, keepdims=False):
        return on_device(np.mean, self, axis, dtype, keepdims=keepdims)

    def max(self, axis=None, *, keepdims=False):
        return on_device(np.max, self, axis, keepdims=keepdims)

    def min(self, axis=None, *, keepdims=False):
        return on_device(np.min, self, axis, keepdims=keepdims)

    def argmax(self, axis=None):
        return on_device(np.argmax, self, axis)

    def all(self, axis=None):
        return on_device(np.all, self, axis)

    def any(self, axis=None):
        return on_device(np.any, self, axis)

    def __dlpack__(self):
        """In place of a capsule, the array itself."""
        return self

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __getitem__(self, index):
        index = _index(index)
        if all(isinstance(part, slice) for part in index):
            return ndarray(self._values[index], self._memory)
        return on_device(operator.getitem, self, index)

    def __setitem__(self, index, value):
        on_device(operator.setitem, self, _index(index), value, writes=self)

    def __matmul__(self, other):
        return on_device(_matmul, self, other)

    def __repr__(self):
        return f"stand-in {self._values!r}"


def _index(index):
    """CuPy uploads host arrays that are used as an index."""
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(ndarray(part) if isinstance(part, np.ndarray) else part for part in parts)


def _define(name, method):
    setattr(ndarray, f"__{name}__", method)


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _name in ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"):
    _plain = elementwise(getattr(operator, _name))
    _define(_name, lambda *operands, f=_plain: on_device(f, *operands))
for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or"):
    _plain = elementwise(getattr(operator, f"__{_name}__"))
    _in_place = getattr(operator, f"__i{_name}__")
    _define(_name, lambda a, b, f=_plain: on_device(f, a, b))
    _define(f"r{_name}", lambda a, b, f=_plain: on_device(f, b, a))
    _define(f"i{_name}", lambda a, b, f=_in_place: on_device(f, a, b, writes=a))
