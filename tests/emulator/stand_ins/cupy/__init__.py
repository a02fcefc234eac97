"""A stand-in for CuPy: a part of its interface, at least as strict, computed by NumPy.

Add a name here only if the real CuPy has it.
"""

from types import SimpleNamespace

import numpy as np

from cupy import cuda, random
from cupy._array import FUNCTIONS, call_on_device, foreign, ndarray, on_device

__all__ = ["cuda", "ndarray", "random"]
__version__ = "14.0.0"

dtype = np.dtype


def empty(shape, dtype=float, order="C"):
    result = ndarray(shape, dtype, order=order)
    result._memory.ravel("K").view(np.uint8).fill(0xFF)  # NaN or -1, should anything read it
    return result


def zeros(shape, dtype=float, order="C"):
    return on_device(np.zeros(shape, dtype, order))


def ones(shape, dtype=float, order="C"):
    return on_device(np.ones(shape, dtype, order))


def full(shape, fill_value, dtype=None, order="C"):
    return on_device(np.full(shape, fill_value, dtype, order))


def arange(start, stop=None, step=1, dtype=None):
    return on_device(np.arange(start, stop, step, dtype))


def array(obj, dtype=None, copy=True, order="K"):
    if hasattr(obj, "__cupy_get_ndarray__"):
        obj = obj.__cupy_get_ndarray__()
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        holder = SimpleNamespace(__array_interface__=obj.__cuda_array_interface__, owner=obj)
        obj = foreign(np.asarray(holder))
    if isinstance(obj, ndarray):
        here = obj if obj.device.id == cuda.Device().id else obj.copy()
        return here.astype(dtype or obj.dtype, order, copy=copy)
    host = np.asarray(obj, dtype)
    return on_device(host.astype(host.dtype.newbyteorder("="), order))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def from_dlpack(array):
    """The emulator's device memory is the host's, so NumPy can open the capsule."""
    assert array.__dlpack_device__()[0] in (2, 13)
    return foreign(np.from_dlpack(array))


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def take(a, indices, axis=None):
    return call_on_device(np.take, a, asarray(indices), axis)


def argsort(a, axis=-1):
    return call_on_device(np.argsort, a, axis, "stable")


def get_default_memory_pool():
    return cuda.memory._pool


class add:
    @staticmethod
    def at(a, indices, b):
        call_on_device(np.add.at, a, indices, b)


def _device_function(name):
    def function(*args, **kwargs):
        return call_on_device(getattr(np, name), *args, **kwargs)

    function.__name__ = function.__qualname__ = name
    return function


globals().update({name: _device_function(name) for name in FUNCTIONS})
