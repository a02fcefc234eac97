"""Points that do not fit in memory are read again in every pass, to the same bits."""

import itertools
import logging
import math
import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.engine.passes import probes
from kmeans.engine.passes.hints import HINTS
from kmeans.engine.placement import budget, layout
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.cluster import Cluster
from kmeans.engine.schedulers.interface import Memory
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import COUNTING
from kmeans.kernels.interface import BOUNDS_SHARE, HINT_BYTES, Block
from kmeans.kernels.passes import BlockPasses
from tests import emulator, reference, shapes

POINTS = reference.blobs(4000, 40, 5)
WEIGHTS = np.arange(4000) % 3
SETTINGS = {"k": 6, "init": "k-means||", "max_iter": 4, "sample_weight": WEIGHTS}


@pytest.fixture(scope="module")
def in_memory():
    return reference.bits(kmeans.fit(POINTS, **SETTINGS))


def counting_reads(points):
    """The `points` as a lazy array, and how often each chunk has been read."""
    reads = Counter()

    def read(block_id):
        reads[block_id[0]] += 1
        return points[500 * block_id[0] : 500 * block_id[0] + 500]

    return da.map_blocks(read, chunks=((500,) * 8, points.shape[1]), meta=points[:0]), reads


@pytest.fixture(params=shapes.SHAPES, ids=str)
def job(request, monkeypatch):
    """Points that are streamed in eight blocks, the settings, and the bits of a fit in memory."""
    points, settings = request.param.points(4000), {**SETTINGS, "k": request.param.k}
    monkeypatch.setattr(layout, "STREAMED_BLOCK_BYTES", points[:500].nbytes)
    return points, settings, reference.bits(kmeans.fit(points, **settings))


def room_for(share, points):
    """Enough memory for `share` of the points, their hints, and two threads' blocks in use."""
    n_bytes = points.nbytes + 16 * len(points)  # with the weights
    hints = len(points) * HINT_BYTES + BOUNDS_SHARE * n_bytes
    return Memory(share * n_bytes + hints + 4 * layout.STREAMED_BLOCK_BYTES, math.inf)


@pytest.mark.parametrize(
    ("share", "persist", "held"),
    [
        (1, "auto", [8]),
        (0.4, "auto", range(3, 8)),
        (-9, "auto", [0]),
        (1, False, [0]),
        (-9, True, [8]),
    ],
)
def test_what_fits_is_read_once(share, persist, held, job, monkeypatch, caplog):
    rows, settings, in_memory = job
    monkeypatch.setattr(Threads, "memory", lambda self: {"this process": room_for(share, rows)})
    monkeypatch.setattr("kmeans.engine.schedulers.threads.CPU_COUNT", 2)
    points, reads = counting_reads(rows)
    with caplog.at_level(logging.INFO, "kmeans"):
        model = kmeans.fit(points, **settings, persist=persist)
    assert (n_held := sum(count == 1 for count in reads.values())) in held
    assert reference.bits(model) == in_memory
    passes = sum(
        p.calls for name, p in model.profile.phases.items() if name not in ("load", "refine")
    )
    assert [reads[chunk] for chunk in range(8)] == [1] * n_held + [passes] * (8 - n_held)
    assert (f"Holding {n_held} of 8 blocks" in caplog.text) == (n_held < 8 and bool(persist))


def count_hints():
    return sum(len(lease[HINTS]) for lease in leases._leases.values())


@pytest.mark.parametrize("share", [-9, -0.1])
def test_streaming_on_workers(share, client, job, monkeypatch):
    (points, settings, in_memory), held = job, []
    memory = Memory(room_for(share, points).spare / 2, math.inf)
    monkeypatch.setattr(Cluster, "memory", lambda self: dict.fromkeys(self.threads(), memory))

    def count_values(dask_worker):
        return sum(np.size(value) for key, value in dask_worker.data.items() if key not in before)

    def look(epoch):
        held.append([sum(client.run(count).values()) for count in (count_values, count_hints)])

    chunks = 500, points.shape[1] // 2 + 1
    persisted = client.persist(da.from_array(points.astype(np.float64), chunks))
    client.gather(client.futures_of(persisted))
    before = set(client.who_has())
    options = {**settings, "sample_weight": da.from_array(WEIGHTS, 700), "callback": look}
    model = kmeans.fit(persisted.astype(np.float32), **options, client=client)
    assert reference.bits(model) == in_memory
    for n_values, n_hints in held:
        assert n_values < 0.7 * (points.size + WEIGHTS.size)
        assert n_hints == 8


