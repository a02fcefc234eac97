"""Fit the codebooks of a product or residual quantizer, and write each row's codes."""

from __future__ import annotations

import argparse

from kmeans.command import connection, flags

_EXAMPLES = """\
  kmeans quantize vectors.npy --subspaces 48
  kmeans quantize items.parquet --levels 3 --keep item_id
  kmeans quantize shards --subspaces 16 --within lists/model.npz --out codes
"""
_NOT_FOR_CODEBOOKS = ("fixed", "min_cluster_size", "max_cluster_size", "equal_sizes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans quantize INPUT... [flags]"
    flags.add_inputs(parser, _EXAMPLES)
    parser.add_argument("-k", type=int, default=256, help="codes in a codebook (default: 256)")
    flags.add_keywords(parser, "codebooks", [*flags.QUANTIZING, "within"])
    fitting = [keyword for keyword in flags.FITTING if keyword not in _NOT_FOR_CODEBOOKS]
    flags.add_keywords(parser, "clustering", [*fitting, *flags.RUNNING])
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=False)
    parser.add_argument(
        "--labels", choices=("parquet", "csv", "none"), help="the codes' format (default: parquet)"
    )
    connection.add_arguments(parser)
    parser.set_defaults(nearest=1, partition_by_cluster=False, sort_by_distance=False)


def run(options: argparse.Namespace) -> int:
    from kmeans.command import many

    return many.fit_codebooks(options)
