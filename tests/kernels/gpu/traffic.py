"""Count what passes between the host and the emulated GPU."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest import mock

# Beside `get` and `synchronize`, the real CuPy waits in these, to learn a value or a size.
WAITING_METHODS = ("item", "tolist", "__bool__", "__int__", "__float__")
WAITING_FUNCTIONS = ("argwhere", "bincount", "flatnonzero", "nonzero")


@dataclass
class Traffic:
    waits: int = 0
    read: int = 0  # bytes
    sent: int = 0  # bytes
    launches: list[str] = field(default_factory=list)  # CuPy's own kernels too, but no memset


def _cupy_kernel(function, *_):
    return (
        [] if function.__name__ in ("reshape", "view", "ravel") else [f"cupy {function.__name__}"]
    )


@contextmanager
def traffic(cupy):
    counts = Traffic()

    def counted(owner, name, field, amount=lambda *arguments: 1):
        original = getattr(owner, name)

        def call(*arguments, **keywords):
            setattr(counts, field, getattr(counts, field) + amount(*arguments))
            return original(*arguments, **keywords)

        return mock.patch.object(owner, name, call)

    with ExitStack() as stack:
        for patch in (
            counted(cupy.ndarray, "get", "read", lambda array, *_: array.nbytes),
            counted(cupy.ndarray, "set", "sent", lambda array, *_: array.nbytes),
            counted(cupy.cuda.function.Function, "__call__", "launches", lambda f, *_: [f._name]),
            counted(cupy._array, "call_on_device", "launches", _cupy_kernel),
            counted(cupy, "call_on_device", "launches", _cupy_kernel),
            counted(cupy.cuda.runtime, "deviceSynchronize", "waits"),
            counted(cupy.cuda.Stream, "synchronize", "waits"),
            *(counted(cupy.ndarray, name, "waits") for name in WAITING_METHODS),
            *(counted(cupy, name, "waits") for name in WAITING_FUNCTIONS),
        ):
            stack.enter_context(patch)
        yield counts


@contextmanager
def without_kernel(cupy, name):
    """A card on which the kernel `name` does nothing."""
    launch = cupy.cuda.function.Function.__call__

    def skipping(self, *arguments, **options):
        if self._name != name:
            launch(self, *arguments, **options)

    with mock.patch.object(cupy.cuda.function.Function, "__call__", skipping):
        yield