def test_hints_shrink_with_the_budget_and_never_exceed_it():
    n, row_bytes = 10**8, 512
    for spare in (0, 1e8, 2e9, 2e10, 6e10, 1e11):
        spent = budget.Budget.of(n, row_bytes, spare, n_threads=2)
        hints_taken = min(spent.hint_bytes, 12 + 0.45 * row_bytes)
        assert n * (spent.held_share * row_bytes + hints_taken) <= spare
    assert spent == budget.Budget()


@pytest.mark.parametrize(("max_samples", "size"), [(400, 400), (0.25, 1000), (3999, 3999)])
def test_max_samples_fits_on_some_rows_and_scores_all(max_samples, size):
    points, reads = counting_reads(POINTS)
    model = kmeans.fit(points, **SETTINGS, max_samples=max_samples)
    assert set(reads.values()) == {2}
    assert model.history[0].n_changed == size
    assert np.array_equal(model.counts, np.bincount(reference.labels(POINTS, model.centroids)))
    distances = reference.squared_distances(POINTS, model.centroids).min(axis=1)
    assert model.inertia == pytest.approx(WEIGHTS @ distances, rel=1e-12)
    for same in (POINTS, da.from_array(POINTS, ((1, 0, 1233, 2766), 7))):
        again = kmeans.fit(same, **SETTINGS, max_samples=max_samples)
        assert reference.bits(again) == reference.bits(model)


def test_max_samples_names_a_bad_value_by_its_row_among_all():
    points = POINTS.copy()
    points[3000:, 5] = np.nan
    with pytest.raises(ValueError, match="NaN at row 3000, column 5"):
        kmeans.fit(points, 3, max_samples=100)


@pytest.mark.parametrize(("free", "is_streamed"), [(900, False), (100, True)])
def test_a_gpu_keeps_blocks_only_while_it_has_room(free, is_streamed, in_memory, caplog):
    if reason := emulator.missing():
        pytest.skip(reason)
    with emulator.emulated_gpu() as cupy, caplog.at_level(logging.INFO, "kmeans"):
        from kmeans.kernels.gpu import backend

        with (
            mock.patch.object(cupy.cuda.runtime, "memGetInfo", return_value=(free, 1000)),
            mock.patch.object(backend, "upload", wraps=backend.upload) as upload,
        ):
            model = kmeans.fit(POINTS, **SETTINGS)
    uploads = sum(call.args[0].shape == POINTS.shape for call in upload.call_args_list)
    assert reference.bits(model) == in_memory
    assert (uploads > 1) == ("no room on their GPU" in caplog.text) == is_streamed


def test_a_source_that_changes_between_passes_is_refused():
    shuffled = da.from_array(POINTS, 1000).map_blocks(
        lambda rows: np.random.default_rng().permutation(rows), meta=POINTS[:0]
    )
    with pytest.raises(ValueError, match="changed between two readings"):
        kmeans.fit(shuffled, 5, persist=False)
    with pytest.raises(ValueError, match="its Dask chunks say"):
        kmeans.fit(da.from_array(POINTS).map_blocks(lambda rows: rows[1:], meta=POINTS[:0]), 5)


@pytest.mark.parametrize("is_mapped", [False, True], ids=["streamed", "memmap"])
def test_a_file_that_is_rewritten_in_part_spoils_no_checkpoint(is_mapped, tmp_path):
    def write(rows):
        mapped = np.load(path, mmap_mode="r+")
        mapped[1701:1800] = rows
        mapped.flush()
        os.utime(path, ns=(0, next(ticks)))  # however coarse this file system's clock is

    def fit(**options):
        points = np.load(path, mmap_mode="r") if is_mapped else path
        return kmeans.fit(points, 30, init="random", tol=0, persist=False, **options)

    np.save(path := tmp_path / "points.npy", POINTS)
    expected, ticks, saved = (
        reference.bits(fit()),
        itertools.count(10**9, 10**9),
        tmp_path / "saved",
    )
    with pytest.raises(ValueError, match="changed between two readings in rows"):
        fit(checkpoint=saved, callback=lambda epoch: epoch.index == 3 and write(0.5))
    write(POINTS[1701:1800])
    model = fit(checkpoint=saved)
    assert reference.bits(model) == expected
    assert model.profile.phases["assign"].calls < model.n_iter


