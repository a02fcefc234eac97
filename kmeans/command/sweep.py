"""Fit a range of k, score each, and suggest one."""

from __future__ import annotations

import argparse
import json
import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import kmeans
from kmeans.command import connection, flags, startup

if TYPE_CHECKING:
    from distributed import Client

    from kmeans.reading import Points
    from kmeans.report.cluster_summary import DominantFeature
    from kmeans.storage.locations import Location

_EXAMPLES = """\
  kmeans sweep customers.csv -k 2:20 --standardize --exclude customer_id
  kmeans sweep vectors.npy -k 64,256,1024 --metric cosine
"""
_NOT_FOR_A_SWEEP = (
    *("init", "n_init", "max_samples", "checkpoint", "resume"),
    *("min_cluster_size", "max_cluster_size", "equal_sizes", "fixed"),
)
_OF_THE_BEST = ("k", "inertia", "n_iter", "converged", "counts")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans sweep INPUT... -k FIRST:LAST [flags]"
    flags.add_inputs(parser, _EXAMPLES)
    parser.add_argument(
        "-k",
        type=_ks,
        required=True,
        metavar="KS",
        help="a range with both ends, such as 2:20, or 10:100:10 with a step; or a list, 2,4,8",
    )
    fitting = [keyword for keyword in flags.FITTING if keyword not in _NOT_FOR_A_SWEEP]
    flags.add_keywords(parser, "clustering", [*fitting, *flags.RUNNING])
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=False)
    connection.add_arguments(parser)
    parser.set_defaults(nearest=1)  # for the pass that measures the variances


def run(options: argparse.Namespace) -> int:
    from kmeans.charts.axes import number
    from kmeans.command import rescue, summary
    from kmeans.report.pages import sweep_html

    names = [*(f"k={k}" for k in options.k), "report.html", "scores.csv"]
    folder = startup.output_folder(options, names, "k=*")
    keywords = startup.fit_keywords(options)
    with (
        rescue.keeping(folder.path) as finished,
        startup.started(options, folder) as workspace,
    ):
        points = startup.points(options)
        client, stage = workspace.client_for(points, sum(options.k)), workspace.stage
        sweep = kmeans.sweep(points, options.k, client=client, **keywords)
        finished.extend(sweep.models.values())
        for k, model in sweep.models.items():
            (stage / f"k={k}").make_folder()
            model.save(stage / f"k={k}" / "model.npz")
        scores = sweep.scores.reset_index()
        (stage / "scores.csv").write_text(scores.to_csv(index=False))
        dominant = _dominant_feature(options, client, sweep.models[options.k[0]], points, stage)
        page = sweep_html(sweep, points.summary, dominant)
        (stage / "report.html").write_text(page)
        finite = scores.astype(object).where(scores.abs() < float("inf"), None)
        result = {
            **summary.of_model(sweep.models[sweep.best_k or options.k[0]]),
            **({} if sweep.best_k else dict.fromkeys(_OF_THE_BEST)),
            "best_k": sweep.best_k,
            "rule": sweep.rule,
            "evidence": sweep.evidence,
            "scores": finite.to_dict("records"),
            "dominant_feature": dominant and dominant._asdict(),
            "outputs": folder.names,
        }
        workspace.summarize(result)

    if options.json:
        print(json.dumps(result))
        return 0
    print(f"{summary.headline('Clustered', result)}.")
    print(summary.table(scores.columns, scores.map(number).to_numpy().tolist()))
    if sweep.best_k:
        print(f"Suggested: k={sweep.best_k}, on {sweep.evidence} evidence.")
    print(textwrap.fill(sweep.rule, 80, break_on_hyphens=False), end="\n\n")
    if dominant:
        print(dominant)
    print(summary.wrote(folder, ["k=*/model.npz", *folder.names[len(options.k) :]]))
    return 0


def _dominant_feature(
    options: argparse.Namespace,
    client: Client | None,
    model: kmeans.Model,
    points: Points,
    stage: Location,
) -> DominantFeature | None:
    """As `kmeans fit` finds it, in a pass that writes no labels."""
    from kmeans.command import labelling
    from kmeans.command.writing.tables import LabelWriter
    from kmeans.engine.arrays import sparse_meta
    from kmeans.report.cluster_summary import ClusterSummary
    from kmeans.report.row_sample import RowSampler

    if model.standardize or model.metric == "cosine" or sparse_meta(points.data) is not None:
        return None
    sampler = RowSampler.of(model)
    tally = labelling.label(options, client, model, points, LabelWriter, stage, sampler=sampler)
    assert tally.sample is not None
    return ClusterSummary(model, sampler, tally.sample).dominant_feature()


def _ks(text: str) -> Sequence[int]:
    ks: set[int] = set()
    for part in text.split(","):
        if not (match := re.fullmatch(r"(\d+)(?::(\d+)(?::([1-9]\d*))?)?", part.strip())):
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form 2:20 or 2,4,8")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last:
            raise argparse.ArgumentTypeError(
                f"{part!r} must start at 1 or above, and end no lower than it starts"
            )
        if len(span := range(first, last + 1, int(match[3] or 1))) > 10_000:
            raise argparse.ArgumentTypeError(f"{part!r} is {len(span):,} fits: add a step, 2:N:100")
        ks.update(span)
    return sorted(ks)
