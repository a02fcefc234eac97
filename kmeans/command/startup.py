"""From the flags to what the subcommands work with: a folder, a client, points."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import json
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import kmeans
from kmeans.command import connection, flags, messages
from kmeans.command.writing.folder import SUMMARY, OutputFolder
from kmeans.storage.locations import Location, is_remote
from kmeans.wording import warn, without_credentials

if TYPE_CHECKING:
    from distributed import Client

    from kmeans.reading import Points

# A job below both ends within seconds, before anyone could look at a dashboard.
_LONG_WORK = 2**38  # multiply-adds of unpruned passes
_LONG_BYTES = 2**28
_PASSES_OF_A_FIT = 30
_MODEL = "model.npz"


def import_libraries() -> None:
    """Import what every job needs, in a process that is the command's own.

    The collector would search the libraries' objects again and again, and at the exit, in vain.
    That takes longer than a small job.
    """
    gc.disable()
    try:
        import_module("kmeans.command.labelling")
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)


class CommandWorkspace:
    """Where a command works. What it writes to `stage` appears in the output folder at the end."""

    def __init__(self, options: argparse.Namespace, folder: OutputFolder, stack: ExitStack) -> None:
        self._options = options
        self._folder = folder
        self._stack = stack
        self.stage = stack.enter_context(folder.staged())
        self._client = self._connect() if connection.is_asked_for(options) else None

    def client_for(self, points: Points, k: int) -> Client | None:
        """The cluster for a job with `k` centroids. A short one needs none, and runs on threads."""
        if self._client is None and _is_long(self._options, points, k):
            self._client = self._connect()
        self._listen(self._client)
        return self._client

    def summarize(self, summary: Mapping[str, Any]) -> None:
        """Write the summary, if it is among the outputs. At a URL it always is."""
        if SUMMARY in self._folder.names:
            (self.stage / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")

    def _connect(self) -> Client:
        from kmeans.engine.schedulers.choice import scheduler_for

        client = self._stack.enter_context(connection.connect(self._options, in_process=True))
        scheduler_for(client)  # it checks the workers' version, before any is sent a task
        if client.dashboard_link:
            messages.say(f"Dashboard: {client.dashboard_link}")
        self._listen(client)
        return client

    def _listen(self, client: Client | None) -> None:
        """Show all that follows as one call, which ends while the `client` can still say how."""
        from kmeans.monitoring.listeners import listening

        shown = self._options.progress is not False
        self._stack.enter_context(listening(self._options.command, shown, client))


def _is_long(options: argparse.Namespace, points: Points, k: int) -> bool:
    from kmeans.engine.arrays import bytes_of_a_row, width_of
    from kmeans.kernels.interface import pass_work

    n, passes = len(points.data), 1
    if hasattr(options, "effort"):
        scales = flags.given(options, ["effort", "n_init"])
        passes = _PASSES_OF_A_FIT * max(1, scales.get("effort", 1)) * scales.get("n_init", 1)
    work = passes * pass_work(n, k, width_of(points.data))
    return work >= _LONG_WORK or n * bytes_of_a_row(points.data) >= _LONG_BYTES


@contextmanager
def started(options: argparse.Namespace, folder: OutputFolder) -> Iterator[CommandWorkspace]:
    """A workspace, whose outputs appear in `folder` if all goes well."""
    with ExitStack() as stack:
        stack.enter_context(messages.shown(f"kmeans {options.command}"))
        if threading.current_thread() is threading.main_thread():
            # A batch system's notice should leave as little behind as Ctrl-C does.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield CommandWorkspace(options, folder, stack)


def location(given: str, options: argparse.Namespace) -> Location:
    """A path or URL. `--storage-options` count for it, unless the inputs lie in another store."""
    stores = {path.partition("://")[0] for path in options.inputs if is_remote(path)}
    is_alike = not stores or given.partition("://")[0] in stores
    return Location.of(given, options.storage_options if is_alike else None)


def output_folder(
    options: argparse.Namespace, names: Sequence[str], supersedes: str | None
) -> OutputFolder:
    """The folder `--out`, in which no file that the command reads may be replaced."""
    from kmeans.reading import files

    def in_reach(paths: Sequence[Any]) -> list[str]:
        """Without the URLs if the folder is local, as opening those takes time."""
        return [str(path) for path in paths if path and not (out.is_local and is_remote(path))]

    if not options.out:
        raise ValueError("--out is empty. Name a folder or a URL.")
    out = location(options.out, options)
    others = [getattr(options, name, None) for name in ("checkpoint", "scheduler_file", "fixed")]
    used = [Location.of(path) for path in in_reach(others)]
    models = (getattr(options, name, None) for name in ("model", "within"))
    used += [model_file(path, options) for path in models if path]
    used += filter(
        None, (_start_file(options), _fixed_file(options), _file(options, "sample_weight"))
    )
    if paths := in_reach(options.inputs):
        inputs = files.find(paths, options.format, options.storage_options)
        used += [Location(file.fs, file.path, file.name) for file in inputs]
    return OutputFolder(out, names, supersedes, options.overwrite, used)


def points(options: argparse.Namespace) -> Points:
    from kmeans.reading import read, read_weighted

    keywords = flags.given(options, flags.READING)
    column = None if _file(options, "sample_weight") else options.sample_weight
    for file in _start_file(options), _fixed_file(options):
        if file is None or file.name.endswith(".npy"):
            continue
        found = _loaded(file)._inherited.read(options.inputs, sample_weight=column, **keywords)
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
    return _one_model(given_result(options), options.model)


def given_result(options: argparse.Namespace) -> Any:
    """The command's first argument. Sparse input too may be an `.npz` file."""
    last = options.inputs[-1]
    if last.endswith(".npz") and not (
        options.model.endswith(".npz") or (location(options.model, options) / _MODEL).is_file()
    ):
        raise ValueError(f"The model comes first: kmeans {options.command} {last} INPUT.")
    return result(model_file(options.model, options))


