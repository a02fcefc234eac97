"""What it costs to give the same points as another library's frame or tensor."""

import math
import time

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa

import kmeans
from benchmarks.measuring import isolated, table
from benchmarks.scale import peak_memory
from benchmarks.workloads import Generated, start_for

POINTS = Generated(1_000_000, 64, 100)
TURNS = 3
CLOCKS = {"Seconds": time.perf_counter, "Processor seconds": time.process_time}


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
    "k=8, defaults": lambda points: {"k": 8},
    "k=100, 10 epochs": lambda points: {"k": 100, "init": start_for(points, 100), "max_iter": 10},
}


def best_seconds(fit):
    """Each kind's best time by each clock. They take turns, so that slow spells hit all."""
    points = POINTS.load()
    keywords, given = FITS[fit](points), {kind: make(points) for kind, make in KINDS.items()}
    kmeans.fit(points[:20_000], **keywords)
    best, inertias = {clock: dict.fromkeys(KINDS, math.inf) for clock in CLOCKS}, set()
    for kind in TURNS * list(KINDS):
        started = {clock: now() for clock, now in CLOCKS.items()}
        inertias.add(kmeans.fit(given[kind], **keywords).inertia)
        for clock, now in CLOCKS.items():
            best[clock][kind] = min(best[clock][kind], now() - started[clock])
    assert len(inertias) == 1, "the kinds differ in their results"
    return best


def added_memory(kind):
    """How far a fit raises the resident size, in sizes of the points."""
    points = POINTS.load()
    given = KINDS[kind](points)
    kmeans.fit(KINDS[kind](points[:20_000]), 8)
    before = psutil.Process().memory_info().rss
    with peak_memory() as peak:
        kmeans.fit(given, 8)
    return (peak[0] * 1e6 - before) / points.nbytes


def inputs(options):
    """A fit of 1,000,000 × 64 from frames and tensors, beside the NumPy array's."""
    runs = [isolated(best_seconds, fit) for fit in FITS]
    for clock in CLOCKS:
        fits = [best[clock] for best in runs]
        rows = (
            [kind, *(f"{best[kind]:.2f} ({best[kind] / best['NumPy']:.2f})" for best in fits)]
            for kind in KINDS
        )
        table(f"{clock}, and their ratio to NumPy's", ["", *FITS], rows)
    rows = ((kind, f"{isolated(added_memory, kind):.2f}") for kind in KINDS)
    table("Memory that a fit adds, over the points' size", ["", "k=8, defaults"], rows)
