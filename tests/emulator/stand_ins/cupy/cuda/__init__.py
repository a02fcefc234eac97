"""Devices, streams, memory and modules."""

import threading

from cupy.cuda import driver, runtime
from cupy.cuda.function import Module
from cupy.cuda.memory import get_allocator, set_allocator
from cupy.cuda.pinned_memory import alloc_pinned_memory
from cupy.cuda.stream import Event, Stream, get_current_stream

__all__ = [
    "Device",
    "Event",
    "Module",
    "Stream",
    "alloc_pinned_memory",
    "driver",
    "get_allocator",
    "get_current_stream",
    "runtime",
    "set_allocator",
]


class _Selection(threading.local):
    def __init__(self):
        self.device_ids = [0]


_selection = _Selection()


class Device:
    compute_capability = "80"

    def __init__(self, device=None):
        self.id = _selection.device_ids[-1] if device is None else device

    def __enter__(self):
        _selection.device_ids.append(self.id)
        return self

    def __exit__(self, *error):
        _selection.device_ids.pop()
