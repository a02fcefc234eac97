"""From paths, globs, folders and URLs to the files to read, in order."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec
import toolz
from fsspec.core import OpenFile, has_magic, split_protocol
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem
from fsspec.utils import infer_compression

from kmeans.reading import lakes
from kmeans.reading.failures import readable, require
from kmeans.reading.options import listing
from kmeans.wording import mention, must_be, without_credentials

SUFFIXES = {
    "npy": (".npy",),
    "zarr": (".zarr",),
    "parquet": (".parquet", ".parq", ".pq"),
    "delta": (),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "fvecs": (".fvecs",),
    "bvecs": (".bvecs",),
    "fbin": (".fbin", ".f16bin", ".u8bin", ".i8bin", ".ibin"),
    "npz": (".npz",),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "words": (".vec",),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
    "mtx": (".mtx", ".mm"),
    "h5ad": (".h5ad",),
    "geotiff": (".tif", ".tiff"),
    "netcdf": (".nc", ".nc4", ".cdf"),
    "png": (".png",),
    "jpeg": (".jpg", ".jpeg"),
}
_FORMATS = {suffix: format for format, suffixes in SUFFIXES.items() for suffix in suffixes}
_NOTES = re.compile(r"(?i)(^|/)(readme|licen[cs]e)(\.\w+)?$")
_10X_LISTS = re.compile(r"(barcodes|features|genes)\.tsv(\.gz)?$")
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
    is_named: bool = field(default=False, kw_only=True)  # and not found in a folder or by a glob

    @property
    def compression(self) -> Any:
        return infer_compression(self.name.partition("::")[0])

    @property
    def keys(self) -> dict[str, str | None]:
        """What Hive folders such as `year=2024` say of all its rows."""
        folders = re.split(r"[/\\]", self.name.partition("::")[0])[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
        return {key: None if text == "__HIVE_DEFAULT_PARTITION__" else text for key, text in pairs}

    def open(self, mode: str = "rb", **text_options: Any) -> OpenFile:
        self.fs.invalidate_cache(self.path)  # a worker may remember an earlier file's size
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
    # A shell's glob names files one by one, so several are held to their table's log too.
    if not (all(file.is_named for file in files) and (format or len(files) == 1)):
        files = _in_tables(files)
    for file in files:
        if file.format is None:
            raise ValueError(
                f"The suffix of {file.name} does not tell its format. Name it with "
                + mention("{format=...}: one of {}.", listing(SUFFIXES))
            )
        if file.format != files[0].format:
            suffix = PurePosixPath(file.name).suffix or ".parquet"
            raise ValueError(
                f"{files[0].name} and {file.name} are of different formats. "
                f"Give a glob that matches one kind, such as '*{suffix}'."
            )
    return files


def each(function: Callable[[InputFile], Result], files: Sequence[InputFile]) -> list[Result]:
    """`function` of each file, on several threads, as a remote one mostly waits."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, files))


def shown(url: str) -> str:
    """`url` without a password or a signed query, which do not belong in a log."""
    url = without_credentials(url)
    return url.partition("?")[0] if re.search("https?://", url) else url


def below(fs: fsspec.AbstractFileSystem, folder: str) -> list[str]:
    """The files at any depth of `folder`, relative to it and in natural order."""
    root = posixpath.join(folder, "")
    found = fs.find(folder, withdirs=True, detail=True)
    paths = [path for path in found if found[path]["type"] != "directory"]
    # fsspec takes a folder that it fails to list for an empty one, so those are asked again.
    parents = {posixpath.dirname(path.rstrip("/")) for path in found}
    for empty in {path.rstrip("/") for path in {folder, *found} - set(paths)} - parents:
        is_needed = not _is_hidden(f"{empty}/".removeprefix(root).replace(lakes.LOG, "log"))
        if is_needed and any(path.rstrip("/") != empty for path in fs.ls(empty, detail=False)):
            raise OSError(f"The listing of {empty} failed, or it is being written. Read it again.")
    return sorted((path.removeprefix(root) for path in paths), key=natural_key)


