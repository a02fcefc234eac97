"""A fit on a dask-cuda worker that has room on its GPU for only a part of the points."""

import dask.array as da
import pytest
from distributed import wait

import kmeans
from kmeans.kernels import gpu
from tests import clusters, reference

pytestmark = [pytest.mark.gpu, pytest.mark.cluster]


def count_spilled(dask_worker):
    return len(dask_worker.data.device_keys - set(dask_worker.data.device_func))


def test_spilled_blocks_give_the_same_bits():
    if reason := gpu.unavailable_reason():
        pytest.skip(reason)
    import cupy
    from dask_cuda import LocalCUDACluster

    host = reference.blobs(2**19, 64, 20)  # 128 MiB
    options = {"init": host[:20], "max_iter": 5, "tol": 0}
    chunks = da.from_array(host, (2**17, 64), name=False)
    with clusters.local(1, 1, LocalCUDACluster, device_memory_limit="70MiB") as client:
        points = client.persist(chunks.map_blocks(cupy.asarray, meta=cupy.empty((0, 0), "f4")))
        with client.as_current():
            wait(points)
        model = kmeans.fit(points, 20, client=client, device="gpu", **options)
        assert all(client.run(count_spilled).values())
    assert reference.bits(model) == reference.bits(kmeans.fit(host, 20, device="cpu", **options))
