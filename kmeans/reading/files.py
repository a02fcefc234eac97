"""From paths, globs, folders and URLs to the files to read, in order."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, TypeVar

import fsspec
from fsspec.core import OpenFile, has_magic, split_protocol
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from kmeans.reading.failures import require
from kmeans.reading.options import listing
from kmeans.wording import mention, must_be

SUFFIXES = {
    "npy": (".npy",),
    "zarr": (".zarr",),
    "parquet": (".parquet", ".parq", ".pq"),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "fvecs": (".fvecs",),
    "bvecs": (".bvecs",),
    "fbin": (".fbin", ".f16bin", ".u8bin", ".i8bin", ".ibin"),
    "geotiff": (".tif", ".tiff"),
    "netcdf": (".nc", ".nc4", ".cdf"),
    "png": (".png",),
    "jpeg": (".jpg", ".jpeg"),
}
_FORMATS = {suffix: format for format, suffixes in SUFFIXES.items() for suffix in suffixes}
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_PROTOCOLS = {"s3": ("s3fs", "s3"), "http": ("aiohttp", "http"), "https": ("aiohttp", "http")}

Result = TypeVar("Result")


@dataclass(frozen=True)
class InputFile:
    """A file, or a Zarr store, that any process can open."""

    fs: fsspec.AbstractFileSystem
    path: str
    name: str  # for messages
    format: str | None

    @property
    def compression(self) -> Any:
        return infer_compression(self.name.partition("::")[0])

    def open(self, mode: str = "rb", **text_options: Any) -> OpenFile:
        return OpenFile(self.fs, self.path, mode, self.compression, **text_options)

    def path_or_stream(self) -> AbstractContextManager[Any]:
        """The path, for a library that does better with one, if it can open that. Else a stream."""
        is_plain = isinstance(self.fs, LocalFileSystem) and not self.compression
        return nullcontext(self.path) if is_plain else self.open()


def natural_key(path: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def find(
    paths: Iterable[str | os.PathLike[str]],
    format: str | None,
    storage_options: Mapping[str, Any] | None,
) -> list[InputFile]:
    """The files of `paths`, all of one format. Each glob and folder is in natural order."""
    if format is not None and format not in SUFFIXES:
        raise ValueError(must_be("format", f"one of {listing(SUFFIXES)}", format))
    options = storage_options or {}
    files = [file for path in paths for file in _expand(os.fspath(path), format, options)]
    for file in files:
        if file.format is None:
            raise ValueError(
                f"The suffix of {file.name} does not tell its format. Name it with "
                + mention("{format=...}: one of {}.", listing(SUFFIXES))
            )
        if file.format != files[0].format:
            raise ValueError(
                f"{files[0].name} and {file.name} are of different formats. "
                f"Give a glob that matches one kind, such as '*{SUFFIXES[file.format][0]}'."
            )
    return files


def each(function: Callable[[InputFile], Result], files: Sequence[InputFile]) -> list[Result]:
    """`function` of each file, on several threads, as a remote one mostly waits."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, files))


def shown(url: str) -> str:
    """`url` without a password or a signed query, which do not belong in a log."""
    url = re.sub(r"(?<=://)[^/@:]*:[^/@]*@", "", url)
    return url.partition("?")[0] if re.search("https?://", url) else url


def _expand(given: str, format: str | None, options: Mapping[str, Any]) -> list[InputFile]:
    protocol, name = split_protocol(given)[0], shown(given)
    if protocol in _PROTOCOLS:
        require(*_PROTOCOLS[protocol], f"Reading {name}")
    fs, path = fsspec.url_to_fs(given, **options)
    # To fsspec, every web page is a folder of its links.
    if protocol in ("http", "https") and "*" not in name and fs.isfile(path):
        found = InputFile(fs, path, name, format or _format_of(name))
        if found.format != "zarr":
            return [found]
    if given and (fs.exists(path) or _is_zarr(fs, path)):
        return _within(fs, path, name, format)
    if not has_magic(name):
        raise ValueError(f"{name!r} does not exist, or cannot be reached. Check the path.")
    depth = re.split(r"[*?\[]", path)[0].rfind("/") + 1
    # As in a shell, a pattern asks for hidden names only by starting as they do.
    hidden_too = _is_hidden(path[depth:])
    matches = [match for match in fs.glob(path) if hidden_too or not _is_hidden(match[depth:])]
    if not matches:
        raise ValueError(f"No file matches {name!r}. Check the folder and the pattern.")
    folder = name[: re.split(r"[*?\[]", name)[0].rfind("/") + 1]
    files = (
        file
        for match in sorted(matches, key=natural_key)
        for file in _within(fs, match, folder + match[depth:], format)
    )
    return list({file.path: file for file in files}.values())  # ** matches folders and their files


def _within(
    fs: fsspec.AbstractFileSystem, path: str, name: str, format: str | None
) -> list[InputFile]:
    """`path` itself, or the data files below that folder."""
    format_of_path = format or _format_of(name)
    if format_of_path != "zarr" and fs.isfile(path):
        return [InputFile(fs, path, name, format_of_path)]
    if format_of_path == "zarr" or _is_zarr(fs, path):
        return [InputFile(fs, path, name, "zarr")]
    root = path.rstrip("/") + "/"
    below = sorted((found.removeprefix(root) for found in fs.find(path)), key=natural_key)
    visible = [file for file in below if not _is_hidden(file)]
    known = [file for file in visible if (own := _format_of(file)) and format in (None, own)]
    chosen = visible if format and not known else known
    if not chosen:
        raise ValueError(
            f"The folder {name} has no file with a known suffix. Check the path, give a glob, or "
            + mention("name the files' format with {format}.")
        )
    return [
        InputFile(fs, root + file, f"{name.rstrip('/')}/{file}", format or _format_of(file))
        for file in chosen
    ]


def _is_zarr(fs: fsspec.AbstractFileSystem, path: str) -> bool:
    return any(fs.exists(f"{path.rstrip('/')}/{marker}") for marker in _ZARR_MARKERS)


def _is_hidden(relative: str) -> bool:
    """Whether it is a by-product of writing shards, such as `_SUCCESS` or `.part-0.crc`."""
    return any(piece.startswith((".", "_")) and "=" not in piece for piece in relative.split("/"))


def _format_of(name: str) -> str | None:
    path = PurePosixPath(name.partition("::")[0].lower())
    return _FORMATS.get((path.with_suffix("") if infer_compression(path.name) else path).suffix)
