"""All that this package uses of Numba's private or undocumented parts.

Any release of Numba may change them. tests/kernels/test_numba_internals.py then names which.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching, cgutils
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros

__all__ = ["cgutils", "trailing_zeros"]

# Kernels allocate nothing. They can do without reference counts, which cost an atomic operation
# for each array in each call.
NO_REFERENCE_COUNTS = {"_nrt": False}

_LOCATORS = (
    caching.UserProvidedCacheLocator,
    caching.InTreeCacheLocator,
    caching.UserWideCacheLocator,
)


def processor_and_features() -> tuple[str, str]:
    """What Numba compiles for, in LLVM's words, such as ``("haswell", "+avx2,+fma")``."""
    _, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return str(processor), str(features)


class KernelCaches:
    """Numba's disk caches, for functions whose names end in the `digest` of their sources.

    Unlike Numba's own, a cache may be read-only. `on_unsaved` gets the names of what it lacks.
    """

    def __init__(self, digest: str, on_unsaved: Callable[[str], None]) -> None:
        class MayBeReadOnly:
            pattern: str  # a read-only folder must have a kernel of such a name

            def __init__(self, function: Any, file: str) -> None:
                super().__init__(function, file)  # type: ignore[call-arg]
                self._index = self.pattern.format(function.__qualname__) + "-*.nbi"

            def get_source_stamp(self) -> str:
                return digest  # an image's layers do not keep files' exact times

            def ensure_cache_path(self: Any) -> None:
                if not any(Path(self.get_cache_path()).glob(self._index)):
                    super().ensure_cache_path()  # type: ignore[misc]

        class CacheFolders(caching.CompileResultCacheImpl):
            # With no folder to write to, a kernel that is never called needs none.
            _locator_classes = tuple(
                type("Locator", (MayBeReadOnly, locator), {"pattern": pattern})
                for pattern in ("*.{}", f"*_{digest}")
                for locator in _LOCATORS
            )

        class Cache(caching.FunctionCache):
            _impl_class = CacheFolders

            def save_overload(self, signature: Any, result: Any) -> None:
                try:
                    super().save_overload(signature, result)
                except OSError:
                    on_unsaved(self._name)

        self._cache_of, self._on_unsaved = Cache, on_unsaved

    def attach_to(self, dispatcher: Any) -> None:
        """Let a compiled function use its cache."""
        try:
            dispatcher._cache = self._cache_of(dispatcher.py_func)
        except RuntimeError:  # there is no folder at all
            self._on_unsaved(dispatcher.__name__)

    def folder_of(self, function: Callable[..., Any]) -> Path:
        return Path(self._cache_of(function).cache_path)
