"""One suite over every layout of workers and devices. Each must give the bits of one thread."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.kernels import gpu
from kmeans.kernels.arrays import is_cupy, to_host
from kmeans.monitoring.progress import Log
from tests import clusters, emulator, reference, shapes

N = 2400
BRIEF = {"max_iter": 6, "tol": 0}
CHUNKS = ((100, 700, 0, 13, 587, 1, 999), 2)


@dataclass
class Layout:
    client: object
    devices: set
    device: str = "auto"
    cupy: object = None

    def fit(self, points, k, **options):
        return kmeans.fit(points, k, client=self.client, device=self.device, **BRIEF, **options)


@contextmanager
def threads():
    with shapes.several_blocks():
        yield Layout(None, {"cpu"}, "cpu")


@contextmanager
def cpu_workers(n_workers, n_threads, fuse_below="250ms"):
    fusing = dask.config.set({"kmeans.fuse-below": fuse_below})
    with fusing, clusters.local(n_workers, n_threads) as client:
        yield Layout(client, {"cpu"}, "cpu")


@contextmanager
def emulated_gpu():
    if reason := emulator.missing():
        pytest.skip(reason)
    with emulator.emulated_gpu() as cupy:
        yield Layout(None, {"gpu"}, "gpu", cupy)


@contextmanager
def emulated_gpu_workers(n_gpus):
    if reason := emulator.missing():
        pytest.skip(reason)
    with clusters.local(2, 1, env={"CUDA_VISIBLE_DEVICES": ""}) as client:
        client.run(emulator.install, workers=list(client.nthreads())[:n_gpus])
        yield Layout(client, {"gpu"} if n_gpus == 2 else {"cpu", "gpu"})


@contextmanager
def gpu_workers(n_gpus, with_cpu=False):
    if reason := gpu.unavailable_reason():
        pytest.skip(f"no GPU: {reason}")
    import cupy
    from dask_cuda import LocalCUDACluster

    if cupy.cuda.runtime.getDeviceCount() < n_gpus:
        pytest.skip(f"needs {n_gpus} GPUs")
    with clusters.local(n_gpus, 1, LocalCUDACluster) as client:
        if not with_cpu:
            yield Layout(client, {"gpu"}, "gpu", cupy)
            return
        with clusters.worker(client.scheduler.address, CUDA_VISIBLE_DEVICES=""):
            client.wait_for_workers(n_gpus + 1)
            yield Layout(client, {"cpu", "gpu"})


on_workers, on_hardware = pytest.mark.cluster, [pytest.mark.cluster, pytest.mark.gpu]
# These ask nothing of Dask that the layout before them does not, so one release of it is enough.
on_more_workers = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((threads,), id="threads"),
        pytest.param((cpu_workers, 1, 1), id="1-worker", marks=on_workers),
        pytest.param((cpu_workers, 2, 2), id="2x2", marks=[on_workers, pytest.mark.quick]),
        pytest.param((cpu_workers, 4, 1, 0), id="4x1-unfused", marks=on_more_workers),
        pytest.param((emulated_gpu,), id="emulated-gpu", marks=pytest.mark.slow),
        pytest.param((emulated_gpu_workers, 1), id="cpu+emulated-gpu", marks=on_workers),
        pytest.param((emulated_gpu_workers, 2), id="2-emulated-gpus", marks=on_more_workers),
        pytest.param((gpu_workers, 1), id="gpu", marks=on_hardware),
        pytest.param((gpu_workers, 1, True), id="cpu+gpu", marks=on_hardware),
        pytest.param((gpu_workers, 2), id="2-gpus", marks=on_hardware),
    ],
)
def layout(request):
    start, *arguments = request.param
    with start(*arguments) as layout:
        yield layout


every_shape = pytest.mark.parametrize(
    ("shape", "dtype"),
    [(shapes.FULL, "f4"), (shapes.FULL, "f8"), (shapes.BALLS, "f4"), (shapes.GROUPS, "f4")],
    ids=str,
)


def points_of(shape, dtype):
    points = shape.points(N, dtype)
    points[::7] = points[::7].round()  # ties
    points[5] *= 1e6
    return points


def options_for(case, points, k):
    return {
        "k-means||": {"init": "k-means||", "sample_weight": np.arange(N) % 5 / 3},
        "k-means++": {"init": "k-means++"},
        "random": {"init": "random"},
        "auto": {"effort": 0.02},
        "empty clusters": {"init": np.repeat(points[:1], k, axis=0)},
    }[case]


@cache
def expected(case, shape, dtype):
    points, k = points_of(shape, dtype), shape.k
    with dask.config.set(num_workers=1):
        return Layout(None, {"cpu"}, "cpu").fit(points, k, **options_for(case, points, k))


CASES = [
    ("k-means||", True),
    ("k-means++", False),
    ("random", True),
    ("empty clusters", False),
    ("auto", True),
]


@pytest.mark.parametrize(
    ("shape", "dtype", "case", "chunked"),
    [
        *((shapes.FULL, dtype, *case) for dtype in ("f4", "f8") for case in CASES),
        *((shapes.BALLS, "f4", *case) for case in CASES[::3]),
        *((shapes.GROUPS, "f4", *case) for case in CASES[2:4]),
    ],
    ids=str,
)
def test_the_same_bits(layout, shape, dtype, case, chunked):
    points, k = points_of(shape, dtype), shape.k
    given = da.from_array(points, CHUNKS) if chunked else points
    model = layout.fit(given, k, **options_for(case, points, k))
    assert reference.bits(model) == reference.bits(expected(case, shape, dtype))
    assert {name[:3] for name in model.devices} == layout.devices


def test_a_sweep_has_the_same_scores(layout):
    def scores(**where):
        points = da.from_array(reference.blobs(120, 4, 3), 50)
        return kmeans.sweep(points, [2, 3], effort=0.002, max_iter=2, **where).scores

    assert scores(client=layout.client, device=layout.device).equals(scores(device="cpu"))


@every_shape
def test_each_row_is_counted_once_an_epoch(layout, shape, dtype, monkeypatch):
    points, k, counts = points_of(shape, dtype), shape.k, []
    monkeypatch.setattr(Log, "epoch", lambda self, epoch, sizes: counts.append(sizes))
    epochs, lazy = [], da.from_array(points, CHUNKS)
    model = layout.fit(lazy, k, init=points[:k], callback=epochs.append)
    starts = [points[:k], *(epoch.centroids for epoch in epochs[:-1])]
    assert len(counts) == 6
    for sizes, centroids in zip(counts, starts, strict=True):
        assert np.array_equal(sizes, np.bincount(reference.labels(points, centroids), minlength=k))
    assert model.history[0].n_changed == model.counts.sum() == N


@every_shape
def test_labels_and_distances_come_in_row_order(layout, shape, dtype):
    points, model = points_of(shape, dtype), expected("random", shape, dtype)
    where = {"client": layout.client, "device": layout.device}
    labels = reference.labels(points, model.centroids)
    lazy = model.predict(da.from_array(points, CHUNKS), **where)
    assert np.array_equal(lazy.compute(scheduler=layout.client), labels)
    assert np.array_equal(model.predict(points, **where), labels)
    assert np.array_equal(model.transform(points, **where), model.transform(points, device="cpu"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_bad_value_is_found_in_the_last_chunk(layout, dtype):
    points = points_of(shapes.FULL, dtype)
    points[-1, 7] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {N - 1}, column 7"):
        layout.fit(da.from_array(points, CHUNKS), 5)


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param((emulated_gpu,), id="emulated-gpu"),
        pytest.param((gpu_workers, 1), id="gpu", marks=on_hardware),
    ],
    indirect=True,
)
@pytest.mark.parametrize("device", ["gpu", "cpu"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cupy_input(layout, dtype, device):
    host, wanted = points_of(shapes.FULL, dtype), expected("k-means||", shapes.FULL, dtype)
    k = shapes.FULL.k
    points = layout.cupy.asarray(host)
    weights = layout.cupy.asarray(options_for("k-means||", host, k)["sample_weight"])
    where = {"client": layout.client, "device": device}
    for given in (points, da.from_array(points, (700, 9), asarray=False, name=False)):
        model = kmeans.fit(given, k, init="k-means||", sample_weight=weights, **BRIEF, **where)
        assert reference.bits(model) == reference.bits(wanted)
        (labels,) = dask.compute(model.predict(given, **where), scheduler=layout.client)
        assert is_cupy(labels)
        assert np.array_equal(to_host(labels), reference.labels(host, model.centroids))
