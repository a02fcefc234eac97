"""Update a saved model with new rows, and write the new model and those rows' labels."""

from __future__ import annotations

import argparse
import json
import math
from typing import TYPE_CHECKING, Any

from kmeans.command import connection, flags, startup

if TYPE_CHECKING:
    from kmeans.model import Model

_EXAMPLES = """\
  kmeans update monday/model.npz tuesday.parquet --keep id --out tuesday
  kmeans update monday tuesday.parquet --decay 0.9 --labels none --json --out tuesday
"""
_OUTPUTS = ["model.npz", "centroids.npy", "summary.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans update MODEL INPUT... [flags]"
    flags.add_model(parser)
    flags.add_inputs(parser, _EXAMPLES)
    flags.add_keywords(parser, "updating", [*flags.UPDATING, "sample_weight", *flags.RUNNING])
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=True)
    connection.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from kmeans.command import labelling, summary
    from kmeans.command.writing import formats
    from kmeans.preprocessing import checks

    old = startup.given_model(options)
    checks.rank_count("nearest", options.nearest, len(old.centroids))
    folder = startup.output_folder(options, [*formats.asked_for(options), *_OUTPUTS], "labels*")
    keywords = startup.fit_keywords(options) | flags.given(options, flags.UPDATING)
    with startup.started(options, folder) as workspace:
        points = startup.points_for(old, options)
        writer = formats.writer_for(options, points, folder)
        client, stage = workspace.client_for(points, len(old.centroids)), workspace.stage
        if points.weights is not None:  # given their name, it would open the input again
            keywords["sample_weight"] = points.weights
        model = old.update(points, client=client, **keywords)
        model.save(stage / "model.npz")
        with (stage / "centroids.npy").writing() as file:
            np.save(file, model.centroids)
        labelling.label(options, client, model, points, writer, stage)
        result = {**summary.of_model(model), **_changes(old, model), "outputs": folder.names}
        workspace.summarize(result)

    if options.json:
        print(json.dumps(result))
        return 0
    if result["n_rows"] == model.n_skipped:
        print("Every row was skipped, so the centroids are where they were.")
    else:
        print(
            f"{summary.headline('Took in', result)}: k={result['k']}, inertia {model.inertia:.6g}."
        )
        _print_changes(result, model.drift)
    print(summary.wrote(folder, folder.names))
    return 0


def _print_changes(result: dict[str, Any], drift: float) -> None:
    print(
        f"The centroids moved by {result['mean_shift']:.3g} on average, and by at most "
        f"{result['largest_shift']:.3g} (cluster {result['most_shifted']})."
    )
    mean = f"The new rows' mean distance was {result['mean_distance']:.3g}"
    if (fitted := result["fitted_mean_distance"]) is None:
        print(f"{mean}. The model has no fit to compare that with.")
    else:
        print(f"{mean}, against the fit's {fitted:.3g}: {drift:.2f} times as far.")


def _changes(old: Model, new: Model) -> dict[str, Any]:
    """The summary's figures of the update. JSON has neither NaN nor infinity."""
    from kmeans.kernels.cpu.distance import paired_distances

    squares = paired_distances(new._prepared_centroids, old._prepared_centroids)
    shifts = squares / 2 if new.metric == "cosine" else squares**0.5
    errors = new._recent_error, new._fitted_error
    recent, fitted = (error if new.metric == "cosine" else math.sqrt(error) for error in errors)
    figures = {"mean_distance": recent, "fitted_mean_distance": fitted, "drift": new.drift}
    return {
        "n_rows": int(new.counts.sum() - old.counts.sum()) + new.n_skipped,
        "mean_shift": float(shifts.mean()),
        "largest_shift": float(shifts.max()),
        "most_shifted": int(shifts.argmax()),
        **{name: value if math.isfinite(value) else None for name, value in figures.items()},
    }
