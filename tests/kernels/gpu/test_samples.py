"""Seeding, refinement, relocation and a sweep's scores run on the GPU, to the CPU's bits."""

import pickle
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest

import kmeans
from kmeans.algorithms.neighbours import nearest_few, nearest_others
from kmeans.algorithms.seeding.greedy import greedy_kmeans_plus_plus
from kmeans.algorithms.seeding.refinement import Breath
from kmeans.algorithms.selection.scorer import Judge
from kmeans.algorithms.selection.validity import Clusters
from kmeans.engine.points import Host
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample
from kmeans.kernels.passes import BlockPasses
from tests import reference
from tests.kernels.gpu.cases import CASES, assert_same_bits, block_on, random_rows, random_weights
from tests.kernels.gpu.traffic import traffic, without_kernel

NAMES = [
    *("float32", "float64", "uint8", "ties", "all zero", "n=1,d=1,k=1"),
    *("float32*1e-44", "float64*1e-162", "float64*1e+150", "float32 outliers"),
]
ROWS = reference.blobs(120, 5, 7)


def host(device):
    return Host(device, 1, False, Threads(), lambda done: None)


def seeded(device, rows, k, weights=None, first=None):
    weights = np.ones(len(rows)) if weights is None else weights
    sample, dtype = Sample(kernels_for(device).adopt(rows), weights), working_dtype(rows.dtype)
    return greedy_kmeans_plus_plus(sample, host(device), k, dtype, Stream(3, 0), first)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("serial_steps", [256, 3])
def test_greedy_seeding(gpu, monkeypatch, name, serial_steps):
    monkeypatch.setattr("kmeans.algorithms.seeding.greedy._SERIAL_STEPS", serial_steps)
    rows, centroids = CASES[name]
    for arguments in ((9,), (24, random_weights(len(rows)), centroids[:13])):
        assert_same_bits(seeded("gpu", rows, *arguments), seeded("cpu", rows, *arguments))


def test_steps_that_keep_too_few_until_no_row_is_left(gpu, monkeypatch):
    monkeypatch.setattr("kmeans.algorithms.seeding.greedy._SERIAL_STEPS", 3)
    rows = np.tile(100.0 ** np.arange(9), 3).reshape(-1, 1)  # a pool is mostly one row, many times
    assert sorted(seeded("cpu", rows, 12)[:, 0]) == sorted(set(rows[:, 0]))
    assert_same_bits(seeded("gpu", rows, 12), seeded("cpu", rows, 12))


@pytest.mark.parametrize("n", [1, 33, 2048, 4200])
def test_sums_and_maxima_by_label(gpu, cpu, n):
    rng = np.random.default_rng(n)
    labels, values = rng.integers(0, 3, n, np.int32), random_weights(n)
    tied, matrix = values.round(1), random_rows("f8", n, 3)

    def results(kernels):
        own, samples = kernels.adopt(labels), kernels.samples
        return [
            samples.sums(own, kernels.adopt(values), 4),
            samples.highest(own, kernels.adopt(tied), 4),
            samples.row_sums(own, kernels.adopt(values), kernels.adopt(matrix), 4),
        ]

    assert_same_bits(results(gpu), results(cpu))


@pytest.mark.parametrize("name", ["equal centroids", "float32*1e-44", "uint8"])
def test_neighbours_in_several_slabs(gpu, cpu, monkeypatch, name):
    monkeypatch.setattr("kmeans.kernels.gpu.samples.SLAB_DISTANCES", 300)
    rows, centroids = (array[:40] for array in CASES[name])
    assert_same_bits(*(list(nearest_few(each, rows, centroids, 3)) for each in (gpu, cpu)))
    assert_same_bits(*([nearest_others(each, centroids, 2)] for each in (gpu, cpu)))


