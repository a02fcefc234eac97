"""A model after its fit: single records, batches and updates, beside scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import sklearn.cluster

import kmeans
from benchmarks.measuring import in_turns, isolated, table, timed
from benchmarks.workloads import WORKLOADS, Generated

K, BATCH, CALLS = 100, 1024, 100
EMBEDDINGS = Generated(5000, 384, K)
MODULES = {"dask-kmeans": kmeans, "scikit-learn": sklearn.cluster}
REAL = {"patches": WORKLOADS["patches"], "fashion": WORKLOADS["fashion-10"]}
REQUESTS = {
    "1 row": (1, False),
    "100 rows": (100, False),
    "1 record": (1, True),
    "100 records": (100, True),
}


def _for_each(call, arguments):
    for argument in arguments:
        call(argument)


def _predicting(name, request):
    """scikit-learn takes records only as a frame, so its time includes making one."""
    (n, as_records), points = request, EMBEDDINGS.load()
    given = pd.DataFrame(points).add_prefix("x") if as_records else points
    estimator = MODULES[name].KMeans(K, init=points[:K], n_init=1, max_iter=3).fit(given)
    if name == "dask-kmeans":
        predict = estimator.model_.predict
    else:
        predict = estimator.predict
        if as_records:
            predict = lambda rows: estimator.predict(pd.DataFrame(rows, dtype="f4"))  # noqa: E731
    rows = given[-n:].to_dict("records") if as_records else given[-n:]
    predict(rows)
    return partial(_for_each, predict, [rows] * CALLS)


def _taking_batches(name, workload):
    points = workload.load()
    order = np.random.default_rng(0).choice(len(points), (CALLS + 2, BATCH))
    first, second, *batches = points[order]
    estimator = MODULES[name].MiniBatchKMeans(K, random_state=0).partial_fit(first)
    return partial(_for_each, estimator.partial_fit(second).partial_fit, batches)


def _milliseconds(prepare, cases):
    times = in_turns(prepare, MODULES, cases.values())
    for case, (ours, _), (theirs, _) in zip(cases, *times.values(), strict=True):
        yield case, 1e3 * ours / CALLS, 1e3 * theirs / CALLS, f"{theirs / ours:.1f}×"


def _update(workload):
    points = workload.load()
    model = kmeans.fit(points[::10], K, effort=0, progress=False)
    predict, update = (timed(partial(call, points))[0] for call in (model.predict, model.update))
    return update, predict, update / predict


def serving(options):
    """Small predictions, partial_fit and update, with k=100."""

    header = ["", *MODULES, "lead"]
    table("predict at d=384: ms a call", header, _milliseconds(_predicting, REQUESTS))
    table("partial_fit: ms for 1,024 rows", header, _milliseconds(_taking_batches, REAL))
    updates = ((title, *isolated(_update, workload)) for title, workload in REAL.items())
    table("update on all the rows: seconds", ["", "update", "predict", "ratio"], updates)