def _in_tables(files: list[InputFile]) -> list[InputFile]:
    """`files`, with the format "delta" for those that only a table's log can speak for."""
    shards = toolz.groupby(lambda it: it.fs, (it for it in files if it.format in ("parquet", None)))
    roots = {fs: lakes.delta_roots(fs, [it.path for it in shards[fs]]) for fs in shards}
    return [
        replace(file, format="delta") if file.path in roots.get(file.fs, ()) else file
        for file in files
    ]


def _expand(given: str, format: str | None, options: Mapping[str, Any]) -> list[InputFile]:
    protocol, name = split_protocol(given)[0], shown(given)
    if protocol in _PROTOCOLS:
        require(*_PROTOCOLS[protocol], f"Reading {name}")
    fs, path = fsspec.url_to_fs(given, **options)
    fs.invalidate_cache()  # another program may have written since the last listing
    # To fsspec, every web page is a folder of its links.
    if protocol in ("http", "https") and "*" not in name and fs.isfile(path):
        found = InputFile(fs, path, name, format or _format_of(name), is_named=True)
        if found.format != "zarr":
            return _unzipped(found)
    if given and (fs.exists(path) or _is_zarr(fs, path)):
        return _within(fs, path, name, format, is_named=True)
    if not has_magic(name):
        raise ValueError(f"{name!r} does not exist, or cannot be reached. Check the path.")
    depth = re.split(r"[*?\[]", path)[0].rfind("/") + 1
    # As in a shell, a pattern asks for hidden names only by starting as they do.
    hidden_too = _is_hidden(path[depth:])
    # A web server has links, and an object store lists all depths at once, or raises.
    is_flat = protocol in ("http", "https") or (fs.async_impl and "**" in path)
    if is_flat or "/" not in path[depth:]:
        matches = [match for match in fs.glob(path) if hidden_too or not _is_hidden(match[depth:])]
    else:
        matches = (
            _glob(fs, path[:depth], path[depth:], hidden_too) if fs.isdir(path[:depth]) else []
        )
    if not matches:
        raise ValueError(f"No file matches {name!r}. Check the folder and the pattern.")
    folder = name[: re.split(r"[*?\[]", name)[0].rfind("/") + 1]
    files = (
        file
        for match in sorted(matches, key=natural_key)
        for file in _within(fs, match, folder + match[depth:], format)
    )
    return list({file.path: file for file in files}.values())  # ** matches folders and their files


def _glob(fs: fsspec.AbstractFileSystem, folder: str, pattern: str, hidden_too: bool) -> list[str]:
    """The matches below `folder`. fsspec's glob would pass over a folder that it cannot list."""
    first, _, rest = pattern.partition("/")
    found = _glob(fs, folder, rest, hidden_too) if first == "**" and rest else []
    for entry in fs.ls(folder, detail=True):
        name = posixpath.basename(path := entry["name"].rstrip("/"))
        is_wanted = fnmatchcase(name, first) and (hidden_too or not _is_hidden(name))
        if is_wanted and path != folder.rstrip("/"):
            if not rest:
                found.append(path)
            if entry["type"] == "directory" and (deeper := pattern if first == "**" else rest):
                found += _glob(fs, path, deeper, hidden_too)
    return found


def _within(
    fs: fsspec.AbstractFileSystem, path: str, name: str, format: str | None, is_named: bool = False
) -> list[InputFile]:
    """`path` itself, or the data files below that folder."""
    format_of_path = format or _format_of(name)
    if format_of_path != "zarr" and fs.isfile(path):
        return _unzipped(InputFile(fs, path, name, format_of_path, is_named=is_named))
    if format_of_path == "zarr" or _is_zarr(fs, path):
        return [InputFile(fs, path, name, "zarr")]
    return _in_folder(fs, path, name, format)


