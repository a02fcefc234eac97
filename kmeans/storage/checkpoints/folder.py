"""A folder of checkpoints, local or behind an fsspec URL.

Each file is whole by itself, and appears by a rename. Its name carries a digest of the fit's
identity, and a fit prunes only its own. So two like fits write files that are interchangeable,
and two unlike fits leave each other's alone, unless one is told to start over: no lock is needed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

import toolz

from kmeans.storage import npz
from kmeans.storage.checkpoints.calls import Outcome, OverdueError, StoreCall, time_limit
from kmeans.storage.checkpoints.format import Checkpoint, Identity, Name, digest
from kmeans.storage.locations import Location
from kmeans.wording import Argument, Message, mention, must_be, warn, without_credentials

KEPT = 3

_SUMMARIES = {
    "points": "the points' values differ",
    "sample_weight": "the weights differ",
    "start": "the init array differs",
    "extras": "the weights or the rows' keys differ",
    "by": "the groups differ",
    "fixed": "the fixed centroids differ",
    "sample": "the sample was not drawn by weight",
}
_LEFT_OUT_AT_THEIR_DEFAULTS = "min_cluster_size", "max_cluster_size", "equal_sizes", "fixed"
_SHAPE = {
    "rows": "the number of rows",
    "columns": "the number of columns",
    "working dtype": "the dtype",
}


class Folder:
    """The checkpoints at one location. Only `write` can hang: see `_ask` for the rest."""

    _decode = Checkpoint.decode

    def __init__(self, location: str | os.PathLike[str]) -> None:
        """Open `location`, and prove that it can be written."""
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise TypeError(must_be("checkpoint", "a folder's path or URL", location))
        self._location = os.fspath(location)
        self.shown = without_credentials(self._location)
        self.is_silent = False  # whether it has left a question unanswered
        self._opened: Location | None = None
        self._ask(self._store)

    def newest_identity(self) -> Identity:
        """That of the fit that is stored here, if any, for what a call leaves open."""
        stored = next(self._whole(self.names()), None)
        return stored.identity if stored else {}

    def check(self, settings: Identity) -> None:
        """Refuse early if no fit stored here has these `settings`, a part of an identity."""
        differences = [_differences(stored, settings) for stored in self._identities()]
        if differences and all(differences) and not self.is_silent:
            fewest = min(differences, key=len)
            raise ValueError(
                f"The checkpoints in {self.shown} belong to another fit: "
                + Message(*toolz.interpose("; ", fewest))
                + ". Nothing was changed. "
                + mention("Name another folder, or pass {resume=False} to start over.")
            )

    def resume(self, identity: Identity, max_iter: int) -> Checkpoint | None:
        """The newest whole checkpoint of this fit, up to epoch `max_iter`."""
        names, last = self.names(), max_iter
        own = [name for name in names if name.digest == digest(identity)]
        if not own:
            self.check(identity)
            # Capped fits that differ only in `max_iter` agree, until the last epoch of either.
            alike = {digest(it) for it in self._identities() if not _differences(it, identity)}
            own, last = [name for name in names if name.digest in alike], max_iter - 1
        usable = [name for name in own if not name.is_epoch or name.number <= last]
        if own and not usable:
            raise ValueError(
                f"The fit in {self.shown} has reached epoch {own[0].number}, past "
                + mention("{max_iter=}. Raise it, or pass {resume=False} to start over.", max_iter)
            )
        whole = self._whole(usable, warns=True)
        return next((it for it in whole if it.identity == identity or not it.is_held_back), None)

    def write(self, checkpoint: Checkpoint, obsolete: Sequence[Name] = ()) -> None:
        """Commit `checkpoint`; only then remove the `obsolete` files and this fit's oldest."""
        name = checkpoint.name
        (self._store() / str(name)).write(checkpoint.encode())
        earlier = [old for old in self._list() if old.digest == name.digest and old < name]
        for old in {*earlier[KEPT - 1 :], *obsolete} - {name}:
            (self._store() / str(old)).remove_file()

    def names(self) -> list[Name]:
        """The checkpoints here, newest first."""
        return self._ask(self._list) or []

    def _list(self) -> list[Name]:
        return sorted(filter(None, map(Name.parse, self._store().entries())), reverse=True)

    def _identities(self) -> Iterator[Identity]:
        """Those of the fits that are stored here."""
        for names in toolz.groupby(lambda name: name.digest, self.names()).values():
            if stored := next(self._whole(names), None):
                yield stored.identity

    def _whole(self, names: Sequence[Name], warns: bool = False) -> Iterator[Checkpoint]:
        for file in (self._store() / str(name) for name in names):
            try:
                size = self._ask(file.size) or 0
                if (content := self._ask(file.read, size)) is not None:
                    yield self._decode(content, f"The checkpoint {file}")
            except FileNotFoundError:
                continue  # a running fit has pruned it
            except npz.DamagedError as error:
                if warns:
                    warn(f"{error} Going back to the one before it, or to the start.")

    def _ask(self, question: Callable[[], Outcome], n_bytes: int = 0) -> Outcome | None:
        """The store's answer. After one that is overdue, None, and it is asked nothing more."""
        if self.is_silent:
            return None
        try:
            return StoreCall(question, time_limit(n_bytes)).result()
        except OverdueError as error:
            self.is_silent = True
            warn(
                f"The checkpoints in {self.shown} could not be read ({error}). "
                "The fit goes on from the very beginning, and saves again once the store answers. "
                "To resume instead, stop it, and make the same call when the store is back."
            )
            return None

    def _store(self) -> Location:
        try:
            if self._opened is None:
                (location := Location.of(self._location)).prove_writable()
                self._opened = location
        except Exception as error:  # each file system has errors of its own
            raise ValueError(
                mention("{checkpoint=} cannot be written ", self.shown)
                + f"({without_credentials(str(error))}). Name a folder that you may write to"
                + (", in a bucket or on a server that exists." if "://" in self.shown else ".")
            ) from error
        return self._opened


def _differences(stored: Identity, wanted: Identity) -> list[str]:
    wanted = {**dict.fromkeys(_LEFT_OUT_AT_THEIR_DEFAULTS), **wanted}
    keys = [key for key, value in wanted.items() if stored.get(key) != value]
    if "max_iter" in keys and 1 in (stored["n_init"], wanted["n_init"]):
        keys.remove("max_iter")  # one run can be taken further
    return [
        _SUMMARIES.get(key)
        or Message(
            _SHAPE.get(key, Argument(key)), f" was {stored.get(key)!r} and is now {wanted[key]!r}"
        )
        for key in keys
    ]
