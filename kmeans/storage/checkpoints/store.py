"""The files in one folder, local or behind an fsspec URL. Any call here may hang."""

from __future__ import annotations

import posixpath
import uuid
from contextlib import suppress

import fsspec

from kmeans.storage import npz


class Store:
    """Makes only those calls of fsspec that take a path literally, and not as a pattern."""

    def __init__(self, location: str) -> None:
        """Open `location`, and prove that it can be written."""
        self._filesystem, self._path = fsspec.url_to_fs(location)
        # S3, Google's and Azure's stores need no folders, and would create a mistyped bucket.
        if not hasattr(self._filesystem, "split_path"):
            self._filesystem.makedirs(self._path, exist_ok=True)
        self.write(probe := f"probe-{uuid.uuid4().hex}", b"probe")
        self.remove(probe)

    def files(self) -> list[str]:
        self._filesystem.invalidate_cache(self._path)
        try:
            return list(map(posixpath.basename, self._filesystem.ls(self._path, detail=False)))
        except FileNotFoundError:  # an object store has no empty folders
            return []

    def size(self, file: str) -> int:
        return self._filesystem.size(self._join(file)) or 0

    def read(self, file: str) -> bytes:
        return self._filesystem.cat_file(self._join(file))

    def write(self, file: str, content: bytes) -> None:
        npz.commit(self._filesystem, self._join(file), content)

    def remove(self, file: str) -> None:
        with suppress(FileNotFoundError):  # another fit was quicker
            self._filesystem.rm_file(self._join(file))

    def _join(self, file: str) -> str:
        return posixpath.join(self._path, file)
