"""Files and folders, local or behind an fsspec URL, in which a file appears whole or not at all.

Only those calls of fsspec are made that take a path literally, so `run[1]` is no pattern.
"""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from kmeans.wording import without_credentials

PathOrUrl: TypeAlias = "str | os.PathLike[str] | Location"
StorageOptions: TypeAlias = Mapping[str, Any] | None
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_REQUESTS_AT_ONCE = 16
_READ_AHEAD_BYTES = 2**20
_ERRNOS: dict[type, int] = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


def is_remote(given: PathOrUrl) -> bool:
    """Whether `given` is a URL of anything but this machine's files. Nothing is opened."""
    protocol, is_url, _ = str(given).partition("://")
    return bool(is_url) and protocol not in LocalFileSystem.protocol


@dataclass(frozen=True)
class Location:
    """A file or a folder, which need not exist. As text, it has no credentials."""

    filesystem: fsspec.AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    shown: str

    @classmethod
    def of(cls, given: PathOrUrl, storage_options: StorageOptions = None) -> Location:
        if isinstance(given, Location):
            return given
        if "://" not in (text := os.fspath(given)):
            file = Path(text).expanduser()
            return cls(LocalFileSystem(), file.absolute().as_posix(), str(file))
        filesystem, path = fsspec.url_to_fs(text, **(storage_options or {}))
        return cls(filesystem, path or filesystem.root_marker, without_credentials(text))

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> Location:
        shown = posixpath.join(self.shown, name).removeprefix("./")
        return Location(self.filesystem, posixpath.join(self.path, name), shown)

    @property
    def parent(self) -> Location:
        path, shown = (posixpath.dirname(each.rstrip("/")) for each in (self.path, self.shown))
        return Location(self.filesystem, path or "/", shown or ".")

    @property
    def name(self) -> str:
        return posixpath.basename(self.shown.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def _is_in_a_bucket(self) -> bool:
        """S3, Google's and Azure's stores have no folders, and show only whole uploads."""
        return hasattr(self.filesystem, "split_path")

    # Reading

    def exists(self) -> bool:
        return os.path.lexists(self.path) if self.is_local else self._ask(self.filesystem.exists)

    def is_file(self) -> bool:
        return self._ask(self.filesystem.isfile)

    def is_folder(self) -> bool:
        # To fsspec, every web page is also a folder of its links.
        return not self.is_file() and self._ask(self.filesystem.isdir)

    def size(self) -> int:
        return self._ask(self.filesystem.size) or 0

    def entries(self) -> list[str]:
        """The names of what this folder holds, in order. An object store has no empty folders."""
        try:
            paths = self._ask(self.filesystem.ls, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        inner = {path.rstrip("/") for path in paths} - {self.path.rstrip("/")}
        return sorted(map(posixpath.basename, inner))

    def files(self) -> list[str]:
        """The paths of the files at any depth of this folder, relative to it."""
        root = posixpath.join(self.path, "")
        paths = (path for path in self._ask(self.filesystem.find) if not path.endswith("/"))
        return [path.removeprefix(root) for path in paths if path.startswith(root)]

    def read(self) -> bytes:
        return self._ask(self.filesystem.cat_file)

    def open(self) -> BinaryIO:
        """This file, to read parts of it."""
        return self._ask(self.filesystem.open, block_size=_READ_AHEAD_BYTES)

    # Writing

    def write(self, content: bytes, scratch: Location | None = None) -> None:
        """Put `content` here, whole or not at all. See `writing`."""
        if self._is_in_a_bucket:
            self._ask(self.filesystem.pipe_file, content)
            return
        with self.writing(scratch) as file:
            file.write(content)

    def write_text(self, text: str) -> None:
        self.write(text.encode("utf-8", "backslashreplace"))

    @contextmanager
    def writing(self, scratch: Location | None = None) -> Iterator[BinaryIO]:
        """A new file that appears here once whole. Till then it is beside this, or in `scratch`."""
        if self.is_local and not self.parent.is_folder():
            raise FileNotFoundError(f"The folder {self.parent} does not exist. Create it first.")
        unfinished = (scratch or self.parent) / f"{self.name}.{uuid.uuid4().hex[:12]}.part"
        try:
            with self._os_errors(), self.filesystem.open(unfinished.path, "wb") as file:
                yield file
                if self.is_local:
                    file.flush()
                    os.fsync(file.fileno())
            unfinished._move_file(self)
        except BaseException:
            with suppress(OSError):
                unfinished.remove_file()
            raise

    def upload(self, file: Path) -> None:
        """Copy a local `file` here."""
        self.parent.make_folder()
        with self._os_errors():
            self.filesystem.put_file(str(file), self.path)

    def make_folder(self, parents: bool = True) -> None:
        if not (self._is_in_a_bucket or self.is_folder()):  # fsspec would create a mistyped bucket
            try:
                self._ask(self.filesystem.mkdir, create_parents=parents)
            except OSError:
                if not self.is_folder():  # else another process was quicker
                    raise

    def prove_writable(self) -> None:
        """Make this folder, and write and remove a file in it."""
        self.make_folder()
        (probe := self / f"probe-{uuid.uuid4().hex}").write(b"probe")
        probe.remove_file()

    @contextmanager
    def temporary_folder(self, prefix: str) -> Iterator[Location]:
        """A new folder in this one. It goes after the block, as do empty folders made for it."""
        created, ancestor = [], self
        while not (self._is_in_a_bucket or ancestor.exists() or ancestor.path == "/"):
            created.append(ancestor)
            ancestor = ancestor.parent
        folder = self / f"{prefix}{uuid.uuid4().hex}"
        try:
            folder.make_folder()
            yield folder
        finally:
            with suppress(OSError):
                folder._remove_folder()
            with suppress(OSError):  # it is not empty
                for each in created:
                    each._ask(self.filesystem.rmdir)

    def move_to(self, target: Location) -> None:
        """Rename this file or folder. A remote folder moves file by file, and can be moved back."""
        if self.is_local or not self.is_folder():
            self._move_file(target)
            return
        names = self.files()
        for folder in set(map(posixpath.dirname, names)):
            (target / folder).make_folder()
        self.each(lambda name: (self / name)._move_file(target / name), names)
        self._remove_folder()

    def remove_file(self) -> None:
        with suppress(FileNotFoundError):  # another process was quicker
            self._ask(self.filesystem.rm_file)

    def each(self, call: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """`call` for each of the `items`: several at once, if this file system is made for that."""
        if not self.filesystem.async_impl:
            return list(map(call, items))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(call, items))

    def _move_file(self, target: Location) -> None:
        if self.is_local:
            os.replace(self.path, target.path)  # noqa: PTH105
            return
        with self._os_errors():
            # Where `mv` is a copy and a removal, it takes both paths for patterns.
            try:
                self.filesystem.cp_file(self.path, target.path)
            except NotImplementedError:  # SFTP and its kin, whose `mv` is the server's own
                self.filesystem.mv(self.path, target.path)
            else:
                self.filesystem.rm_file(self.path)

    def _remove_folder(self) -> None:
        if self.is_local:
            # After the renaming, a task that still runs can begin no further file.
            shutil.rmtree(Path(self.path).rename(f"{self.path}.closed"), ignore_errors=True)
            return
        self.each(lambda name: (self / name).remove_file(), self.files())
        if not self._is_in_a_bucket:
            for folder, _, _ in list(self.filesystem.walk(self.path, topdown=False)):
                with suppress(FileNotFoundError):
                    self.filesystem.rmdir(folder)

    def _ask(self, call: Callable[..., Outcome], *arguments: object, **keywords: object) -> Outcome:
        self.filesystem.invalidate_cache(self.path)  # another process may have written since
        with self._os_errors():
            return call(self.path, *arguments, **keywords)

    @contextmanager
    def _os_errors(self) -> Iterator[None]:
        """Give a store's own errors the form of a disk's. They may quote the credentials."""
        try:
            yield
        except Exception as error:
            if self.is_local:
                raise
            number = getattr(error, "errno", None) or _ERRNOS.get(type(error), errno.EIO)
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            reason = os.strerror(number) if reason == self.path else without_credentials(reason)
            raise OSError(number, reason, self.shown) from None
