"""Streams and events. `cupy._order` checks that they are waited for."""

import itertools
import threading

import cupy
from cupy import _order

_is_per_thread = False  # as under CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1
_handles = itertools.count(3)
_default_queues = [_order.Queue(_order.DEFAULT, device_id) for device_id in range(2)]


class _OfThisThread(threading.local):
    def __init__(self):
        name = f"The stream of {threading.current_thread().name}"
        self.queues = [_order.Queue(name, device_id) for device_id in range(2)]
        self.chosen = [], []  # by device


_thread = _OfThisThread()


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else 2 if ptds else next(_handles)
        if self.ptr > 2:
            self._own = _order.Queue(f"Stream {self.ptr}", cupy.cuda.Device().id, not non_blocking)

    def __enter__(self):
        _thread.chosen[cupy.cuda.Device().id].append(self)
        return self

    def __exit__(self, *error):
        _thread.chosen[cupy.cuda.Device().id].pop()

    @property
    def _queue(self):
        if self.ptr > 2:
            return self._own
        return (_thread.queues if self.ptr else _default_queues)[cupy.cuda.Device().id]

    def synchronize(self):
        _order.finish(self._queue.position())

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        self._queue.wait_for(event._position)


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._position = {}

    def record(self, stream=None):
        self._position = (stream or get_current_stream())._queue.position()

    def synchronize(self):
        _order.finish(self._position)


def get_current_stream():
    chosen = _thread.chosen[cupy.cuda.Device().id]
    return chosen[-1] if chosen else Stream.ptds if _is_per_thread else Stream.null
