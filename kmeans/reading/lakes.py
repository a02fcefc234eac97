"""Find Delta Lake, Iceberg and Hudi tables, whose folders also hold rows that were deleted."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath

from fsspec import AbstractFileSystem

LOG = "_delta_log"


def delta_roots(fs: AbstractFileSystem, paths: Iterable[str]) -> dict[str, str]:
    """The folder of the Delta table above each of `paths` that has one. Others are refused."""
    if "http" in fs.protocol:  # a web server may answer for any path, so its folders tell nothing
        return {}
    # Above a bucket there are only other buckets, but an archive's top may be a table.
    above = {
        path: [str(folder) for folder in PurePosixPath(path).parents if folder.name]
        + [""] * (fs.protocol == "zip")
        for path in paths
    }
    folders = sorted(set().union(*above.values()))
    with ThreadPoolExecutor(16) as pool:
        found = dict(zip(folders, pool.map(lambda it: _is_delta(fs, it), folders), strict=True))
    # The nearest comes last, and so counts.
    return {path: root for path in above for root in reversed(above[path]) if found[root]}


def _is_delta(fs: AbstractFileSystem, root: str) -> bool:
    if _names(fs, root, LOG):
        return True
    is_iceberg = any(name.endswith(".metadata.json") for name in _names(fs, root, "metadata"))
    if is_iceberg or _names(fs, root, ".hoodie"):
        raise ValueError(
            f"{root} is {'an Iceberg' if is_iceberg else 'a Hudi'} table. Its files may hold rows "
            "that were deleted or replaced. Read it with its own library, and give that Arrow "
            "table or a plain Parquet copy of it."
        )
    return False


def _names(fs: AbstractFileSystem, root: str, folder: str) -> list[str]:
    """What `folder` holds, if it is there. A listing that fails does not show that it is not."""
    path, beside = posixpath.join(root, folder), []
    try:
        return list(fs.ls(path, detail=False))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        with suppress(PermissionError):  # one may read a folder and not those above it
            beside = fs.ls(root, detail=False)
        if path in beside:
            raise
        return []
