"""How this package's Numba functions are compiled."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

from kmeans.kernels.numba_internals import NO_REFERENCE_COUNTS, KernelCaches

# Without fastmath, LLVM neither reorders nor fuses.
_OPTIONS = {"error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_OPTIONS |= NO_REFERENCE_COUNTS

_SOURCES = sorted(path for path in Path(__file__).parent.rglob("*.py") if path.parent.name != "gpu")
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:16]


unsaved: list[str] = []  # the kernels that this process has found no place in the cache for


def _note_unsaved(name: str) -> None:
    unsaved.append(name)
    warnings.warn(
        "Numba has no folder that it may write to, so every process must compile the kernels "
        "anew. Set NUMBA_CACHE_DIR, and for a read-only image run `kmeans warm` when it is built.",
        stacklevel=1,  # so that it shows once, not for each kernel
    )


_caches = KernelCaches(_DIGEST, _note_unsaved)


def cache_folder() -> Path:
    """Where the compiled kernels are kept, in folders of their own."""
    return _caches.folder_of(cache_folder).parent


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point. It releases the GIL, and its machine code is cached on disk."""
    # Numba notices changes to the kernel's own file only. After an upgrade it would run old code
    # from the other files on new data, so the name that it caches under covers them all.
    function.__qualname__ += f"_{_DIGEST}"
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    _caches.attach_to(compiled)
    return cast(Callable[..., Any], compiled)


def inlined(function: Callable[..., Any], always: bool = True) -> Callable[..., Any]:
    """Compile a part of a kernel. Python cannot call it."""
    options = {"forceinline": always, "no_cpython_wrapper": True, **_OPTIONS}
    compiled: Callable[..., Any] = numba.njit(**options)(function)
    return compiled


def called(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel that has a loop of its own, and needs the registers for it."""
    return inlined(function, always=False)


def when_compiling(tell: Callable[[], None]) -> AbstractContextManager[Any]:
    """Call `tell` once, if this process has to compile a kernel within the context."""
    return cast(AbstractContextManager[Any], event.install_listener("numba:compile", _Notice(tell)))


class _Notice(event.Listener):
    def __init__(self, tell: Callable[[], None]) -> None:
        self._tell = tell
        self._has_told = False

    def on_start(self, started: Any) -> None:
        if not self._has_told and started.data["dispatcher"].__module__.startswith("kmeans."):
            self._has_told = True
            self._tell()

    def on_end(self, ended: Any) -> None:
        """The start was the news."""
