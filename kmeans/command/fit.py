"""Cluster the rows of files, and write the model, the labels and a report."""

from __future__ import annotations

import argparse
import json
import time
from contextlib import ExitStack

from kmeans.command import connection, flags, startup
from kmeans.wording import counted

_EXAMPLES = """\
  kmeans fit 'shards/*.parquet' -k 1000 --metric cosine --keep id
  kmeans fit customers.csv -k 5 --standardize --keep customer_id --labels csv
  kmeans fit customers.csv -k 5 --standardize --by country
  kmeans fit scene.tif -k 8 --missing skip
  kmeans fit ocean.nc -k 8 --variable sst --feature-dim time --missing skip
  kmeans fit photo.jpg -k 16
"""
_OUTPUTS = ["model.npz", "centroids.npy", "report.html", "summary.json"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans fit INPUT... -k K [flags]"
    flags.add_inputs(parser, _EXAMPLES)
    parser.add_argument("-k", type=int, required=True, help="the number of clusters")
    flags.add_keywords(parser, "clustering", [*flags.FITTING, *flags.GROUPING, *flags.RUNNING])
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=True)
    connection.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.by or options.within:
        from kmeans.command import many

        return many.fit_groups(options)

    import numpy as np

    from kmeans.command import labelling, rescue, summary
    from kmeans.command.writing import formats
    from kmeans.fitting import fit_and_keep
    from kmeans.preprocessing import checks
    from kmeans.report.cluster_summary import ClusterSummary
    from kmeans.report.pages import fit_html
    from kmeans.report.row_sample import RowSampler

    began = time.perf_counter()
    checks.rank_count("nearest", options.nearest, checks.whole_number("k", options.k, 1))
    folder = startup.output_folder(options, [*formats.asked_for(options), *_OUTPUTS], "labels*")
    keywords = startup.fit_keywords(options)
    with (
        rescue.keeping(folder.path) as finished,
        startup.started(options, folder) as workspace,
        ExitStack() as keeper,
    ):
        points = startup.points(options)
        writer = formats.writer_for(options, points, folder)
        client, stage = workspace.client_for(points, options.k), workspace.stage
        if points.weights is not None:  # given their name, the fit would open the input again
            keywords["sample_weight"] = points.weights
        model, runner = fit_and_keep(keeper, points, options.k, client=client, **keywords)
        finished.append(model)
        model.save(stage / "model.npz")
        with (stage / "centroids.npy").writing() as file:
            np.save(file, model.centroids)

        sampler = RowSampler.of(model, points)
        tally = labelling.label(options, client, model, points, writer, stage, runner, sampler)
        assert tally.sample is not None
        clusters = ClusterSummary(model, sampler, tally.sample)
        dominant = clusters.dominant_feature()
        page = fit_html(clusters, points, writer.has_distinct_colours)
        (stage / "report.html").write_text(page)
        result = {
            **summary.of_model(model),
            "dominant_feature": dominant and dominant._asdict(),
            "outputs": folder.names,
            "seconds": time.perf_counter() - began,
            **summary.of_work(model),
        }
        workspace.summarize(result)

    if options.json:
        print(json.dumps(result))
        return 0
    print(f"{summary.headline('Clustered', result)}: k={options.k}, inertia {model.inertia:.6g}.")
    if not model.converged:
        epochs = counted(model.n_iter, "epoch")
        print(f"It had not converged after {epochs}: raise --max-iter to go on.")
    if model.offsets is not None:
        print("The sizes need offsets, so label rows with model.npz, and not by centroids.npy.")
    if dominant:
        print(dominant)
    print(summary.centroids(model), summary.wrote(folder, folder.names), sep="\n")
    return 0