def _in_folder(
    fs: fsspec.AbstractFileSystem, path: str, name: str, format: str | None
) -> list[InputFile]:
    root, everything = posixpath.join(path, ""), below(fs, path)
    visible = [file for file in everything if not _is_hidden(file)]
    # Only its log tells a table's files, which may have no suffix.
    logs = (f"/{file}".partition(f"/{lakes.LOG}/") for file in everything)
    tables = dict.fromkeys(folder[1:] for folder, log, _ in logs if log and not _is_hidden(folder))
    are_shards = {"parquet", None}.issuperset(map(_format_of, visible))
    if "" in tables or (are_shards and lakes.delta_roots(fs, [root + lakes.LOG])):
        return [InputFile(fs, path.rstrip("/"), name, "delta")]
    visible = [file for file in visible if not file.startswith(tuple(f"{it}/" for it in tables))]
    visible = [file for file in visible if not _NOTES.search(file)] or visible
    known = [file for file in visible if _format_of(file) == format]
    chosen = (known or visible) if format else _foremost(visible, name)
    formats = {file: format or _format_of(file) for file in chosen} | dict.fromkeys(tables, "delta")
    if not formats:
        raise ValueError(
            f"{name} has no file with a known suffix. Check the path, give a glob, or "
            + mention("name the files' format with {format}.")
        )
    files = (
        InputFile(fs, root + file, f"{name.rstrip('/')}/{file}", formats[file]) for file in formats
    )
    return [member for file in files for member in _unzipped(file)]


def _foremost(files: list[str], folder: str) -> list[str]:
    """A folder's `files` of known formats, without the by-products that may lie beside its data."""
    known = [file for file in files if _format_of(file) and not file.endswith(_ZARR_MARKERS)]
    if "mtx" in map(_format_of, known):
        known = [file for file in known if not _10X_LISTS.search(file)]
    data = [file for file in known if not file.endswith(".json")] or known
    data = [file for file in data if _format_of(file) not in ("png", "jpeg")] or data
    # Beside other formats, a .json file is their metadata. Beside JSON Lines it may be a shard.
    maybe = [file for file in known if file.endswith(".json") and _format_of(data[0]) == "jsonl"]
    archives = [file for file in files if file.lower().endswith(".zip")]
    if data and (others := sorted({*maybe, *archives} - set(data))):
        raise ValueError(
            f"{folder} has {listing(others, 3)} beside {data[0]!r}, and they may hold rows too. "
            + mention("Choose with a glob, or with {format}.")
        )
    return data


def _unzipped(file: InputFile) -> list[InputFile]:
    """`file`, or if it is a zip archive its members, which are taken as a folder's files are."""
    is_archive = file.name.partition("::")[0].lower().endswith(".zip")
    if not is_archive or file.format == "zarr":
        return [file]
    with readable(file.name):
        archive = ZipFileSystem(OpenFile(file.fs, file.path))
    if file.format and len(archive.zip.namelist()) == 1:
        return [file]  # which fsspec unpacks, with no archive held open
    tops = archive.ls("", detail=False)
    if _is_zarr(archive, "") or (len(tops) == 1 and _is_zarr(archive, tops[0])):
        return [InputFile(file.fs, file.path, file.name, "zarr")]
    return _in_folder(archive, "", file.name.partition("::")[0], file.format)


def _is_zarr(fs: fsspec.AbstractFileSystem, path: str) -> bool:
    return any(fs.exists(f"{path.rstrip('/')}/{marker}") for marker in _ZARR_MARKERS)


def _is_hidden(relative: str) -> bool:
    """Whether it is a by-product of writing shards, such as `_SUCCESS` or `.part-0.crc`."""
    pieces = relative.split("/")
    return any(piece.startswith((".", "_", "~$")) and "=" not in piece for piece in pieces)


def _format_of(name: str) -> str | None:
    path = PurePosixPath(name.partition("::")[0].lower())
    return _FORMATS.get((path.with_suffix("") if infer_compression(path.name) else path).suffix)
