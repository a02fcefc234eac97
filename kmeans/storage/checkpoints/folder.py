"""A folder of checkpoints, local or behind an fsspec URL.

Each file is whole by itself, and appears by a rename. Its name carries a digest of the fit's
identity, and a fit prunes only its own. So two like fits write files that are interchangeable,
and two unlike fits leave each other's alone, unless one is told to start over: no lock is needed.
"""

from __future__ import annotations

import os
import posixpath
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress

import fsspec
import toolz

from kmeans.storage import npz
from kmeans.storage.checkpoints.format import Checkpoint, Identity, Name, digest
from kmeans.wording import Argument, Message, mention, must_be, warn

KEPT = 3

_SUMMARIES = {
    "points": "the points' values differ",
    "sample_weight": "the weights differ",
    "start": "the init array differs",
}
_SHAPE = {
    "rows": "the number of rows",
    "columns": "the number of columns",
    "working dtype": "the dtype",
}


class Folder:
    """The checkpoints at one location."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        """Open `location`, and prove that it can be written."""
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise TypeError(must_be("checkpoint", "a folder's path or URL", location))
        self.shown = _without_credentials(os.fspath(location))
        try:
            self._filesystem, self._path = fsspec.url_to_fs(os.fspath(location))
            self._filesystem.makedirs(self._path, exist_ok=True)
            probe = self._join(f"probe-{uuid.uuid4().hex}")
            npz.commit(self._filesystem, probe, b"probe")
            self._filesystem.rm_file(probe)
        except Exception as error:  # each file system has errors of its own
            raise ValueError(
                mention("{checkpoint=} cannot be written ", self.shown)
                + f"({type(error).__name__}: {error}). Name a folder that you may write to."
            ) from error

    def newest_seed(self) -> int | None:
        """The seed of the fit that is stored here, for a call that leaves the seed open."""
        stored = self._newest_whole(self.names())
        return stored.identity["random_state"] if stored else None

    def check(self, settings: Identity) -> None:
        """Refuse early if no fit stored here has these `settings`, a part of an identity."""
        names, differences = self.names(), []
        for fit in dict.fromkeys(name.digest for name in names):
            if stored := self._newest_whole([name for name in names if name.digest == fit]):
                differences.append(_differences(stored.identity, settings))
        if differences and all(differences):
            fewest = min(differences, key=len)
            raise ValueError(
                f"The checkpoints in {self.shown} belong to another fit: "
                + Message(*toolz.interpose("; ", fewest))
                + ". Nothing was changed. "
                + mention("Name another folder, or pass {resume=False} to start over.")
            )

    def resume(self, identity: Identity, max_iter: int) -> Checkpoint | None:
        """The newest whole checkpoint of this fit, up to epoch `max_iter`."""
        own = [name for name in self.names() if name.digest == digest(identity)]
        if not own:
            self.check(identity)
        usable = [name for name in own if not name.is_epoch or name.number <= max_iter]
        if own and not usable:
            raise ValueError(
                f"The fit in {self.shown} has reached epoch {own[0].number}, past "
                + mention("{max_iter=}. Raise it, or pass {resume=False} to start over.", max_iter)
            )
        return self._newest_whole(usable, warns=True)

    def write(self, checkpoint: Checkpoint, obsolete: Sequence[Name] = ()) -> None:
        """Commit `checkpoint`; only then remove the `obsolete` files and this fit's oldest."""
        name = checkpoint.name
        npz.commit(self._filesystem, self._join(str(name)), checkpoint.encode())
        earlier = [old for old in self.names() if old.digest == name.digest and old < name]
        for old in {*earlier[KEPT - 1 :], *obsolete} - {name}:
            with suppress(FileNotFoundError):  # another fit was quicker
                self._filesystem.rm_file(self._join(str(old)))

    def names(self) -> list[Name]:
        """The checkpoints here, newest first."""
        self._filesystem.invalidate_cache(self._path)
        try:
            paths = self._filesystem.ls(self._path, detail=False)
        except FileNotFoundError:  # an object store has no empty folders
            return []
        return sorted(filter(None, map(Name.parse, map(posixpath.basename, paths))), reverse=True)

    def _newest_whole(self, names: Sequence[Name], warns: bool = False) -> Checkpoint | None:
        for name in names:
            try:
                content = self._filesystem.cat_file(self._join(str(name)))
                return Checkpoint.decode(content, f"The checkpoint {self.shown}/{name}")
            except FileNotFoundError:
                continue  # a running fit has pruned it
            except npz.DamagedError as error:
                if warns:
                    warn(f"{error} Going back to the one before it, or to the start.")
        return None

    def _join(self, name: str) -> str:
        return posixpath.join(self._path, name)


def _differences(stored: Identity, wanted: Identity) -> list[str]:
    keys = [key for key, value in wanted.items() if stored.get(key) != value]
    if "n_init" in keys and None in (stored["max_iter"], wanted["max_iter"]):
        keys.remove("max_iter")  # it is only recorded with restarts
    return [
        _SUMMARIES.get(key)
        or Message(
            _SHAPE.get(key, Argument(key)), f" was {stored.get(key)!r} and is now {wanted[key]!r}"
        )
        for key in keys
    ]


def _without_credentials(location: str) -> str:
    return re.sub(r"(?<=://)[^/@]*@|\?.*", "", location) if "://" in location else location
