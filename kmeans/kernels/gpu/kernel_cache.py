"""Keep compiled kernels on disk, beside CuPy's. Compiling them takes longer than most fits."""

from __future__ import annotations

import hashlib
import os
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kmeans.kernels.gpu.nvrtc import Binary

_UNREADABLE = OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error


def cached(recipe: object, make: Callable[[], Binary]) -> Binary:
    """What `make` returns, which depends on the `recipe` alone."""
    usual = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111 - a user may have no home
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or usual)
    path = folder / f"kmeans-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}.zip"
    with suppress(*_UNREADABLE), zipfile.ZipFile(path) as archive:
        cubin, ptx, log = map(archive.read, Binary._fields)  # a damaged one fails its checksum
        return Binary(cubin, ptx.decode(), log.decode())
    binary = make()
    try:
        _save(binary, path)
    except OSError:
        warnings.warn(
            f"{folder} cannot be written, so every process must compile the GPU kernels anew. "
            "Set CUPY_CACHE_DIR to a folder that can.",
            stacklevel=1,  # so that it shows once
        )
    return binary


def _save(binary: Binary, path: Path) -> None:
    """Whole or not at all, since other workers may be reading or writing it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in binary._asdict().items():
                archive.writestr(name, content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
