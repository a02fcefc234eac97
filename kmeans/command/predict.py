"""Label the rows of files with a saved model. Columns are matched by name."""

from __future__ import annotations

import argparse
import filecmp
import json

from kmeans.command import connection, flags, startup
from kmeans.wording import warn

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
    with startup.started(options, folder) as (client, stage):
        points = read_as(options.inputs, model._schema, **flags.given(options, flags.READING))
        writer = formats.writer_for(options, points, folder)
        tally = labelling.label(options, client, model, points, writer, stage)
        other, used = folder.path / "model.npz", startup.model_file(options.model)
        if writer.name and other.is_file() and not filecmp.cmp(other, used, shallow=False):
            warn(f"{other} stays, but it is another model: these labels are from {used}.")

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
