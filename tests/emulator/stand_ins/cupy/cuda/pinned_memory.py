"""Pinned memory, which must not change between a copy's start and the host's wait for it."""

import threading

_copies = {}  # each source, with its bytes when the copy began
_readings = []  # each target on the host, and what it gets only once the host waits
_lock = threading.RLock()


class _Pinned(bytearray):
    pass


def alloc_pinned_memory(size):
    return _Pinned(size)


def _start_copy(source):
    with _lock:
        _check()
        if isinstance(source.base, _Pinned):
            _copies[object()] = source, source.tobytes()


def _start_reading(target, values):
    with _lock:
        _readings.append((target, values))


def _finish_readings():
    with _lock:
        while _readings:
            target, values = _readings.pop()
            target[...] = values


def _in_flight():
    with _lock:
        return list(_copies)


def _finish(copies):
    with _lock:
        _check()
        for copy in copies:
            _copies.pop(copy, None)


def _check():
    if any(source.tobytes() != began for source, began in _copies.values()):
        _copies.clear()
        raise RuntimeError("Pinned memory changed while a copy from it was in flight")
