"""Pinned memory, which must not change between a copy's start and the host's wait for it."""


class _Pinned(bytearray):
    pass


def alloc_pinned_memory(size):
    return _Pinned(size)


def _is_pinned(array):
    return isinstance(array.base, _Pinned)


def _guard(source):
    """A function to call when a copy from `source`, which begins now, has ended."""
    began = source.tobytes()

    def check():
        if source.tobytes() != began:
            raise RuntimeError("Pinned memory changed while a copy from it was in flight")

    return check
