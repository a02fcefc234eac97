"""The flags that the subcommands share. Most stand for a keyword of the Python API.

A flag that is not given is not passed on, so the defaults are the API's own.
"""

from __future__ import annotations

import argparse
import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}


def _names(text: str) -> list[str]:
    """The names in a list with commas. As in a CSV file, quotes protect a comma in a name."""
    return next(csv.reader([text], skipinitialspace=True)) or [""]


def _lines(path: str) -> list[str]:
    try:
        return Path(path).expanduser().read_text("utf-8-sig").removesuffix("\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise argparse.ArgumentTypeError(f"{path} cannot be read as UTF-8 text: {error}") from None


def number(text: str) -> int | float:
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def tolerance(text: str) -> float | str:
    return text if text == "auto" else float(text)


def seed(text: str) -> int | str:
    return "none" if text.lower() == "none" else int(text)


def _json_object(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        # It may hold a secret, which argparse's own message would repeat.
        raise argparse.ArgumentTypeError("""give a JSON object, as in '{"anon": true}'""") from None


def _flag(help: str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": help, **({"metavar": metavar} if metavar else {}), **more}


def _list(help: str) -> dict[str, Any]:
    return _flag(help, "A,B", type=_names, action="extend")


READING = {
    "columns": _list("the features (default: a lone column of lists, else the quantities)"),
    "exclude": _list("columns that are not features"),
    "keep": _list("columns to carry to the labels, or 'all' (default: the ids)"),
    "categorical": _list("columns to add as categories, or 'all' that have few levels"),
    "feature_names": _flag(
        "a text file with a line for each nameless feature", "FILE", type=_lines
    ),
    "variable": _flag("the array or the sheet, in a file that has several", "NAME"),
    "feature_dim": _flag(
        "the dimension of a raster that holds the features, or 'variable' if each array is one",
        "DIM",
    ),
    "nodata": _flag(
        "a pixel whose features all equal it is missing (default: any cell that the file marks)",
        "NUMBER",
        type=number,
    ),
    "format": _flag("such as csv, parquet, npy, words or geotiff (default: by the suffix)", "NAME"),
    "delimiter": _flag(r"between the cells of a text file; '\t' for tabs, ' ' for spaces", "CHAR"),
    "decimal": _flag("the decimal mark, '.' or ','", "CHAR"),
    "header": _flag("whether the table's first line holds the names", **_SWITCH),
    "skip_rows": _flag("lines above the table", "N", type=int),
    "na_values": _list("cells that are missing, besides empty ones and the likes of NA"),
    "encoding": _flag("of a text file (default: UTF-8)", "NAME"),
    "storage_options": _flag("for fsspec, to read or write a URL", "JSON", type=_json_object),
}

FITTING = {
    "metric": _flag(
        "cosine suits embeddings (default: euclidean)", choices=("euclidean", "cosine")
    ),
    "standardize": _flag("scale the columns to unit variance", **_SWITCH),
    "missing": _flag(
        "stop at a missing value (the default), skip its row, or fill in the column's mean",
        choices=("error", "skip", "mean"),
    ),
    "sample_weight": _flag("a column of weights, or a .npy file of them", "COLUMN"),
    "init": _flag(
        "auto (the default), 'k-means||', k-means++, random, or the centroids in a .npy file or a "
        "model.npz",
        "START",
    ),
    "n_init": _flag("whole restarts, of which the best wins (default: 1)", "N", type=int),
    "effort": _flag(
        "from 0 for the quickest answer, to 10 or so for the lowest error (default: 1)",
        "NUMBER",
        type=float,
    ),
    "max_iter": _flag("the most epochs (default: 300)", "N", type=int),
    "tol": _flag(
        "stop when the squared shift is this share of the variance (default: auto, which is 1e-4 "
        "and also stops a large fit once epochs no longer pay)",
        "NUMBER",
        type=tolerance,
    ),
    "max_samples": _flag("fit on this many rows, or a share such as 0.1", "N", type=number),
    "min_cluster_size": _flag("the fewest rows that a cluster may have", "N", type=int),
    "max_cluster_size": _flag("the most rows that a cluster may have", "N", type=int),
    "equal_sizes": _flag("make the clusters' sizes differ by at most one", **_SWITCH),
    "fixed": _flag(
        "the first centroids, which never move: a table with the input's columns, a .npy file or a "
        "model.npz",
        "FILE",
    ),
    "random_state": _flag("the seed, or 'none' to draw one (default: 0)", "SEED", type=seed),
    "checkpoint": _flag("a folder or URL that receives every epoch", "DIR"),
    "resume": _flag("go on from the checkpoint (the default), or start over", **_SWITCH),
    "persist": _flag("hold all blocks in memory, or none (default: as many as fit)", **_SWITCH),
}

GROUPING = {
    "by": _list("fit a model for each value of these columns"),
    "within": _flag("a model.npz, within whose clusters to fit", "MODEL"),
}

QUANTIZING = {
    "subspaces": _flag("runs of features with codebooks of their own (default: 1)", "N", type=int),
    "levels": _flag("each fits what the earlier ones leave (default: 1)", "N", type=int),
}

UPDATING = {
    "decay": _flag("the share of their weight that old rows keep (default: 1)", "SHARE", type=float)
}

SEARCHING = {
    "max_distance": _flag(
        "up to which a row repeats another; under cosine, 1 - cos", "X", type=float
    ),
    "model": _flag("search its clusters, in its metric (default: fit about √n clusters)"),
    "probes": _flag("the nearest clusters that each row goes to (default: 2)", "N", type=int),
}

SAMPLING = {
    "size": _flag("the rows in all, or a share such as 0.1", "N", type=number),
    "per_cluster": _flag("or the rows from each cluster", "N", type=int),
    "pick": _flag("which rows (default: random)", choices=("random", "nearest", "farthest")),
    "without": _flag("the output of kmeans duplicates, or a table with a column 'row'", "PATH"),
}

RUNNING = {
    "device": _flag("auto uses a GPU wherever there is one", choices=("auto", "cpu", "gpu")),
    "progress": _flag("a bar on a terminal and lines elsewhere (the default)", **_SWITCH),
}

_NEAREST = "also give the next nearest clusters, as cluster_2, distance_2 and so on"
LABELLING = {"nearest": _flag(_NEAREST, "N", type=int, default=1)}

KEYWORDS = READING | FITTING | GROUPING | QUANTIZING | UPDATING | SEARCHING | SAMPLING
KEYWORDS |= RUNNING | LABELLING


def spelled(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model.npz or its folder, by path or URL")


def add_inputs(parser: argparse.ArgumentParser, examples: str) -> None:
    parser.formatter_class, parser.allow_abbrev = argparse.RawDescriptionHelpFormatter, False
    parser.epilog = f"examples:\n{examples}\nExit status: 0 done, 2 bad input or usage, else 1."
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, folders, globs or URLs: tables (Parquet, CSV, Excel, Arrow, JSON Lines), "
        "vectors (.npy, .fvecs, .fbin, .vec), sparse rows (.npz, libsvm, .mtx, .h5ad), Zarr, HDF5, "
        "NetCDF, GeoTIFF, PNG or JPEG",
    )


def add_keywords(parser: argparse.ArgumentParser, title: str, keywords: Iterable[str]) -> None:
    group = parser.add_argument_group(title)
    for keyword in keywords:
        group.add_argument(spelled(keyword), **KEYWORDS[keyword])


def add_outputs(parser: argparse.ArgumentParser, *, labels: bool, table: bool = False) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", default="kmeans-out", metavar="DIR", help="a folder or URL (default: kmeans-out)"
    )
    group.add_argument("--overwrite", action="store_true", help="replace earlier outputs there")
    if table:
        group.add_argument(
            "--labels", choices=("parquet", "csv"), default="parquet", help="the table's format"
        )
    if labels:
        group.add_argument(
            "--labels",
            choices=("parquet", "csv", "zarr", "geotiff", "netcdf", "png", "none"),
            help="(default: geotiff, netcdf or png for input of that kind, zarr for another "
            "raster, else parquet)",
        )
        group.add_argument(
            "--partition-by-cluster",
            action="store_true",
            help="a Parquet folder for each cluster, as in labels/cluster=7/",
        )
        group.add_argument(
            "--sort-by-distance",
            action="store_true",
            help="with that, order each cluster's rows from the nearest to the farthest",
        )
        group.add_argument("--nearest", **KEYWORDS["nearest"])
    group.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    group.add_argument("--traceback", action="store_true", help="show where an error arose")


def given(options: argparse.Namespace, keywords: Iterable[str]) -> dict[str, Any]:
    """Those of `keywords` whose flags were given, as the API takes them."""
    values = {key: value for key in keywords if (value := getattr(options, key, None)) is not None}
    for keyword in ("keep", "categorical"):
        if values.get(keyword) == ["all"]:
            values[keyword] = "all"
    if values.get("random_state") == "none":
        values["random_state"] = None
    return values
