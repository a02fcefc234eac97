"""List the rows that nearly repeat an earlier one, each with the row that it repeats."""

from __future__ import annotations

import argparse
import json
import math
import time
from typing import TYPE_CHECKING, Any

import kmeans
from kmeans.command import connection, flags, messages, startup

if TYPE_CHECKING:
    from kmeans.deduplicating import Duplicates

_EXAMPLES = """\
  kmeans duplicates 'shards/*.parquet' --metric cosine --max-distance 0.05 --keep id,title
  kmeans duplicates readings.csv --max-distance 0 --labels csv
"""
_SETTINGS = ["probes", "metric", "standardize", "missing", "random_state", "persist"]
_PART_ROWS = 2**20
_PASSES = 20  # the whole call takes about as long as so many searches of √n centroids


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans duplicates INPUT... --max-distance X [flags]"
    flags.add_inputs(parser, _EXAMPLES)
    parser.add_argument("--max-distance", required=True, **flags.KEYWORDS["max_distance"])
    flags.add_keywords(parser, "searching", ["model", *_SETTINGS, *flags.RUNNING])
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=False, table=True)
    connection.add_arguments(parser)
    parser.set_defaults(sample_weight=None)


def run(options: argparse.Namespace) -> int:
    from kmeans.command import summary
    from kmeans.command.writing import chosen_rows
    from kmeans.engine.schedulers.threads import Threads
    from kmeans.report.duplicates import duplicates_html

    began = time.perf_counter()
    name = chosen_rows.entry("duplicates", options)
    model = startup.model(options.model, options) if options.model else None
    folder = startup.output_folder(options, [name, "report.html", "summary.json"], "duplicates*")
    keywords = {"progress": True, **flags.given(options, [*_SETTINGS, *flags.RUNNING])}
    with startup.started(options, folder) as workspace:
        points = startup.points_for(model, options) if model else startup.points(options)
        client = workspace.client_for(points, _PASSES * math.isqrt(len(points.data)))
        found = kmeans.duplicates(
            points, options.max_distance, model=model, client=client, **keywords
        )
        starts = range(0, max(len(found.table), 1), _PART_ROWS)
        parts = [found.table[start : start + _PART_ROWS] for start in starts]
        chosen_rows.write(name, parts, workspace.stage, Threads())
        (workspace.stage / "report.html").write_text(duplicates_html(found, points.locate))
        result = {
            **_summary(found),
            "outputs": folder.names,
            "seconds": time.perf_counter() - began,
        }
        workspace.summarize(result)

    if options.json:
        print(json.dumps(result))
        return 0
    print(f"{summary.headline('Searched', result)}.")
    print(found._finding, messages.in_shell_terms(found._completeness), sep="\n")
    print(summary.wrote(folder, folder.names))
    return 0


def _summary(found: Duplicates) -> dict[str, Any]:
    model = found.model
    return {
        "n_rows": found.n_rows,
        "n_skipped": found.n_skipped,
        "n_features": model.centroids.shape[1],
        "columns": model.columns,
        "n_duplicates": len(found.table),
        "max_distance": found.max_distance,
        "metric": model.metric,
        "standardize": model.standardize,
        "k": len(model.centroids),
        "probes": found.probes,
        "recall": found.recall,
        "least_recall": found.least_recall,
        "n_checked": found.n_checked,
        "by_probes": found.by_probes.reset_index().to_dict("records"),
        "devices": found.devices,
        "version": kmeans.__version__,
    }
