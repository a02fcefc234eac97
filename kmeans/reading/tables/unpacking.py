"""Unpacked copies of compressed files.

Such a file unpacks only from its start, so reading each block from it would take quadratic time.
"""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

from kmeans.reading.files import InputFile


class _UnpackedCopy:
    """A temporary file without a name, so that even a killed worker leaves nothing behind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_whole = False
        weakref.finalize(self, self._copy.close)

    @contextmanager
    def open(self, file: InputFile, **text_options: Any) -> Iterator[IO[str]]:
        with self._lock:  # the threads share one position in the copy
            if not self._is_whole:
                self._copy.seek(0)
                with file.open() as stream:
                    shutil.copyfileobj(stream, self._copy)
                self._copy.flush()
                self._is_whole = True
            with open(self._copy.fileno(), closefd=False, **text_options) as text:
                yield text


@lru_cache(maxsize=4)
def copy_for(key: str) -> _UnpackedCopy:
    """This process's copy for the reading that `key` names."""
    return _UnpackedCopy()
