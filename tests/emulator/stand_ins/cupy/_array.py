"""The device array. It is no NumPy array, and refuses to mix with one."""

import weakref

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

import cupy
from cupy import _order
from cupy.cuda import Device, get_allocator, get_current_stream, pinned_memory
from cupy.cuda.memory import MemoryPointer

# These take arrays and behave as NumPy's do.
FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "argwhere", "ascontiguousarray", "bincount"),
    *("broadcast_to", "concatenate", "count_nonzero", "empty_like", "flatnonzero", "isfinite"),
    *("isnan", "max", "may_share_memory", "min", "ndim", "nonzero", "ones_like", "partition"),
    *("ravel", "reshape", "result_type", "shape", "sqrt", "sum", "take_along_axis"),
    *("tensordot", "transpose", "where", "zeros_like"),
)
METHODS = (
    *("all", "any", "argmax", "argmin", "clip", "max", "min"),
    *("ravel", "reshape", "sum", "view"),
)
ATTRIBUTES = ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides")

_uses = {}  # of each allocation, by the id of the NumPy array that has its memory


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        buffer = None if memptr is None else memptr.mem.ravel("K")
        self._hold(np.ndarray(shape, dtype, buffer, strides=strides, order=order), Device())

    def _hold(self, memory, device, is_foreign=False):
        if memory.dtype.char not in "?bhilqBHILQeEfdFD" or not memory.dtype.isnative:
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        self._memory, self.device = memory, device
        owner = _owner(memory)
        self._uses = _uses.get(id(owner))
        if self._uses is None:
            allocation = None if is_foreign else get_allocator()(owner.nbytes)
            self._uses = _uses[id(owner)] = _order.Uses(get_current_stream()._queue)
            weakref.finalize(owner, _free, id(owner), allocation)
            queue_step([], [] if is_foreign else [self])
        return self

    @property
    def data(self):
        return MemoryPointer(self._memory, self.device.id)

    @property
    def T(self):
        return on_device(self._memory.T, self.device)

    @property
    def __cuda_array_interface__(self):
        return dict(self._memory.__array_interface__)

    def get(self, *, out=None, blocking=True):
        if out is None:
            out = np.empty(self.shape, self.dtype)
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError("The output must have the array's shape and dtype")
        values = self._memory.copy()
        queue_step([self], [], lambda: np.copyto(out, values))
        if blocking or not pinned_memory._is_pinned(out):
            get_current_stream().synchronize()
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"Only a NumPy array of {self.dtype} can be set")
        if arr.shape != self.shape or not self.flags.c_contiguous:
            raise ValueError("Only a contiguous array of the same shape can be set")
        check = pinned_memory._guard(arr) if pinned_memory._is_pinned(arr) else None
        queue_step([], [self], check, stream)
        self._memory[...] = arr

    def copy(self, order="C"):
        queue_step([self])
        return on_device(self._memory.copy(order))

    @np.errstate(all="ignore")
    def astype(self, dtype, order="K", *, copy=True):
        converted = self._memory.astype(dtype, order, copy=copy)
        if converted is self._memory:
            return self
        memory = _unwrap(self)  # converting takes a kernel, on this array's device
        queue_step([self])
        if converted.dtype != self.dtype:
            converted = _flushed(_flushed(memory).astype(dtype, order))
        return on_device(converted)

    def _read(self):
        with self.device:
            queue_step([self])
            _order.finish(get_current_stream()._queue.position())
        return self._memory

    def item(self):
        return self._read().item()

    def tolist(self):
        return self._read().tolist()

    def __getitem__(self, key):
        selected = np.asarray(self._memory[_unwrap(key, allow_host=True)])
        if _owner(selected) is not _owner(self._memory):
            _unwrap(self)  # as for astype
            queue_step(_arrays_in((self, key)))
        return on_device(selected, self.device)

    def __setitem__(self, key, value):
        if isinstance(value, ndarray):
            value = value.astype(self.dtype, copy=False)
        memory, places = _unwrap(self), _unwrap(key, allow_host=True)
        written = self[key] if isinstance(key, slice) else self
        queue_step(_arrays_in((key, value)), [written])
        memory[places] = _unwrap(value)

    def __len__(self):
        return len(self._memory)

    def __bool__(self):
        return bool(self._read())

    def __int__(self):
        return int(self._read())

    def __float__(self):
        return float(self._read())

    def __repr__(self):
        return repr(self._memory)

    def __reduce__(self):
        return cupy.array, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed: use .get()")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        operands = (ndarray, np.ndarray, np.generic, int, float)
        if method != "__call__" or not all(isinstance(value, operands) for value in inputs):
            return NotImplemented
        result = call_on_device(lambda *a, **k: ufunc(*map(_flushed, a), **k), *inputs, **kwargs)
        return kwargs["out"][0] if "out" in kwargs else result

    def __array_function__(self, function, types, args, kwargs):
        if not hasattr(cupy, function.__name__) or not set(types) <= {ndarray, np.ndarray}:
            return NotImplemented
        return getattr(cupy, function.__name__)(*args, **kwargs)