def test_a_mapped_file_that_is_written_during_a_pass_fails_that_pass(tmp_path, monkeypatch):
    def labels(self, centroids):
        if len(epochs) == 2:
            points[5] = 0
            os.utime(path, ns=(0, 1))
        return original(self, centroids)

    np.save(path := tmp_path / "points.npy", POINTS)
    points, epochs, original = np.load(path, mmap_mode="r+"), [], BlockPasses.labels
    monkeypatch.setattr(BlockPasses, "labels", labels)
    with pytest.raises(ValueError, match="changed between two readings"):
        kmeans.fit(points, 30, init="random", callback=epochs.append)
    assert len(epochs) == 2


def test_a_held_block_is_hashed_again_in_a_new_placement():
    first = probes.probed([POINTS], 0, 1, known := {}, "one placement")
    assert probes.probed([POINTS + 1], 0, 1, known, "one placement") == first
    with pytest.raises(ValueError, match="changed"):
        probes.probed([POINTS + 1], 0, 1, known, "the next")


def test_what_a_mask_hides_may_change():
    hidden, known = np.ma.masked_greater(POINTS, 1), {}
    other = np.ma.array(hidden.filled(7), mask=hidden.mask)
    assert probes.probed([hidden], 0, 1, known, 1) == probes.probed([other], 0, 1, known, 2)


@pytest.mark.parametrize("shape", shapes.SHAPES, ids=str)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("n", [257, 1001])
def test_a_block_that_gives_up_its_tail_goes_on_with_its_hints(shape, device, n):
    if device == "gpu" and emulator.missing():
        pytest.skip(emulator.missing())
    points, moves = shape.points(1200), np.random.default_rng(0)
    with emulator.emulated_gpu() if device == "gpu" else nullcontext():
        kernels, centroids = kernels_for(device), points[: shape.k]
        block = Block(kernels.adopt(points), float(abs(points).max()))
        passes, seeding = BlockPasses(kernels, block), BlockPasses(kernels, block)
        for epoch in range(5):
            if epoch == 2:
                block = replace(block, rows=block.rows[:n])
                passes, seeding = (
                    BlockPasses(kernels, block, each.hint.head(n)) for each in (passes, seeding)
                )
            fresh = BlockPasses(kernels, block)
            assert (passes.labels(centroids) == fresh.labels(centroids)).all()
            candidates = points[: 3 + epoch]
            covers = (each.weigh(candidates, COUNTING).inertia for each in (seeding, fresh))
            assert len(set(covers)) == 1
            centroids = centroids + moves.normal(0, 0.02, centroids.shape).astype(points.dtype)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_an_array_is_labelled_in_waves(on_cluster, client, monkeypatch):
    model, where = kmeans.fit(POINTS, 5), {"client": client if on_cluster else None}
    expected, spoiled = (model.predict(POINTS), model.transform(POINTS)), POINTS.copy()
    monkeypatch.setattr(budget, "wave_bytes", lambda *_: POINTS[:700].nbytes)
    assert np.array_equal(model.predict(POINTS, **where), expected[0])
    assert np.array_equal(model.transform(POINTS, **where), expected[1])
    spoiled[[3456, 3999], 7] = np.inf
    with pytest.raises(ValueError, match="row 3456"):
        model.predict(spoiled, **where)


def test_a_large_draw_takes_priorities_first_and_gives_the_same_bits(in_memory, monkeypatch):
    monkeypatch.setattr("kmeans.engine.points._VALUES_IN_ONE_DRAW", 0)
    monkeypatch.setattr(Threads, "least_work", 0)
    model = kmeans.fit(POINTS, **SETTINGS)
    assert reference.bits(model) == in_memory
    assert model.profile.phases["seed"].calls == 13  # six draws, twice each, and the weighing
