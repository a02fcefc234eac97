"""The output folder. Outputs are written aside, and renamed into place once all are whole."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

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
    r"k=\d+": r"model\.npz",
}
_CSV_HEADER = re.compile(rb"row,(.*,)?cluster,distance(,cluster_\d+,distance_\d+)*\r?\n")


class OutputFolder:
    """The folder at `path`, in which the entries `names` appear together or not at all.

    An earlier run's entries that match the glob `supersedes` go too, as they would pass for this
    run's. Nothing at or around a `protected` path is ever touched.
    """

    def __init__(
        self,
        path: Path,
        names: Iterable[str],
        supersedes: str | None,
        overwrite: bool,
        protected: Iterable[Path] = (),
    ) -> None:
        self.path, self.names = path, list(names)
        self._supersedes, self._overwrite = supersedes, overwrite
        # Both a link and what it leads to must stay.
        self._protected = {
            held: each
            for each in protected
            for form in (each.resolve(), each.parent.resolve() / each.name)
            for held in (form, *form.parents)
        }
        self._replaced()

    def add(self, name: str) -> None:
        """Expect one more entry, and check that it may be written."""
        if name not in self.names:
            self.names.insert(0, name)
        self._replaced()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """An empty folder to write the entries to. They appear if the block ends well."""
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            stage = Path(tempfile.mkdtemp(prefix=".kmeans-unfinished-", dir=self.path))
        except OSError as error:
            raise ValueError(
                f"--out {self.path} cannot be written ({error.strerror}). "
                "Name a folder that you may write to."
            ) from error
        try:
            (stage / "new").mkdir()
            yield stage / "new"
            self._commit(stage)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise OSError(
                f"The outputs in {self.path} cannot grow ({os.strerror(error.errno)}). "
                "Make room, or name another folder with --out."
            ) from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            with suppress(OSError):  # it is not empty
                for folder in created:
                    folder.rmdir()

    def _commit(self, stage: Path) -> None:
        """Move the entries in. The last name goes first and comes last, to vouch for the rest."""
        for file in (stage / "new").rglob("*"):
            if file.is_file():
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
        (stage / "old").mkdir()
        moves = [(self.path / name, stage / "old" / name) for name in reversed(self._replaced())]
        moves += [(stage / "new" / name, self.path / name) for name in self.names]
        begun = []
        try:
            for source, target in moves:
                begun.append((source, target))
                source.rename(target)
        except BaseException:
            for source, target in reversed(begun):
                if os.path.lexists(target) and not os.path.lexists(source):
                    target.rename(source)
            raise

    def _replaced(self) -> Sequence[str]:
        """The existing entries that have to go. It is an error if one of them may not."""
        place = self.path.resolve()
        for name in self.names:
            if used := self._protected.get(place / name):
                raise ValueError(
                    f"Writing {self.path / name} would replace {used}, which this command uses. "
                    "Name another folder with --out."
                )
        superseded = [
            entry.name
            for entry in sorted(self.path.glob(self._supersedes) if self._supersedes else ())
            if entry.name not in self.names
            and place / entry.name not in self._protected
            and _is_ours(entry)
        ]
        taken = [name for name in self.names if os.path.lexists(self.path / name)]
        for name in taken:
            if (entry := self.path / name).is_dir() and (stranger := _stranger_in(entry)):
                raise ValueError(
                    f"{entry} holds {stranger.name}, which kmeans did not write. "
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
        """The files that describe earlier labels, once those are replaced."""
        names = [name + suffix for name in replaced if name in _SIGNED for suffix in _SIDE_FILES]
        if any(name.startswith("labels") for name in (*self.names, *replaced)):
            names += _descriptions_in(self.path)
        return [
            name
            for name in names
            if (self.path / name).is_file() and self.path.resolve() / name not in self._protected
        ]


def _descriptions_in(folder: Path) -> list[str]:
    """The report and the summary, if a fit wrote them."""
    try:
        outputs = json.loads((folder / "summary.json").read_bytes())["outputs"]
        return [name for name in ("report.html", "summary.json") if name in outputs]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _is_ours(entry: Path) -> bool:
    if entry.name in _SIGNED and entry.is_file():
        with entry.open("rb") as stream:
            return SIGNATURE.encode() in stream.read(2**24)
    if entry.name == "labels.csv" and entry.is_file():
        with entry.open("rb") as stream:
            return bool(_CSV_HEADER.fullmatch(stream.readline(2**20)))
    if entry.name == "labels.zarr" and not all(
        (entry / array).is_dir() for array in ("cluster", "distance")
    ):
        return False
    return entry.is_dir() and any(entry.iterdir()) and _stranger_in(entry) is None


def _stranger_in(folder: Path) -> Path | None:
    ours = next((held for name, held in _CONTENTS.items() if re.fullmatch(name, folder.name)), "")
    for file in folder.rglob("*"):
        if not file.is_dir() and not re.fullmatch(ours, file.relative_to(folder).as_posix()):
            return file
    return None