def on_device(memory, device=None):
    """The NumPy array `memory` itself, as an array on `device` or the current one."""
    return ndarray.__new__(ndarray)._hold(memory, device or Device())


def foreign(memory):
    """The same for memory that another library has allocated and filled."""
    return ndarray.__new__(ndarray)._hold(memory, Device(), is_foreign=True)


def queue_step(read, written=(), on_finish=None, stream=None):
    """Take note of work that uses these arrays, on the current stream or another."""
    queue = (stream or get_current_stream())._queue
    with _order.lock:
        queue.add_step(on_finish)
        for arrays, writes in (read, False), (written, True):
            for array in arrays:
                array._uses.add(queue, *byte_bounds(array._memory), writes)


def call_on_device(function, *args, **kwargs):
    """Call a NumPy `function` with device arrays. Even a scalar result stays on the device."""
    if kwargs.get("subok") is not None:
        raise TypeError("CuPy does not support subok")
    with np.errstate(all="ignore"):  # a GPU raises no floating-point flags
        result = function(*_unwrap(args), **{name: _unwrap(kwargs[name]) for name in kwargs})
    result, operands = _wrap(result), _arrays_in((args, *kwargs.values()))
    written = _arrays_in(args[0] if result is None else kwargs.get("out"))
    # A view, or a shape, takes no work.
    if written or {each._uses for each in _arrays_in(result)} - {each._uses for each in operands}:
        queue_step(operands, written)
    return result


def _owner(memory):
    return _owner(memory.base) if isinstance(memory.base, np.ndarray) else memory


def _free(key, allocation):
    _uses.pop(key).end()


def _arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, ndarray) else []


def _flushed(values):
    """CuPy compiles its own kernels with -ftz=true, so they take float32 subnormals for zero."""
    if not isinstance(values, np.ndarray) or values.dtype.name not in ("float32", "bfloat16"):
        return values
    result = values.copy("K")
    result[np.abs(values) < np.finfo(np.float32).smallest_normal] *= 0
    return result


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return on_device(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _unwrap(value, allow_host=False):
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, allow_host) for item in value)
    if isinstance(value, np.ndarray) and value.ndim > 0 and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}")
    if not isinstance(value, ndarray):
        return value
    if value.device.id != Device().id:
        raise ValueError(f"The array is on device {value.device.id}, not the current one")
    return value._memory


def _method(name):
    return lambda *args, **kwargs: call_on_device(getattr(np.ndarray, name), *args, **kwargs)


def _attribute(name):
    return property(lambda self: getattr(self._memory, name))


for _name in METHODS:
    setattr(ndarray, _name, _method(_name))
for _name in ATTRIBUTES:
    setattr(ndarray, _name, _attribute(_name))
