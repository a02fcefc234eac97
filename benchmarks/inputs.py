"""What it costs to give the same points as another library's frame or tensor."""

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa

import kmeans
from benchmarks.measuring import in_turns, isolated, table
from benchmarks.scale import peak_memory
from benchmarks.workloads import Generated, start_for

POINTS = Generated(1_000_000, 64, 100)


def _columns(points):
    return {f"x{index}": column.copy() for index, column in enumerate(points.T)}


def _tensor(points):
    import torch

    return torch.from_numpy(points)


def _vectors(points):
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(points.ravel(), POINTS.d)})


KINDS = {
    "NumPy": np.asarray,
    "PyTorch": _tensor,
    "Polars": lambda points: pl.DataFrame(_columns(points)),
    "Arrow": lambda points: pa.table(_columns(points)),
    "Arrow, a column of vectors": _vectors,
    "pandas": lambda points: pd.DataFrame(_columns(points)),
}
FITS = {
    "k=100": lambda points: {"k": 100},
    "k=8": lambda points: {"k": 8},
    "k=100, 10 epochs from a start": lambda points: {
        "k": 100,
        "init": start_for(points, 100),
        "max_iter": 10,
    },
}


def _prepared(kind, fit):
    points = POINTS.load()
    keywords, given = FITS[fit](points), KINDS[kind](points)
    kmeans.fit(KINDS[kind](points[:20_000]), **keywords)
    return lambda: kmeans.fit(given, **keywords).inertia


def _added_memory(kind):
    """How far a fit raises the resident size, in sizes of the points."""
    call = _prepared(kind, "k=8")
    before = psutil.Process().memory_info().rss
    with peak_memory() as peak:
        call()
    return (peak[0] * 1e6 - before) / (POINTS.n * POINTS.d * np.dtype(POINTS.dtype).itemsize)


def inputs(options):
    """A fit of 1,000,000 × 64 from frames and tensors, beside the NumPy array's."""
    best = in_turns(_prepared, KINDS, FITS)

    def rows():
        for kind, runs in best.items():
            pairs = list(zip(runs, best["NumPy"], strict=True))
            assert all(run[1] == plain[1] for run, plain in pairs), f"{kind} has another inertia"
            times = (f"{run[0]:.2f} ({run[0] / plain[0]:.2f})" for run, plain in pairs)
            yield kind, *times, f"{isolated(_added_memory, kind):.2f}"

    header = ["", *FITS, "memory added, over the points' size"]
    table("Seconds (and over NumPy's) for 1,000,000 × 64 float32", header, rows())
