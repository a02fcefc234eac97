"""Time the calls that users make, beside 20 plain epochs: ``python -m benchmarks.gpu.calls``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import kmeans
from benchmarks import measuring
from benchmarks.gpu.workloads import EPOCHS, WORKLOADS, Workload

HEADER = [
    "workload",
    "20 epochs, s",
    "predict, s",
    "default call, s",
    "its start, over 20 epochs",
    "cosine, over Euclidean",
]


def measure(workload: Workload) -> tuple[Any, ...]:
    from benchmarks.gpu.timing import timed

    def best(call: Callable[[], Any]) -> tuple[float, Any]:
        call()  # compiling is not timed
        return measuring.timed(lambda: timed(call)[1], 1)

    points, start = workload.generate()
    fit = partial(kmeans.fit, points, workload.k, device="gpu", progress=False, random_state=0)
    epochs = partial(fit, init=start.get(), max_iter=EPOCHS, tol=0)
    (plain, model), (cosine, on_sphere) = best(epochs), best(partial(epochs, metric="cosine"))
    predict, _ = best(partial(model.predict, points, device="gpu"))
    default, seeded = best(fit)
    seeding = sum(seeded.profile.phases[step].seconds for step in ("seed", "refine"))
    # Either may converge before its 20th epoch.
    plain, cosine = plain * EPOCHS / model.n_iter, cosine * EPOCHS / on_sphere.n_iter
    return str(workload), plain, predict, default, seeding / plain, cosine / plain


if __name__ == "__main__":
    rows = (measure(each) for each in WORKLOADS if each.dtype == "float32")
    measuring.table("Whole calls on one card", HEADER, rows)
