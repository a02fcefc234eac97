"""Time the default call beside that of FAISS's e-means: ``python -m benchmarks.gpu.race``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import kmeans
from benchmarks import measuring
from benchmarks.gpu.workloads import Workload

WORKLOADS = [
    Workload(*shape, dtype)
    for dtype in ("float32", "float16")
    for shape in [(10_000_000, 128, 4096), (2_000_000, 768, 16384)]
]
HEADER = ["workload", "our seconds", "e-means's", "its time over ours", "our error over its"]
SCORED_ROWS, SLAB_SCORES = 1_000_000, 2**27


def ours(points: Any, k: int) -> Any:
    return kmeans.fit(points, k, device="gpu", progress=False, random_state=0).centroids


def e_means(points: Any, k: int) -> Any:
    import torch
    from faiss.contrib.e_means import Emeans

    return Emeans(points.shape[1], k).train(torch.from_dlpack(points))[0].float().cpu().numpy()


def sse(points: Any, centroids: Any) -> float:
    """By float64 products, whatever the contender says of itself."""
    import cupy

    centroids, total = cupy.asarray(centroids).astype("f8"), 0.0
    norms, step = (centroids * centroids).sum(axis=1), SLAB_SCORES // len(centroids)
    for start in range(0, len(points), step):
        rows = points[start : start + step].astype("f8")
        total += float((rows * rows).sum() + (norms - 2 * rows @ centroids.T).min(axis=1).sum())
    return total


def measure(workload: Workload, peer: Callable[[Any, int], Any] = e_means) -> tuple[Any, ...]:
    from benchmarks.gpu.timing import timed

    points, _ = workload.generate()

    def figures() -> Iterator[tuple[float, float]]:
        for contender in ours, peer:
            (call := partial(contender, points, workload.k))()  # compiling is not timed
            seconds, centroids = measuring.timed(lambda: timed(call)[1], 1)
            yield seconds, sse(points[:SCORED_ROWS], centroids)

    (seconds, error), (its_seconds, its_error) = figures()
    return str(workload), seconds, its_seconds, its_seconds / seconds, f"{error / its_error:.4f}"


if __name__ == "__main__":
    measuring.table("The default call on one card", HEADER, map(measure, WORKLOADS))
