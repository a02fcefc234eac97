"""Calls on one lazy source must not get in each other's way, nor break the source's own tasks."""

from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import kmeans
from tests import clusters, reference

pytestmark = pytest.mark.cluster

FRAME = pd.DataFrame(reference.blobs(600, 2, 3), columns=["x", "y"]).assign(shop=np.arange(600) % 3)
QUICK = {"init": "random", "max_iter": 1}


def lazy_frame():
    frame = dd.from_pandas(FRAME, npartitions=2)
    return frame.assign(x=2 * frame["x"])


def test_a_call_runs_while_another_holds_the_same_frame():
    frame, inner = lazy_frame(), []
    with ThreadPoolExecutor(1) as pool, clusters.in_this_process(2, 1) as client:

        def meanwhile(epoch):
            call = pool.submit(kmeans.fit_each, frame, 3, "shop", client=client, **QUICK)
            inner.append(call.result(timeout=30))

        kmeans.fit(frame, 3, client=client, callback=meanwhile, **QUICK)
        clusters.eventually(lambda: clusters.holds_nothing(client))
    assert inner[0].inertia == kmeans.fit_each(frame, 3, "shop", **QUICK).inertia


def test_a_shuffled_frame_is_streamed():
    shuffled = lazy_frame().shuffle("shop", shuffle_method="p2p")
    frame = shuffled.map_partitions(pd.DataFrame.sort_index)
    with clusters.in_this_process(1, 1) as client, client.as_current():
        model = kmeans.fit(frame, 3, client=client, persist=False, **QUICK)
        rows = client.compute(frame).result()
    assert model.centroids.tobytes() == kmeans.fit(rows, 3, **QUICK).centroids.tobytes()


def test_rows_that_rest_on_persisted_chunks_are_fitted_and_left_intact():
    rows = FRAME[["x", "y"]].to_numpy()
    with clusters.in_this_process(2, 1) as client:
        held = client.persist(da.from_array(rows, (200, 2)))
        for points in held, held * 1, held.rechunk((150, 1)), held.blocks[:2]:
            model = kmeans.fit(points, 3, client=client, **QUICK)
            assert model.inertia == kmeans.fit(rows[: len(points)], 3, **QUICK).inertia
        assert np.array_equal(client.compute(held).result(), rows)
