"""The staged folder, as a place where the workers may or may not be able to write."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from kmeans.engine.schedulers.interface import Scheduler

Files = Mapping[str, bytes]  # by their paths within the folder
Work = Callable[[], None]


@dataclass(frozen=True)
class Destination:
    """A folder whose files appear whole, by way of `scratch`, so that a task may run twice."""

    folder: Path
    scratch: Path  # its name is random, so whoever finds it has found the command's own folder
    is_shared: bool

    def do_or_return(self, work: Work) -> Work | None:
        """Do `work` on this worker, or hand it back. One that joined late may lack the folder."""
        if not (self.is_shared and os.access(self.scratch, os.W_OK)):
            return work
        work()
        return None

    def write_or_return(self, files: Files) -> Work | None:
        return self.do_or_return(partial(self._write, files))

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with (unfinished := self.scratch / uuid.uuid4().hex).open("wb") as file:
            yield file
        # Never the folder itself, which a command that has failed removes.
        for parent in reversed(Path(name).parents[:-1]):
            (self.folder / parent).mkdir(exist_ok=True)
        unfinished.replace(self.folder / name)

    def _write(self, files: Files) -> None:
        for name, content in files.items():
            with self.open(name) as file:
                file.write(content)


@contextmanager
def destination_in(folder: Path, scheduler: Scheduler) -> Iterator[Destination]:
    """`folder`, which is shared if every worker leaves a token there that we can then change."""
    scratch = Path(tempfile.mkdtemp(dir=folder)).absolute()
    try:
        tokens = scheduler.everywhere(_leave_token, scratch).values()
        is_shared = all(os.access(token, os.W_OK) for token in tokens)
        yield Destination(folder.absolute(), scratch, is_shared)
    finally:
        # After the renaming, a task that still runs can begin no further file.
        shutil.rmtree(scratch.rename(scratch.with_suffix(".closed")), ignore_errors=True)


def _leave_token(folder: Path) -> Path:
    with suppress(OSError):
        (token := folder / uuid.uuid4().hex).touch()
    return token
