"""From the flags to what the subcommands work with: a folder, a client, points."""

from __future__ import annotations

import argparse
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kmeans
from kmeans.command import connection, flags, messages
from kmeans.command.writing.folder import OutputFolder

if TYPE_CHECKING:
    from distributed import Client

    from kmeans.reading import Points


def output_folder(
    options: argparse.Namespace, names: Sequence[str], supersedes: str | None
) -> OutputFolder:
    """The folder `--out`, in which no file that the command reads may be replaced."""
    from fsspec.core import split_protocol

    from kmeans.reading import files

    def local(paths: Sequence[Any]) -> list[str]:
        parts = (split_protocol(str(path)) for path in paths if path)
        return [path for protocol, path in parts if protocol in (None, "file", "local")]

    others = [getattr(options, name, None) for name in ("checkpoint", "scheduler_file")]
    others += [model_file(options.model)] if hasattr(options, "model") else []
    others += [name for name in (_start_file(options), _file(options, "sample_weight")) if name]
    inputs = files.find(paths, options.format, None) if (paths := local(options.inputs)) else []
    used = [Path(path).expanduser() for path in (*local(others), *(file.path for file in inputs))]
    return OutputFolder(flags.out(options), names, supersedes, options.overwrite, used)


@contextmanager
def started(options: argparse.Namespace, folder: OutputFolder) -> Iterator[tuple[Client, Path]]:
    """A client, and where to write the outputs, which appear in `folder` if all goes well."""
    from kmeans.engine.schedulers.choice import scheduler_for

    with ExitStack() as stack:
        stack.enter_context(messages.shown(f"kmeans {options.command}"))
        if threading.current_thread() is threading.main_thread():
            # A batch system's notice should leave as little behind as Ctrl-C does.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        stage = stack.enter_context(folder.staged())
        client = stack.enter_context(connection.connect(options, in_process=True))
        scheduler_for(client)  # it checks the workers' version, before any is sent a task
        if client.dashboard_link:
            messages.say(f"Dashboard: {client.dashboard_link}")
        yield client, stage


def points(options: argparse.Namespace) -> Points:
    from kmeans.reading import read, read_weighted

    keywords = flags.given(options, flags.READING)
    column = None if _file(options, "sample_weight") else options.sample_weight
    if (file := _start_file(options)) and not file.endswith(".npy"):
        found = model(file)._inherited.read(options.inputs, sample_weight=column, **keywords)
        return _in_its_own_order(found, options)
    if column is None:
        return read(options.inputs, **keywords)
    return read_weighted(options.inputs, column, **keywords)


def points_for(model: kmeans.Model, options: argparse.Namespace) -> Points:
    """The inputs as `model` reads them, with the column of weights if one is named."""
    from kmeans.reading import read_as

    column = None if _file(options, "sample_weight") else getattr(options, "sample_weight", None)
    keywords = flags.given(options, flags.READING)
    return read_as(options.inputs, model._schema, sample_weight=column, **keywords)


def given_model(options: argparse.Namespace) -> kmeans.Model:
    """The command's first argument. Sparse input too may be an `.npz` file."""
    last = options.inputs[-1]
    if last.endswith(".npz") and not (
        options.model.endswith(".npz") or _holds_a_model(options.model)
    ):
        raise ValueError(f"The model comes first: kmeans {options.command} {last} INPUT.")
    return model(options.model)


def _holds_a_model(path: str) -> bool:
    return (Path(path).expanduser() / "model.npz").is_file()


def fit_keywords(options: argparse.Namespace) -> dict[str, Any]:
    keywords = {"progress": True, **flags.given(options, [*flags.FITTING, *flags.RUNNING])}
    if file := _start_file(options):
        keywords["init"] = _array(file) if file.endswith(".npy") else model(file)
    if file := _file(options, "sample_weight"):
        keywords["sample_weight"] = _array(file)
    return keywords


def model_file(path: str) -> Path:
    """The file `path`, or the model in the output folder `path`."""
    file = Path(path).expanduser()
    return file / "model.npz" if file.is_dir() else file


def model(path: str) -> kmeans.Model:
    try:
        return kmeans.load(model_file(path))
    except OSError as error:
        raise ValueError(
            f"The model {error.filename} cannot be opened ({error.strerror}). "
            "Name the model.npz that kmeans fit wrote."
        ) from error


def _start_file(options: argparse.Namespace) -> str | None:
    """The file that `--init` names: centroids in a .npy file, or a model, maybe by its folder."""
    from kmeans.preprocessing.checks import INIT_METHODS

    if (name := getattr(options, "init", None)) in (None, "", *INIT_METHODS):
        return None
    is_there = Path(str(name)).expanduser().exists()
    return str(model_file(str(name))) if is_there else _file(options, "init")


def _in_its_own_order(points: Points, options: argparse.Namespace) -> Points:
    """A table whose features are the model's anyway keeps its order of them, in the outputs too."""
    from kmeans.reading import read_as
    from kmeans.reading.tables.kinds import Kind
    from kmeans.reading.tables.selection import Table

    if not isinstance(table := points.source, Table) or options.columns:
        return points
    others = {
        *table.aside,
        *(options.exclude or ()),
        *(options.keep or ()),
        options.sample_weight,
    }
    own = [name for name in table.names if name not in others]
    own = [name for name in own if table.meaning_of(name) in (Kind.NUMBERS, Kind.FLAGS)]
    if set(own) != set(points.columns or [None]):
        return points
    return read_as(points, replace(points.schema, columns=tuple(own)))


def _file(options: argparse.Namespace, keyword: str) -> str | None:
    """The value of a flag, if that names a NumPy file."""
    value = getattr(options, keyword, None)
    return value if value and value.endswith((".npy", ".npz")) else None


def _array(path: str) -> Any:
    from numpy.lib.format import open_memmap

    from kmeans.reading.failures import readable

    if not (file := Path(path).expanduser()).is_file():
        raise ValueError(f"{path} does not exist. Name a .npy file on this machine.")
    with readable(path):
        return open_memmap(file, "r")
