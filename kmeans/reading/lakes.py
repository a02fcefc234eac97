"""Delta Lake, Iceberg and Hudi tables, whose folders also hold rows that are no longer theirs.

The `deltalake` package cannot read through fsspec, so it would need credentials of its own. The
files that a Delta log adds and removes are plain to see, and all else is refused.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem

from kmeans.reading.failures import readable

_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.parquet)")
_HARMLESS_FEATURES = {
    *("timestampNtz", "typeWidening", "vacuumProtocolCheck", "variantType"),
    *("columnMapping", "deletionVectors"),  # until they are used
}


class UnknownRowsError(ValueError):
    """Only a table's own library can tell which rows are live."""


def removed(fs: AbstractFileSystem, paths: Sequence[str]) -> set[str]:
    """Those of the Parquet files at `paths` that lie in a table, but are not part of it."""
    folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
    # Above a bucket there are only other buckets, but an archive's top may be a table.
    roots = sorted(folders - {".", "/"}) + [""] * (fs.protocol == "zip")
    with ThreadPoolExecutor(16) as pool:
        lives = list(pool.map(lambda root: _live_files(fs, root), roots))
    dead = set()
    for root, live in zip(roots, lives, strict=True):
        if live is not None:
            dead |= {path for path in paths if path.startswith(posixpath.join(root, ""))} - live
    return dead


def _live_files(fs: AbstractFileSystem, root: str) -> set[str] | None:
    """The files of the table in `root`, or None if that is an ordinary folder."""
    if _names(fs, root, ".hoodie"):
        raise _refusal(root, "a Hudi table")
    if any(name.endswith(".metadata.json") for name in _names(fs, root, "metadata")):
        raise _refusal(root, "an Iceberg table")
    if not (log := _names(fs, root, "_delta_log")):
        return None
    state: dict[str, Any] = {"protocol": {}, "metaData": {}}
    added: dict[str, Any] = {}
    for actions in _commits(fs, root, log):
        # A commit may remove a file and add it again, in either order.
        for action in actions:
            added.pop((action.get("remove") or {}).get("path", ""), None)
            state |= {kind: action[kind] for kind in state if action.get(kind)}
        added |= {action["add"]["path"]: action["add"] for action in actions if action.get("add")}
    used = set(state["protocol"].get("readerFeatures") or ()) - _HARMLESS_FEATURES
    settings = dict(state["metaData"].get("configuration") or ())
    if settings.get("delta.columnMapping.mode", "none") != "none":
        used.add("column mapping")
    if any(file.get("deletionVector") for file in added.values()):
        used.add("deletion vectors")
    if used:
        raise _refusal(root, f"a Delta Lake table with {' and '.join(sorted(used))}")
    live = {posixpath.join(root, unquote(path)) for path in added}
    for path in live.difference(fs.find(root)):
        raise _refusal(root, f"a Delta Lake table whose log lists {path}, which is not there")
    return live


def _commits(fs: AbstractFileSystem, root: str, log: list[str]) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last checkpoint, if there is one, and of each commit since."""
    import pyarrow.parquet as pq

    matches = list(filter(None, map(_LOG_FILE.fullmatch, log)))
    start = max((int(match[1]) for match in matches if match[2] != "json"), default=-1)
    names = {int(match[1]): match[0] for match in matches if int(match[1]) > start}
    if not matches or sorted(names) != list(range(start + 1, start + 1 + len(names))):
        raise _refusal(root, "a Delta Lake table whose log has gaps, or a checkpoint in parts")
    for name in [f"{start:020}.checkpoint.parquet"] * (start >= 0) + sorted(names.values()):
        path = posixpath.join(root, "_delta_log", name)
        with readable(path), fs.open(path) as stream:
            if name.endswith(".json"):
                yield list(map(json.loads, filter(bytes.strip, stream.read().splitlines())))
            else:
                yield pq.ParquetFile(stream).read(["add", "protocol", "metaData"]).to_pylist()


def _refusal(root: str, what: str) -> UnknownRowsError:
    return UnknownRowsError(
        f"{root} is {what}. Its files may hold rows that were deleted or replaced. Read it with "
        "its own library, and give that Arrow table or a plain Parquet copy of it."
    )


def _names(fs: AbstractFileSystem, root: str, folder: str) -> list[str]:
    with suppress(OSError):  # one may read a folder and not those above it
        return list(map(posixpath.basename, fs.ls(posixpath.join(root, folder), detail=False)))
    return []
