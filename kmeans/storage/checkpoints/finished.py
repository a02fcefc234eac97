"""The checkpoints of many fits in one call: files of those that have finished.

Each file adds to the earlier ones, so none is pruned, and a damaged one costs only its own fits.
"""

from __future__ import annotations

import json
import logging
import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kmeans.fitted import Fitted
from kmeans.storage import many_files, npz
from kmeans.storage.checkpoints.folder import Folder
from kmeans.storage.checkpoints.format import Identity, digest
from kmeans.storage.checkpoints.writer import Writer
from kmeans.wording import counted, mention

logger = logging.getLogger("kmeans")

FORMAT_VERSION = 1

_NAME = re.compile(r"fits-(\d+)-([0-9a-f]{12})\.npz")
_LEAST_SECONDS, _SHARE_OF_THE_TIME = 1.0, 0.02  # between two files


class FinishedName(NamedTuple):
    number: int
    digest: str

    def __str__(self) -> str:
        return f"fits-{self.number:06}-{self.digest}.npz"


@dataclass(frozen=True)
class FinishedFits:
    """One file's fits, by their numbers within the call."""

    identity: Identity
    name: FinishedName
    fits: Mapping[int, Fitted]

    @property
    def n_bytes(self) -> int:
        return sum(2 * fit.centroids.nbytes for fit in self.fits.values())

    def encode(self) -> bytes:
        arrays = {"identity": json.dumps(self.identity), "number": self.name.number}
        fits = many_files.packed(list(self.fits.values()))
        return npz.encode(FORMAT_VERSION, {**arrays, "parts": list(self.fits), **fits})

    @classmethod
    def decode(cls, content: bytes, name: str) -> FinishedFits:
        return npz.decode(content, name, FORMAT_VERSION, cls._parse)

    @classmethod
    def _parse(cls, stored: Mapping[str, np.ndarray]) -> FinishedFits:
        identity = json.loads(stored["identity"].item())
        fits = dict(zip(stored["parts"].tolist(), many_files.unpacked(stored), strict=True))
        return cls(identity, FinishedName(int(stored["number"]), digest(identity)), fits)


class FinishedFolder(Folder):
    """A folder of such files."""

    _decode: Any = FinishedFits.decode

    def of_call(self, identity: Identity) -> Sequence[Any]:
        """The whole files of this call. Raise if there are only those of others."""
        self.check(identity)
        alike = {digest(it) for it in (identity, *self._identities()) if _agrees(it, identity)}
        return list(
            self._whole([name for name in self.names() if name.digest in alike], warns=True)
        )

    def within(self, name: str) -> str:
        """The location of a folder in this one."""
        path, mark, query = self._location.partition("?" if "://" in self._location else "\0")
        return posixpath.join(path, name) + mark + query

    def write(self, checkpoint: Any, obsolete: Sequence[Any] = ()) -> None:
        (self._store() / str(checkpoint.name)).write(checkpoint.encode())
        for old in set(obsolete) - {checkpoint.name}:
            (self._store() / str(old)).remove_file()

    def _list(self) -> list[Any]:
        matches = filter(None, map(_NAME.fullmatch, self._store().entries()))
        return sorted((FinishedName(int(it[1]), it[2]) for it in matches), reverse=True)


class FinishedLog:
    """One call's use of the `folder`. Leaving it saves what is left, whatever has happened."""

    def __init__(self, folder: FinishedFolder, identity: Identity, resume: bool) -> None:
        files = folder.of_call(identity) if resume else []
        self.stored = {part: fit for file in files for part, fit in file.fits.items()}
        if self.stored:
            logger.info("Resuming with %s from %s", counted(len(self.stored), "fit"), folder.shown)
        if obsolete := [] if resume else folder.names():
            logger.warning(
                mention("Starting over, as {resume=False}: replacing what is in {}", folder.shown)
            )
        self._folder = folder
        self._identity = files[0].identity if files else identity
        self._number = max((file.name.number for file in files), default=0)
        self._writer = Writer(folder, obsolete, lambda name, seconds: None)
        self._unsaved: dict[int, Fitted] = {}
        self._began = self._saved = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._save()
        self._writer.__exit__(kind, error, traceback)

    def add(self, part: int, fit: Fitted) -> None:
        self._unsaved[part] = fit
        pause = max(_LEAST_SECONDS, _SHARE_OF_THE_TIME * (self._saved - self._began))
        if time.monotonic() >= self._saved + pause:
            self._save()

    def folder_for(self, part: int) -> str:
        """Where a large fit keeps its epochs. All that has finished before it is saved now."""
        self._save()
        return self._folder.within(f"fit-{part}-{digest(self._identity)}")

    def _save(self) -> None:
        if self._unsaved:
            self._number += 1
            name = FinishedName(self._number, digest(self._identity))
            self._writer.save(FinishedFits(self._identity, name, self._unsaved))  # type: ignore[arg-type]
            self._unsaved, self._saved = {}, time.monotonic()


def _agrees(stored: Identity, wanted: Identity) -> bool:
    return all(stored.get(key) == wanted.get(key) for key in {*stored, *wanted})