def warn_of_another_model(options: argparse.Namespace, folder: OutputFolder) -> None:
    """For labels that are written beside a model which they are not from."""
    other, used = folder.path / _MODEL, model_file(options.model, options)
    if other.is_file() and other.read() != used.read():
        warn(f"{other} stays, but it is another model: these labels are from {used}.")


def fit_keywords(options: argparse.Namespace) -> dict[str, Any]:
    keywords = {"progress": True, **flags.given(options, [*flags.FITTING, *flags.RUNNING])}
    for keyword, file in ("init", _start_file(options)), ("fixed", _fixed_file(options)):
        if file:
            keywords[keyword] = _array(file) if file.name.endswith(".npy") else _loaded(file)
    if file := _file(options, "sample_weight"):
        keywords["sample_weight"] = _array(file)
    return keywords


def model_file(path: str, options: argparse.Namespace) -> Location:
    """The file `path`, or the model in the output folder `path`."""
    file = location(path, options)
    return file / _MODEL if file.is_folder() else file


def model(path: str, options: argparse.Namespace) -> kmeans.Model:
    return _loaded(model_file(path, options))


def _loaded(file: Location) -> kmeans.Model:
    return _one_model(result(file), file)


def _one_model(found: Any, name: object) -> kmeans.Model:
    if not isinstance(found, kmeans.Model):
        raise ValueError(f"{name} holds {type(found).__name__}, where a single model is needed.")
    return found


def result(file: Location) -> Any:
    """Whichever kind of result is saved in `file`."""
    try:
        return kmeans.load(file)
    except OSError as error:
        raise ValueError(
            f"The model {file} cannot be opened ({error.strerror}). "
            "Name the model.npz that kmeans fit wrote."
        ) from error


def _start_file(options: argparse.Namespace) -> Location | None:
    """The file that `--init` names: centroids in a .npy file, or a model, maybe by its folder."""
    from kmeans.preprocessing.checks import INIT_METHODS

    if (name := getattr(options, "init", None) or "auto") in INIT_METHODS:
        return None
    is_file = is_remote(name) or location(name, options).exists()
    return model_file(name, options) if is_file else _file(options, "init")


def _fixed_file(options: argparse.Namespace) -> Location | None:
    """The same for `--fixed`, unless that names a table."""
    if not (name := getattr(options, "fixed", None)):
        return None
    saved = location(name, options) / _MODEL
    return _file(options, "fixed") or (saved if saved.is_file() else None)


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


def _file(options: argparse.Namespace, keyword: str) -> Location | None:
    """What a flag names, if that is a NumPy file."""
    value = getattr(options, keyword, None) or ""
    is_file = without_credentials(value).endswith((".npy", ".npz"))
    return location(value, options) if is_file else None


def _array(file: Location) -> Any:
    from numpy.lib.format import open_memmap, read_array

    from kmeans.reading.failures import readable

    if not file.is_file():
        raise ValueError(f"{file} does not exist, or cannot be reached. Name a .npy file.")
    with readable(str(file)):
        return open_memmap(file.path, "r") if file.is_local else read_array(io.BytesIO(file.read()))
