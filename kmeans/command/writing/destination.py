"""The staged folder, as a place where the workers may or may not be able to write."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import BinaryIO

from kmeans.engine.schedulers.interface import Scheduler
from kmeans.storage.locations import Location

Files = Mapping[str, bytes]  # by their paths within the folder
Work = Callable[[], None]


@dataclass(frozen=True)
class Destination:
    """A folder whose files appear whole, by way of `scratch`, so that a task may run twice."""

    folder: Location
    scratch: Location  # its name is random, so whoever finds it has found the command's own folder
    is_shared: bool

    def do_or_return(self, work: Work) -> Work | None:
        """Do `work` on this worker, or hand it back. One that joined late may lack the folder."""
        if not (self.is_shared and _is_ours_to_change(self.scratch)):
            return work
        work()
        return None

    def write_or_return(self, files: Files) -> Work | None:
        return self.do_or_return(partial(self.write, files))

    def write(self, files: Files) -> None:
        for name, content in files.items():
            self._with_its_folders(name).write(content, self.scratch)

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._with_its_folders(name).writing(self.scratch)

    def _with_its_folders(self, name: str) -> Location:
        # Never the folder itself, which a command that has failed removes.
        for parent in reversed(PurePosixPath(name).parents[:-1]):
            (self.folder / str(parent)).make_folder(parents=False)
        return self.folder / name


@contextmanager
def destination_in(folder: Location, scheduler: Scheduler) -> Iterator[Destination]:
    """`folder`, which is shared if every worker leaves a token there that we can then change."""
    with folder.temporary_folder("scratch-") as scratch:
        tokens = scheduler.everywhere(_leave_token, scratch).values()
        is_shared = all(folder.each(lambda name: _is_ours_to_change(scratch / name), tokens))
        yield Destination(folder, scratch, is_shared)


def _leave_token(folder: Location) -> str:
    name = uuid.uuid4().hex
    with suppress(OSError):
        (folder / name).write(b"")
    return name


def _is_ours_to_change(location: Location) -> bool:
    try:
        return os.access(location.path, os.W_OK) if location.is_local else location.exists()
    except OSError:  # this process cannot reach the store, or lacks the credentials
        return False
