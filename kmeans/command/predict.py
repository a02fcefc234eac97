"""Label the rows of files with a saved model, models or quantizer. Columns are matched by name."""

from __future__ import annotations

import argparse
import json

import kmeans
from kmeans.command import connection, flags, startup

_EXAMPLES = """\
  kmeans predict kmeans-out/model.npz new.csv --keep customer_id --labels csv --out new-labels
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans predict MODEL INPUT... [flags]"
    flags.add_model(parser)
    flags.add_inputs(parser, _EXAMPLES)
    flags.add_keywords(parser, "labelling", flags.RUNNING)
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=True)
    connection.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from kmeans.command import labelling, summary
    from kmeans.command.writing import formats

    model = startup.given_result(options)
    if not isinstance(model, kmeans.Model):
        from kmeans.command import many

        return many.predict(options, model)
    supersedes = None if options.labels == "none" else "labels*"
    folder = startup.output_folder(options, formats.asked_for(options), supersedes)
    with startup.started(options, folder) as workspace:
        points = startup.points_for(model, options)
        writer = formats.writer_for(options, points, folder)
        client = workspace.client_for(points, len(model.centroids))
        tally = labelling.label(options, client, model, points, writer, workspace.stage)
        if writer.name:
            startup.warn_of_another_model(options, folder)
        result = {
            **summary.of_model(model),
            "n_rows": len(points.chunked),
            "n_skipped": len(points.chunked) - int(tally.counts.sum()),
            "inertia": tally.inertia,
            "counts": tally.counts.tolist(),
            "devices": sorted(tally.devices),
            "outputs": folder.names,
        }
        workspace.summarize(result)

    if options.json:
        print(json.dumps(result))
        return 0
    print(f"{summary.headline('Labelled', result)}: k={result['k']}, inertia {tally.inertia:.6g}.")
    print(summary.wrote(folder, folder.names))
    return 0
