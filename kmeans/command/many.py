"""What `fit --by`, `fit --within`, `quantize`, and `predict` with their results share."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import kmeans
from kmeans.charts.axes import number, shortened
from kmeans.command import flags, labelling, rescue, startup, summary
from kmeans.command.labelling import Tally
from kmeans.command.messages import printable
from kmeans.command.writing import formats
from kmeans.command.writing.folder import OutputFolder
from kmeans.command.writing.tables import LabelWriter
from kmeans.engine.passes.visits import Visit
from kmeans.kernels.devices import Device
from kmeans.many.coding import Encoder
from kmeans.many.groups import fit_each, read_for
from kmeans.many.keys import cells_in
from kmeans.many.models import Models, portable_locate
from kmeans.many.quantizer import Quantizer
from kmeans.many.quantizing import quantize
from kmeans.many.routing import GroupLabeller, among
from kmeans.reading import Points
from kmeans.reading.points import result_table
from kmeans.report.many import groups_html, quantizer_html
from kmeans.storage.locations import Location
from kmeans.wording import counted

if TYPE_CHECKING:
    from distributed import Client

_OUTPUTS = ["model.npz", "report.html", "summary.json"]
_MOST_LINES = 20


def fit_groups(options: argparse.Namespace) -> int:
    """`kmeans fit --by` or `--within`."""
    if options.by and options.within:
        raise ValueError("--by and --within do not go together. Fit --by, and then --within that.")
    folder = _output_folder(options, _OUTPUTS)
    by = options.by or startup.result(startup.model_file(options.within, options))
    if isinstance(by, Quantizer):
        raise ValueError(f"{options.within} is a quantizer. Name a model for --within.")
    return _fit(options, folder, by, options.k, partial(fit_each, k=options.k, by=by))


def fit_codebooks(options: argparse.Namespace) -> int:
    """`kmeans quantize`."""
    folder = _output_folder(options, [*_OUTPUTS, "codebooks.npy"])
    within = startup.model(options.within, options) if options.within else None
    shape = flags.given(options, ["subspaces", "levels"])
    fit = partial(quantize, k=options.k, within=within, **shape)
    return _fit(options, folder, within, options.k * shape.get("levels", 1), fit)


def predict(options: argparse.Namespace, result: Models | Quantizer) -> int:
    """`kmeans predict`."""
    folder = _output_folder(options, [])
    with startup.started(options, folder) as workspace:
        by = result if isinstance(result, Models) else result._first
        points = _points(options, by, {})
        writer = formats.writer_for(options, points, folder)
        client = workspace.client_for(points, len(result._first.counts))
        tally = _write(options, client, result, points, writer, workspace.stage)
        if writer.name:
            startup.warn_of_another_model(options, folder)
        facts = {**_facts(result, points, tally), "outputs": folder.names}
        workspace.summarize(facts)
    verb = "Labelled" if isinstance(result, Models) else "Encoded"
    return _say(options, facts, _headline(verb, facts), summary.wrote(folder, folder.names))


def _fit(
    options: argparse.Namespace, folder: OutputFolder, by: Any, k: int, fit: Callable[..., Any]
) -> int:
    """Fit the points, of which each is compared with `k` centroids, and write all outputs."""
    began, keywords = time.perf_counter(), startup.fit_keywords(options)
    with rescue.keeping(folder.path) as finished, startup.started(options, folder) as workspace:
        points = _points(options, by, keywords)
        writer = formats.writer_for(options, points, folder)
        client, stage = workspace.client_for(points, k), workspace.stage
        if points.weights is not None:  # given their name, the fit would open the input again
            keywords["sample_weight"] = points.weights
        finished.append(result := fit(points, client=client, **keywords))
        result.save(stage / "model.npz")
        tally = _write(options, client, result, points, writer, stage)
        facts = _facts(result, points, tally)
        if isinstance(result, Models):
            page, table = groups_html(result), _table_of_groups(result)
            facts |= {"inertia": result.inertia, "groups": _records(result)}
        else:
            page, table = quantizer_html(result), _table_of_levels(result)
            facts |= {"errors": result.errors.tolist()}
            with (stage / "codebooks.npy").writing() as file:
                np.save(file, result.codebooks)
        (stage / "report.html").write_text(page)
        facts |= {"outputs": folder.names, "seconds": time.perf_counter() - began}
        workspace.summarize(facts)
    verb = "Clustered" if isinstance(result, Models) else "Quantized"
    return _say(options, facts, _headline(verb, facts), table, summary.wrote(folder, folder.names))


def _output_folder(options: argparse.Namespace, names: list[str]) -> OutputFolder:
    if options.nearest > 1 or options.partition_by_cluster:
        flag = "--nearest" if options.nearest > 1 else "--partition-by-cluster"
        raise ValueError(f"{flag} is for a single model. Leave it out.")
    options.labels = options.labels or "parquet"
    if options.labels not in ("parquet", "csv", "none"):
        raise ValueError(f"--labels {options.labels} is for a single model. Choose parquet or csv.")
    supersedes = "labels*" if names or options.labels != "none" else None
    return startup.output_folder(options, [*formats.asked_for(options), *names], supersedes)


def _points(options: argparse.Namespace, by: Any, keywords: dict[str, Any]) -> Points:
    return read_for(options.inputs, by, keywords, **flags.given(options, flags.READING))


def _write(
    options: argparse.Namespace,
    client: Client | None,
    result: Models | Quantizer,
    points: Points,
    writer: type[LabelWriter],
    stage: Location,
) -> Tally:
    device: Device = options.device or "auto"
    here = {"locate": portable_locate(points, client)}
    if isinstance(result, Models):
        labeller = replace(result._labeller(points, device, client), scheduler=None, **here)
        tabulate = partial(_labelled, labeller)
    else:
        encoder = replace(result._encoder(points, device, client), scheduler=None, **here)
        tabulate = partial(_encoded, encoder, result._code_dtype)
    k = len(result._first.counts)
    with (
        labelling.listening_to(options, client, points) as listener,
        labelling.streaming(points, client, device, k, listener) as runner,
    ):
        return labelling.write(runner, points, writer, stage, tabulate, listener)


def _labelled(
    labeller: GroupLabeller, visit: Visit, kept: pd.DataFrame | None
) -> tuple[pd.DataFrame, Tally]:
    first, n = visit.first_given, len(visit.given)
    roots = np.zeros(n, np.int32)
    if labeller.index and kept is not None:
        roots = labeller.index.numbers(cells_in(kept[list(labeller.columns)]))
    locate = partial(among, labeller.locate, range(first, first + n))
    (*parents, labels), distances, _ = labeller.router.route(visit.given, roots, locate)
    shown = distances[:, None].astype(labeller.distance_dtype(visit.given))
    table = result_table(kept, first, labels[:, None], shown, labeller.named(parents))
    is_cosine = labeller.router.labellers[0].preparation.metric == "cosine"
    return table, _tally(visit, distances if is_cosine else distances**2)


def _encoded(
    encoder: Encoder, dtype: np.dtype, visit: Visit, kept: pd.DataFrame | None
) -> tuple[pd.DataFrame, Tally]:
    first, n = visit.first_given, len(visit.given)
    encoder = replace(encoder, locate=partial(among, encoder.locate, range(first, first + n)))
    *columns, errors = encoder.codes_and_errors(visit.given).T
    codes: list[Any] = [np.nan_to_num(column).astype(dtype) for column in columns]
    if encoder.preparation.missing == "skip":
        codes = [pd.arrays.IntegerArray(column, np.isnan(errors)) for column in codes]
    named = {f"code_{place}": column for place, column in enumerate(codes)}
    distances = np.sqrt(errors)[:, None].astype(encoder.distance_dtype(visit.given))
    table = result_table(kept, first, np.zeros((n, 1)), distances, named)
    return table.drop(columns="cluster"), _tally(visit, errors)


def _tally(visit: Visit, errors: np.ndarray) -> Tally:
    n_done = np.count_nonzero(~np.isnan(errors))
    return Tally(
        np.array([n_done]), float(np.nansum(errors)), frozenset([visit.kernels.name]), None
    )


def _facts(result: Models | Quantizer, points: Points, tally: Tally) -> dict[str, Any]:
    n, n_done, first = len(points.chunked), int(tally.counts[0]), result._first
    if isinstance(result, Models):
        k = max(len(model.counts) for model in result.values())
        own = {"by": result.by, "n_groups": len(result), "k": k, "inertia": tally.inertia}
    else:
        levels, subspaces, k, _ = result.codebooks.shape
        error = tally.inertia / n_done if n_done else None
        own = {"k": k, "subspaces": subspaces, "levels": levels, "error": error}
    return {
        "n_rows": n,
        "n_skipped": n - n_done,
        "n_features": first.centroids.shape[1],
        "columns": first.columns,
        **own,
        "metric": first.metric,
        "standardize": first.standardize,
        "random_state": first.random_state,
        "devices": sorted(tally.devices),
        "version": kmeans.__version__,
    }


def _records(models: Models) -> list[dict[str, Any]]:
    """Each group's figures, in JSON's types."""
    return [
        {
            "key": [it if isinstance(it, str | int | None) else _in_json(it) for it in key],
            "counts": model.counts.tolist(),
            "inertia": model.inertia,
            "n_iter": model.n_iter,
            "converged": model.converged,
        }
        for key, model in zip(models._keys, models.values(), strict=True)
    ]


def _in_json(value: Any) -> float | str:
    return value if isinstance(value, float) and np.isfinite(value) else str(value)


def _headline(verb: str, facts: dict[str, Any]) -> str:
    if "n_groups" in facts:
        groups = counted(facts["n_groups"], "group")
        figures = f"{groups}, k={facts['k']}, inertia {facts['inertia']:.6g}"
    else:
        shape = counted(facts["subspaces"], "subspace"), counted(facts["levels"], "level")
        figures = (
            f"k={facts['k']}, {', '.join(shape)}, mean squared error {facts['error'] or 0:.6g}"
        )
    return f"{summary.headline(verb, facts)}: {figures}."


def _table_of_groups(models: Models) -> str:
    lines = [
        [
            *(printable(shortened(" ".join(str(it).split()), 24)) for it in key),
            f"{model.counts.sum():,}",
            str(len(model.counts)),
            number(model.inertia, 5),
        ]
        for key, model in zip(models._keys[:_MOST_LINES], models.values(), strict=False)
    ]
    table = summary.table([*models.by, "rows", "k", "inertia"], lines)
    if (more := len(models) - len(lines)) > 0:
        table += f"and {more:,} more\n"
    if stopped := sum(not model.converged for model in models.values()):
        table += f"\n{counted(stopped, 'group')} had not converged: raise --max-iter to go on.\n"
    return table


def _table_of_levels(quantizer: Quantizer) -> str:
    lines = [[str(level), number(error, 5)] for level, error in enumerate(quantizer.errors, 1)]
    return summary.table(["level", "error"], lines)


def _say(options: argparse.Namespace, facts: dict[str, Any], *lines: str) -> int:
    print(json.dumps(facts) if options.json else "\n".join(lines))
    return 0