def test_relocation_reads_only_the_rows_that_it_takes(stand_in, cpu):
    rows = np.repeat(np.random.default_rng(0).integers(-1, 2, (5, 200)), 60, axis=0).astype("f4")
    rows[::2] = np.where(rows[::2] == 0, -0.0, rows[::2])
    gpu, origin = kernels_for("gpu"), np.zeros((1, 200), "f4")
    passes = BlockPasses(gpu, block_on(gpu, rows))
    passes.farthest(origin, 4)
    with traffic(stand_in) as counts:
        picks = passes.farthest(origin, 4)
    assert_same_bits(picks, BlockPasses(cpu, block_on(cpu, rows)).farthest(origin, 4))
    assert (len(picks.rows), counts.read // rows[0].nbytes) == (4, 4)


def test_a_sample_leaves_the_card_only_with_its_process(gpu):
    picks = BlockPasses(gpu, block_on(gpu, ROWS)).draw(None, 9, Stream(0, 0))
    sent = pickle.loads(pickle.dumps(picks))
    assert isinstance((picks + picks).rows, gpu.xp.ndarray)
    assert isinstance(sent.rows, np.ndarray)
    assert_same_bits(picks + sent, sent + sent)


@pytest.mark.parametrize("on_sphere", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_momentum(gpu, monkeypatch, on_sphere, dtype):
    monkeypatch.setattr("kmeans.algorithms.totals.MOST_FOR_THE_HOST", 0)
    rows = np.random.default_rng(0).normal(size=(150, 11))
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(dtype)
    sample, start = Sample(rows, random_weights(150) + 0.1), rows[[0, 0, 1, 2, 3, 4]] * 9

    def settled(device):
        with replace(host(device), on_sphere=on_sphere).points(sample) as points:
            breath = Breath(sample, points, Stream(0, 0))
            return [breath.settled(start), breath.epochs]

    assert_same_bits(settled("gpu"), settled("cpu"))
    assert settled("cpu")[1] > 3


def test_a_breaths_epochs_leave_the_centroids_on_the_card(stand_in, monkeypatch):
    monkeypatch.setattr("kmeans.algorithms.totals.MOST_FOR_THE_HOST", 0)
    rows = np.tile(np.random.default_rng(0).normal(size=(200, 2)), 128)
    sample = Sample(rows, np.ones(200))

    def moved(n_epochs):
        monkeypatch.setattr("kmeans.algorithms.seeding.refinement._MAX_EPOCHS", n_epochs)
        with host("gpu").points(sample) as points, traffic(stand_in) as counts:
            (breath := Breath(sample, points, Stream(0, 0))).settled(rows[:8], 1e-9)
        assert breath.epochs == n_epochs
        return counts.read + counts.sent

    moved(2)  # the self-tests
    assert moved(4) - moved(2) < rows[:8].nbytes / 2


def place(k):
    gpu = kernels_for("gpu")
    gpu.samples.placed(gpu.samples.exact(ROWS[:k]), ROWS[:k], None)


def seed(k):
    seeded("gpu", ROWS, k)


def breathe(k):
    sample = Sample(kernels_for("gpu").adopt(ROWS), np.ones(len(ROWS)))
    with host("gpu").points(sample) as points:
        breath = Breath(sample, points, Stream(0, 0))
        breath.exhale(breath.inhale(ROWS[:k], k // 2), k)


def relocate(k):
    gpu = kernels_for("gpu")
    BlockPasses(gpu, block_on(gpu, ROWS)).farthest(ROWS[:k], k)


def score(k):
    judge = Judge(kernels_for("gpu"), Sample(ROWS, np.ones(len(ROWS))), np.ones(60))
    clusters = Clusters(len(ROWS), np.ones(k), ROWS[:k].astype("f8"), np.ones(k), 1)
    judge(clusters, ROWS[:k], np.ones(k), None)


@pytest.mark.parametrize("work", [seed, breathe, relocate, score])
def test_waits_do_not_grow_with_k_and_the_cpu_takes_no_distance(stand_in, work):
    def waits(k):
        with traffic(stand_in) as counts:
            work(k)
        return counts.waits

    waits(4)  # the self-tests
    with mock.patch.multiple(CpuKernels, all_distances=None, assign=None, distances=None):
        assert 0 < waits(30) <= waits(4)


@pytest.mark.parametrize("init", ["auto", "k-means++", "k-means||"])
def test_whole_fits(gpu, init):
    fit = partial(kmeans.fit, k=7, init=init, effort=0.03, max_iter=2, metric="cosine")
    on_gpu = fit(gpu.xp.asarray(ROWS), sample_weight=random_weights(120), device="gpu")
    on_cpu = fit(ROWS, sample_weight=random_weights(120), device="cpu")
    assert reference.bits(on_gpu) == reference.bits(on_cpu)


def test_the_default_call_leaves_its_sample_on_the_card(stand_in):
    rows = stand_in.asarray(reference.blobs(800, 512, 2))
    fit = partial(kmeans.fit, k=2, effort=0.01, max_iter=1)
    fit(rows[:9])  # the self-tests
    with traffic(stand_in) as counts:
        fit(rows)
    assert counts.read + counts.sent < rows.nbytes / 2


@pytest.mark.parametrize(
    ("name", "work"),
    [
        *((name, seed) for name in ("draw_pool", "pool_distances", "measure_gains", "keep_best")),
        *((f"{verb}_by_label", breathe) for verb in ("sum", "raise", "place")),
        ("add_by_label", score),
        ("enter_rows", relocate),
        ("place_centroids", place),
    ],
)
def test_the_self_test_finds_a_kernel_that_does_nothing(stand_in, monkeypatch, name, work):
    from kmeans.kernels.gpu import samples

    for check in ("require_sound_choices", "_check_labelled", "_check_placing", "_check_distinct"):
        monkeypatch.setattr(samples, check, cache(getattr(samples, check).__wrapped__))
    with without_kernel(stand_in, name), pytest.raises(RuntimeError, match=f"test: {name} gave"):
        work(4)
