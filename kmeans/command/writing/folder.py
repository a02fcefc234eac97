"""The output folder. Outputs are written aside, and moved into place once all are whole."""

from __future__ import annotations

import errno
import fnmatch
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath, PurePosixPath

from kmeans.storage.locations import Location

SUMMARY = "summary.json"
# In the header of each raster file that we write.
SIGNATURE = "Labels by dask-kmeans"
_SIGNED = ("labels.tif", "labels.nc", "labels.png")
# What GDAL leaves beside a file that it has shown: statistics and overviews of the earlier pixels.
_SIDE_FILES = (".aux.xml", ".ovr")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What the folders that we write hold. Any other file in one is someone else's.
_CONTENTS = {
    r"labels": r"(cluster=-?\d+/)?part-\d+\.parquet",
    r"labels\.zarr": r"(.+/)?zarr\.json|[^/]+/c(/\d+)*"  # format 3
    r"|(.+/)?\.z(array|attrs|group|metadata)|[^/]+/\d+(\.\d+)*|.+\.aux\.xml",
    r"duplicates|sample": r"part-\d+\.parquet",
    r"k=\d+": r"model\.npz",
}
_CSV_HEADERS = {
    "labels.csv": rb"row,(.*,)?(cluster|code_\d+),distance(,cluster_\d+,distance_\d+)*\r?\n",
    "sample.csv": rb"row,(.*,)?cluster,distance\r?\n",
    "duplicates.csv": rb"row,(.*,)?duplicate_of,(.*,)?distance\r?\n",
}


class OutputFolder:
    """The folder at `path`, in which the entries `names` appear together or not at all.

    A store may move a folder only file by file. So at a URL there is always a summary, which comes
    last and marks the others complete.

    An earlier run's entries that match the glob `supersedes` go too, as they would pass for this
    run's. Nothing at or around a `protected` location is ever touched.
    """

    def __init__(
        self,
        path: Location,
        names: Iterable[str],
        supersedes: str | None,
        overwrite: bool,
        protected: Iterable[Location] = (),
    ) -> None:
        self.path, self.names = path, list(names)
        self._supersedes, self._overwrite = supersedes, overwrite
        # Both a link and what it leads to must stay.
        self._protected = {
            held: each
            for each in protected
            for form in (_resolved(each), _resolved(each.parent) / each.name)
            for held in (form, *form.parents)
        }
        self._check()

    def add(self, name: str) -> None:
        """Expect one more entry, and check that it may be written."""
        if name not in self.names:
            self.names.insert(0, name)
        self._check()

    @contextmanager
    def staged(self) -> Iterator[Location]:
        """An empty folder to write the entries to. They appear if the block ends well."""
        with ExitStack() as stack:
            with self._refusing():
                stage = stack.enter_context(self.path.temporary_folder(".kmeans-unfinished-"))
                (stage / "new").prove_writable()
            try:
                yield stage / "new"
                self._commit(stage / "new", stage / "old")
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise
                raise OSError(
                    f"The outputs in {self.path} cannot grow ({os.strerror(error.errno)}). "
                    "Make room, or name another folder with --out."
                ) from error

    def _check(self) -> None:
        if self.names and not self.path.is_local:
            self.names[:] = [*(name for name in self.names if name != SUMMARY), SUMMARY]
        with self._refusing():
            self._replaced()

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ValueError(
                f"--out {self.path} cannot be written ({error.strerror}). "
                "Name a folder that you may write to."
            ) from error

    def _commit(self, new: Location, old: Location) -> None:
        """Move the entries in. The last name goes first and comes last, to vouch for the rest."""
        if new.is_local:  # libraries have written some of the files
            for name in new.files():
                with Path(new.path, name).open("rb+") as stream:
                    os.fsync(stream.fileno())
        old.make_folder()
        moves = [(self.path / name, old / name) for name in reversed(self._replaced())]
        moves += [(new / name, self.path / name) for name in self.names]
        begun = []
        try:
            for source, target in moves:
                begun.append((source, target))
                source.move_to(target)
        except BaseException:
            for source, target in reversed(begun):
                if target.exists():
                    target.move_to(source)
            raise

    def _replaced(self) -> Sequence[str]:
        """The existing entries that have to go. It is an error if one of them may not."""
        for name in self.names:
            if used := self._used(name):
                raise ValueError(
                    f"Writing {self.path / name} would replace {used}, which this command uses. "
                    "Name another folder with --out."
                )
        superseded = [
            name
            for name in fnmatch.filter(self.path.entries(), self._supersedes or "")
            if name not in self.names and not self._used(name) and _is_ours(self.path / name)
        ]
        taken = [name for name in self.names if (self.path / name).exists()]
        for name in taken:
            if (entry := self.path / name).is_folder() and (stranger := _stranger_in(entry)):
                raise ValueError(
                    f"{entry} holds {stranger}, which kmeans did not write. "
                    "Move it away, or name another folder with --out."
                )
        replaced = superseded + taken
        if replaced or self._overwrite:
            replaced = [
                *(name for name in self._outdated(replaced) if name not in replaced),
                *replaced,
            ]
        if replaced and not self._overwrite:
            more = f" and {len(replaced) - 5} more" if len(replaced) > 5 else ""
            raise ValueError(
                f"{self.path} already holds {', '.join(replaced[:5])}{more}. "
                f"Name another folder with --out. --overwrite would delete that for good."
            )
        return replaced

    def _outdated(self, replaced: Sequence[str]) -> list[str]:
        """The files that describe earlier labels or an earlier model, once those are replaced."""
        names = [name + suffix for name in replaced if name in _SIGNED for suffix in _SIDE_FILES]
        if any(name.startswith("labels") for name in (*self.names, *replaced)):
            names += _written_in(self.path, "report.html", SUMMARY)
        if "model.npz" in replaced:
            names += _written_in(self.path, "centroids.npy", "codebooks.npy")
        return [name for name in names if (self.path / name).is_file() and not self._used(name)]

    def _used(self, name: str) -> Location | None:
        """The protected location at or within the entry `name`, if there is one."""
        return self._protected.get(_resolved(self.path) / name)


def _resolved(location: Location) -> PurePath:
    """The same path for all the names of one location."""
    if location.is_local:
        return Path(location.path).resolve()
    return PurePosixPath(location.path.lstrip("/"))  # relative, and so unlike any local one


def _written_in(folder: Location, *names: str) -> list[str]:
    """Those of the `names` that an earlier run's summary lists."""
    try:
        outputs = json.loads((folder / SUMMARY).read())["outputs"]
        return [name for name in names if name in outputs]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _is_ours(entry: Location) -> bool:
    if entry.name in _SIGNED and entry.is_file():
        with entry.open() as stream:
            return SIGNATURE.encode() in stream.read(2**24)
    if entry.name in _CSV_HEADERS and entry.is_file():
        with entry.open() as stream:
            return bool(re.match(_CSV_HEADERS[entry.name], stream.read(2**20)))
    if entry.name == "labels.zarr" and not all(
        (entry / array).is_folder() for array in ("cluster", "distance")
    ):
        return False
    return entry.is_folder() and bool(entry.entries()) and _stranger_in(entry) is None


def _stranger_in(folder: Location) -> str | None:
    ours = next((held for name, held in _CONTENTS.items() if re.fullmatch(name, folder.name)), "")
    return next((file for file in folder.files() if not re.fullmatch(ours, file)), None)
