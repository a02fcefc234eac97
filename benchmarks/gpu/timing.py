"""Time one contender on every workload: ``python -m benchmarks.gpu.timing dask-kmeans``."""

from __future__ import annotations

import json
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cupy

from benchmarks import measuring
from benchmarks.gpu.contenders import CONTENDERS, Fit
from benchmarks.gpu.workloads import EPOCHS, WORKLOADS, Workload
from kmeans.kernels.devices import kernels_for

CHECKED_ROWS = 50_000
ROW = "{:38}{:>9}{:>8}{:>14}{:>20}{:>7}"
HEADER = ROW.format("workload", "seconds", "epochs", "wrong labels", "share of the card", "Dask")

_Result = TypeVar("_Result")


def timed(function: Callable[[], _Result]) -> tuple[float, _Result]:
    cupy.cuda.runtime.deviceSynchronize()
    started = time.perf_counter()
    result = function()
    cupy.cuda.runtime.deviceSynchronize()
    return time.perf_counter() - started, result


@dataclass(frozen=True)
class Card:
    flops: float  # of a float16 matrix product by cuBLAS
    bandwidth: float  # bytes read and written in a second by a copy

    @classmethod
    def measured(cls, size: int = 8192) -> Card:
        large, target = (cupy.zeros((4 * size, size), "f4") for _ in range(2))
        # `large.copy` is an elementwise kernel, which reaches about half of an H100's bandwidth.
        memcpy = partial(target.data.copy_from_device, large.data, large.nbytes)
        matrix = cupy.random.default_rng(0).standard_normal((size, size), "f4").astype("f2")
        product = min(timed(lambda: matrix @ matrix)[0] for _ in range(5))
        copy = min(timed(memcpy)[0] for _ in range(5))
        return cls(2 * size**3 / product, 2 * large.nbytes / copy)

    def share(self, points: Any, k: int, epochs: int, seconds: float) -> str:
        """Of whichever would limit a fit that scores every pair. Pruning can pass 100%."""
        matrix, memory = 2 * points.size * k / self.flops, points.nbytes / self.bandwidth
        limit = "matrix" if matrix > memory else "bandwidth"
        return f"{max(matrix, memory) * epochs / seconds:.1%} {limit}"


def wrong_share(rows: Any, fit: Fit) -> float:
    """The share of `rows` whose label is not a nearest centroid, by float64 products."""
    labels, centroids = fit.predict(rows), fit.centroids.astype("f8")
    scores = (centroids * centroids).sum(axis=1) - 2 * (rows.astype("f8") @ centroids.T)
    excess = scores[cupy.arange(len(rows)), labels] - scores.min(axis=1)
    return int(cupy.count_nonzero(~(excess <= 1e-9))) / len(rows)  # the points' scale is 1


def measure(
    contender: Callable[[Any, Any, int], Fit], workload: Workload, card: Card, times: dict
) -> str:
    points, start = workload.generate()
    contender(points, start, 2)  # compiling and tuning are not timed
    seconds, fit = measuring.timed(lambda: timed(lambda: contender(points, start, EPOCHS))[1])
    times[str(workload)] = seconds
    return ROW.format(
        str(workload),
        f"{seconds:.3f}",
        fit.epochs,
        f"{wrong_share(points[-CHECKED_ROWS:], fit):.3%}",
        card.share(points, workload.k, fit.epochs, seconds),
        "" if fit.dask_seconds is None else f"{fit.dask_seconds / seconds:.0%}",
    )


def run(name: str, workloads: Sequence[Workload], card: Card, folder: Path | None = None) -> bool:
    """Print a line for each workload, and leave the times in `folder`. Says if none failed."""
    rates = f"{card.flops / 1e12:.0f} TFLOP/s in float16, {card.bandwidth / 1e9:.0f} GB/s"
    print(f"{name} on {kernels_for('gpu').name}: {rates}\n{HEADER}", flush=True)
    passed, times = True, {}
    for workload in workloads:
        cupy.get_default_memory_pool().free_all_blocks()  # the peers allocate elsewhere
        try:
            print(measure(CONTENDERS[name][1], workload, card, times), flush=True)
        except Exception as error:
            passed = False
            traceback.print_exc(limit=-2)
            print(f"{workload!s:38}failed: {type(error).__name__}", flush=True)
        if folder:
            (folder / name).write_text(json.dumps(times))
    return passed


if __name__ == "__main__":
    sys.exit(0 if run(sys.argv[1], WORKLOADS, Card.measured(), *map(Path, sys.argv[2:])) else 1)
