"""Label the rows of files with a saved model. Columns are matched by name."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import kmeans
from kmeans.command import connection, flags, startup

_EXAMPLES = """\
  kmeans predict kmeans-out/model.npz new.csv --keep customer_id --labels csv --out new-labels
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans predict MODEL INPUT... [flags]"
    parser.add_argument("model", metavar="MODEL", help="a model.npz, or the folder that holds it")
    flags.add_inputs(parser, _EXAMPLES)
    flags.add_keywords(parser, "labelling", flags.RUNNING)
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=True)
    connection.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from kmeans.command import labelling, summary
    from kmeans.command.writing import formats
    from kmeans.reading import read_as

    if not options.model.endswith(".npz") and options.inputs[-1].endswith(".npz"):
        raise ValueError(f"The model comes first: kmeans predict {options.inputs[-1]} INPUT.")
    model = startup.model(options.model)
    supersedes = None if options.labels == "none" else "labels*"
    folder = startup.output_folder(options, formats.asked_for(options), supersedes)
    if supersedes:
        _refuse_another_fit(folder.path, model)
    with startup.started(options, folder) as (client, stage):
        points = read_as(options.inputs, model._schema, **flags.given(options, flags.READING))
        writer = formats.writer_for(options, points, folder)
        tally = labelling.label(options, client, model, points, writer, stage)

    result = {
        **summary.of_model(model),
        "n_rows": len(points.array),
        "n_skipped": len(points.array) - int(tally.counts.sum()),
        "inertia": tally.inertia,
        "counts": tally.counts.tolist(),
        "devices": sorted(tally.devices),
        "outputs": folder.names,
    }
    if options.json:
        print(json.dumps(result))
        return 0
    print(f"{summary.headline('Labelled', result)}: k={result['k']}, inertia {tally.inertia:.6g}.")
    print(summary.wrote(folder, folder.names))
    return 0


def _refuse_another_fit(out: Path, model: kmeans.Model) -> None:
    """Its model would pass for the one that gave the labels, and is too costly to delete."""
    import numpy as np

    if not all((out / name).is_file() for name in ("model.npz", "centroids.npy")):
        return
    if not np.array_equal(startup.model(str(out)).centroids, model.centroids):
        raise ValueError(
            f"{out} holds another fit's model.npz, which these labels would not agree with. "
            "Name another folder with --out."
        )
