"""Devices, streams and modules. All work is done by the time that its call returns."""

import contextlib
import threading

from cupy.cuda import driver, pinned_memory, runtime
from cupy.cuda.function import Module
from cupy.cuda.pinned_memory import alloc_pinned_memory

__all__ = ["Event", "Module", "alloc_pinned_memory", "driver", "pinned_memory", "runtime"]


class _Selection(threading.local):
    def __init__(self):
        self.device_ids, self.allocators = [0], []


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


class Stream:
    ptr = 0

    def synchronize(self):
        pinned_memory._finish_readings()
        pinned_memory._finish(pinned_memory._in_flight())


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._copies = []

    def record(self):
        self._copies = pinned_memory._in_flight()

    def synchronize(self):
        pinned_memory._finish(self._copies)


@contextlib.contextmanager
def using_allocator(allocator=None):
    """`cupy.empty` asks it, and holds the answer for as long as the array lives."""
    _selection.allocators.append(allocator)
    try:
        yield
    finally:
        _selection.allocators.pop()


def get_current_stream():
    return Stream()
