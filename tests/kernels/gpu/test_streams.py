"""Work on several streams waits where it must. The stand-in raises where it does not."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from tests import clusters, reference

ROWS = reference.blobs(300, 5, 3)
races = partial(pytest.raises, RuntimeError, match="without waiting")


@pytest.fixture
def cuda(stand_in):
    yield stand_in.cuda
    stand_in.cuda.runtime.deviceSynchronize()


@pytest.fixture(params=["non-blocking", "per thread", "both"])
def streams(request, cuda, monkeypatch):
    """The caller has a stream of its own, or every thread has. The rows are three blocks."""
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_ROWS", 100)
    monkeypatch.setattr("kmeans.kernels.gpu.transfer.STAGING_BYTES", 1024)
    monkeypatch.setattr(cuda.stream, "_is_per_thread", request.param != "non-blocking")
    own = nullcontext() if request.param == "per thread" else cuda.Stream(non_blocking=True)
    with own, dask.config.set(num_workers=3):
        yield


@pytest.mark.parametrize(
    "use",
    [
        lambda array: array + 1,
        lambda array: array.get(),
        lambda array: array[2:].sum(),
        lambda array: array[[0]],
        lambda array: array.astype("f4"),
        lambda array: array.tolist(),
        lambda array: array.__setitem__(0, 1),
    ],
)
@pytest.mark.parametrize("wait", ["event", "stream", "device", "early event", "other stream"])
def test_the_stand_in_asks_for_the_right_wait(stand_in, cuda, use, wait):
    with cuda.Stream(non_blocking=True) as stream:
        early, array = stream.record(), stand_in.ones(3)
    current = cuda.get_current_stream()
    {
        "event": lambda: current.wait_event(stream.record()),
        "stream": stream.synchronize,
        "device": cuda.runtime.deviceSynchronize,
        "early event": early.synchronize,
        "other stream": current.synchronize,
    }[wait]()
    with races() if " " in wait else nullcontext():
        use(array)


def test_blocking_streams_wait_for_the_default_one_but_not_for_each_other(stand_in, cuda):
    array = stand_in.ones(3)
    with cuda.Stream():
        array += 1
    with cuda.Stream.ptds, races():
        array.get()
    assert array.tolist() == [2, 2, 2]


def test_a_kernel_is_ordered_like_any_other_work(stand_in, cuda):
    from kmeans.kernels.gpu.transfer import converted

    narrow = stand_in.ones(3, "f4")
    with cuda.Stream(non_blocking=True), races():
        converted(narrow, np.dtype("f8"))


def test_memory_must_not_be_freed_under_another_stream(stand_in, cuda):
    array = stand_in.ones(3)
    cuda.runtime.deviceSynchronize()
    with cuda.Stream(non_blocking=True):
        array.sum()
    del array
    with races(match="could reuse"):
        stand_in.empty(3)


@pytest.mark.parametrize("kind", ["host", "cupy", "lazy host", "lazy cupy"])
def test_a_fit_and_its_labels(stand_in, streams, kind):
    def given():
        rows = stand_in.asarray(ROWS) if "cupy" in kind else ROWS  # which nothing has waited for
        return da.from_array(rows, (100, -1), name=False) * 1 if "lazy" in kind else rows

    fit = partial(kmeans.fit, k=3, max_iter=3, effort=0, sample_weight=ROWS[:, 0] ** 2)
    model, expected = fit(given(), device="gpu"), fit(ROWS, device="cpu")
    assert reference.bits(model) == reference.bits(expected)
    if "lazy" not in kind:
        labels = model.predict(given())
        with stand_in.cuda.Stream.null:
            stand_in.empty(1)  # which may reuse what the threads have freed
        assert labels.tolist() == expected.predict(ROWS, device="cpu").tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine", "init": "k-means||"},
        {"standardize": True, "missing": "skip", "init": "random"},
        {"k": 60, "init": ROWS[:60], "max_samples": 200},
    ],
    ids=["cosine", "holes", "sample"],
)
def test_other_fits(stand_in, streams, options):
    rows = np.where(ROWS > 4, np.nan, ROWS) if "missing" in options else ROWS
    fit = partial(kmeans.fit, **{"k": 3, "max_iter": 3} | options)
    assert reference.bits(fit(stand_in.asarray(rows))) == reference.bits(fit(rows, device="cpu"))


@pytest.mark.cluster
@pytest.mark.parametrize("n_workers", [1, 2])
@pytest.mark.parametrize("streams", ["per thread"], indirect=True)
def test_workers_with_a_stream_for_each_thread(streams, n_workers):
    fit = partial(kmeans.fit, ROWS, 3, max_iter=3, effort=0)
    with clusters.in_this_process(n_workers, 2) as client:
        model = fit(client=client, device="gpu")
    assert reference.bits(model) == reference.bits(fit(device="cpu"))


@pytest.mark.parametrize("streams", ["non-blocking"], indirect=True)
def test_a_fit_that_did_not_wait_would_fail(stand_in, streams, monkeypatch):
    monkeypatch.setattr("kmeans.engine.passes.runner.in_stream_order", nullcontext)
    with races():
        kmeans.fit(stand_in.asarray(ROWS), 3, init=ROWS[:3])


def test_a_large_upload_does_not_wait_for_other_threads_kernels(stand_in, cuda, monkeypatch):
    from kmeans.kernels.gpu.transfer import upload

    monkeypatch.setattr("kmeans.kernels.gpu.transfer.STAGING_BYTES", 1024)
    copy, results = stand_in.ndarray.set, []

    def beside_a_kernel(*arguments):
        results.append(pool.submit(stand_in.ones, 3).result())
        copy(*arguments)

    with ThreadPoolExecutor(1) as pool, mock.patch.object(stand_in.ndarray, "set", beside_a_kernel):
        uploaded = upload(ROWS, np.float32)
    with cuda.Stream(non_blocking=True), races():  # so the first kernel is still unfinished
        results[0].get()
    assert len(results) == 6
    assert np.array_equal(uploaded.get(), ROWS)
