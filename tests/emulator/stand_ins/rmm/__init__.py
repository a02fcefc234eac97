"""A stand-in for the parts of RMM through which distributed receives, and dask-cuda reserves."""

import ctypes
import weakref

import cupy
import numpy as np

from rmm import mr


class DeviceBuffer:
    def __init__(self, *, ptr=0, size=0):
        resource = mr.get_current_device_resource()
        resource._take(size)
        weakref.finalize(self, resource._take, -size)
        if ptr:
            self._bytes = cupy.array(np.frombuffer(ctypes.string_at(ptr, size), np.uint8))

    def __cupy_get_ndarray__(self):
        return self._bytes
