"""What the CUDA runtime says of a machine with two emulated GPUs, which share one memory."""

import math
import weakref

import cupy
from cupy import _order


class _Charge:
    pass


class _Account:
    """Bytes in use, out of a `capacity`."""

    def __init__(self, capacity=math.inf):
        self.capacity, self.used, self.most_used = capacity, 0, 0

    @property
    def free(self):
        return self.capacity - self.used

    def charge(self, size):
        """The bytes are in use for as long as the result lives."""
        charge = _Charge()
        self._add(size)
        weakref.finalize(charge, self._add, -size)
        return charge

    def _add(self, size):
        with _order.lock:
            self.used += size
            self.most_used = max(self.most_used, self.used)


_driver = _Account(2**32)


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


def deviceSynchronize():
    _order.finish_device(cupy.cuda.Device().id)


def driverGetVersion():
    return 13000


def runtimeGetVersion():
    return 12090


def getDeviceCount():
    return 2


def memGetInfo():
    return _driver.free, _driver.capacity


def getDeviceProperties(device):
    return {"name": b"emulated on the CPU", "multiProcessorCount": 1}
