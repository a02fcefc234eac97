"""A stand-in for the parts of RMM through which distributed receives, and dask-cuda reserves."""

import ctypes
import enum

import cupy
import numpy as np

from rmm import mr

level_enum = enum.IntEnum("level_enum", ["info", "error", "critical"])

_level, _logged_errors = level_enum.info, []


def get_logging_level():
    return _level


def set_logging_level(level):
    global _level
    _level = level


class DeviceBuffer:
    def __init__(self, *, ptr=0, size=0):
        try:
            self._charge = mr.get_current_device_resource()._take(size)
        except MemoryError as error:
            if _level <= level_enum.error:
                _logged_errors.append(str(error))
            raise
        if ptr:
            copy = bytearray(ctypes.string_at(ptr, size))
            self._bytes = cupy.foreign(np.frombuffer(copy, np.uint8))

    def __cupy_get_ndarray__(self):
        return self._bytes
