"""What an epoch costs on the card, counted on the emulator. Its bits stay those of the CPU."""

import pickle
from copy import deepcopy
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.algorithms.totals import Totals
from kmeans.kernels.exact.integer_sums import COUNTING
from kmeans.kernels.passes import BlockPasses
from tests import clusters, reference
from tests.kernels.gpu.cases import CASES, assert_same_bits, block_on, grid_for, random_weights
from tests.kernels.gpu.traffic import Traffic, traffic

WIDE = np.random.default_rng(0).normal(size=(1024, 128)).astype("f4")
ROWS = np.random.default_rng(0).normal(size=(400, 17)).astype("f4")


@pytest.fixture
def means_on_the_card(monkeypatch):
    """Even for the few sums of a quick test."""
    monkeypatch.setattr("kmeans.algorithms.totals.MOST_FOR_THE_HOST", 0)


def fit(rows, k, start=None, **options):
    start = ROWS[:k] if start is None else start
    return kmeans.fit(rows, k, **{"init": start, "max_iter": 4, "tol": 0, **options})


def third_epoch(cupy, *arguments, **options):
    """A model, and the traffic from the end of its second epoch to the end of its third."""
    marks, shift = [], Totals.shift

    def marking(*given):
        result = shift(*given)
        marks.append(deepcopy(counts))
        return result

    with traffic(cupy) as counts, mock.patch.object(Totals, "shift", marking):
        model = fit(*arguments, device="gpu", **options)
    before, after = marks[1:3]
    differences = (
        getattr(after, name) - getattr(before, name) for name in ("waits", "read", "sent")
    )
    return model, Traffic(*differences, after.launches[len(before.launches) :])


def test_an_epoch_takes_one_wait_a_small_record_and_twelve_launches(stand_in):
    model, epoch = third_epoch(stand_in, stand_in.asarray(WIDE), 256, WIDE[:256], max_iter=3)
    assert (epoch.waits, epoch.sent, len(epoch.launches)) == (1, 0, 12)
    assert epoch.read == 48 * 256 + 32
    assert reference.bits(model) == reference.bits(
        fit(WIDE, 256, WIDE[:256], device="cpu", max_iter=3)
    )
    assert model.profile.phases["wait"].block_seconds > 0


@pytest.mark.usefixtures("means_on_the_card")
def test_float16_rows_take_one_launch_less(stand_in):
    rows = WIDE[:400, :32].astype("f2")
    assert len(third_epoch(stand_in, rows, 50, rows[:50])[1].launches) == 11


@pytest.mark.cluster
@pytest.mark.usefixtures("means_on_the_card")
def test_so_it_does_on_a_worker(stand_in):
    with clusters.in_this_process(1, 1) as client:
        model, epoch = third_epoch(stand_in, ROWS, 50, client=client)
    assert (epoch.waits, epoch.read, epoch.sent, len(epoch.launches)) == (1, 48 * 50 + 32, 0, 12)
    assert reference.bits(model) == reference.bits(fit(ROWS, 50, device="cpu"))
    assert model.profile.phases["wait"].block_seconds > 0


@pytest.mark.cluster
@pytest.mark.usefixtures("means_on_the_card")
def test_a_worker_with_threads_for_reading_also_waits_once(stand_in):
    rows = np.tile(ROWS, (3, 1))
    with clusters.in_this_process(1, 4) as client:
        model, epoch = third_epoch(stand_in, rows, 50, client=client)
    assert (epoch.waits, epoch.launches.count("prune")) == (1, 4)
    assert reference.bits(model) == reference.bits(fit(rows, 50, device="cpu"))


@pytest.mark.cluster
@pytest.mark.usefixtures("means_on_the_card")
@pytest.mark.parametrize("fuse_below", ["1h", "0s"], ids=["fused", "a graph a round"])
def test_two_workers_and_a_callback_get_the_same_bits(stand_in, fuse_below):
    rows, seen = np.concatenate([ROWS, -ROWS]), {"gpu": [], "cpu": []}
    with (
        clusters.in_this_process(2, 1) as client,
        dask.config.set({"kmeans.fuse-below": fuse_below}),
    ):
        quiet = fit(rows, 5, device="gpu", client=client)
        for device, epochs in seen.items():
            model = fit(rows, 5, device=device, client=client, callback=epochs.append)
    assert reference.bits(quiet) == reference.bits(model)
    assert_same_bits(*([epoch.centroids for epoch in epochs] for epochs in seen.values()))


@pytest.mark.usefixtures("means_on_the_card")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_blocks_weights_and_cosine_take_one_wait(stand_in, monkeypatch, metric, dtype):
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_ROWS", 150)
    rows = ROWS.astype(dtype)
    options = {"metric": metric, "sample_weight": random_weights(len(rows))}
    model, epoch = third_epoch(stand_in, da.from_array(rows, 150), 6, **options)
    assert (epoch.waits, epoch.launches.count("prune")) == (1, 3)
    assert reference.bits(model) == reference.bits(fit(rows, 6, device="cpu", **options))


@pytest.mark.parametrize("k", [6, 50])
def test_few_sums_go_to_the_host_in_one_wait(stand_in, k):
    assert third_epoch(stand_in, ROWS, k, sample_weight=np.arange(400) % 3 + 1)[1].waits == 1


@pytest.mark.usefixtures("means_on_the_card")
@pytest.mark.parametrize(
    "name", ["uint8", "ties", "all zero", "float32*1e-40", "float64*1e-300", "float64*1e+150"]
)
def test_hard_rows_to_convergence(gpu, recwarn, name):
    rows, start = CASES[name]
    models = (fit(rows, len(start), start, device=each, max_iter=30) for each in ("gpu", "cpu"))
    assert_same_bits(*map(reference.bits, models))


@pytest.mark.usefixtures("means_on_the_card")
def test_unit_means_and_means_that_cancel_keep_their_direction(gpu):
    lone, pair = np.array([[0.6, 0, 0.8]] * 3), np.array([[0, 1.0, 0], [0, -1, 0]])
    for rows, start in ((np.concatenate([lone, ROWS[:60, :3] - 3]), lone[:1]), (pair, pair[:0])):
        start = np.concatenate([start, -(ROWS[:2, :3] ** 2)])[: len(rows) // 2]
        options = {"metric": "cosine", "max_iter": 9}
        models = (fit(rows, len(start), start, device=each, **options) for each in ("gpu", "cpu"))
        assert_same_bits(*map(reference.bits, models))


def test_changes_from_another_stream_or_process_add_up(stand_in, cpu):
    from kmeans.kernels.devices import kernels_for

    def changes(kernels):
        passes = BlockPasses(kernels, block_on(kernels, ROWS))
        return passes.reassign(None, ROWS[:5], grid_for(cpu, 2 * len(ROWS), ROWS), COUNTING)

    here, expected = changes(kernels_for("gpu")), changes(cpu) + changes(cpu)
    sent = pickle.loads(pickle.dumps(here))
    assert_same_bits([here + here, here + sent, sent + here], [expected] * 3)
    with stand_in.cuda.Stream(non_blocking=True):
        assert not here.is_here
        assert_same_bits([here + here, here + changes(kernels_for("gpu"))], [expected] * 2)


@pytest.fixture
def packings(stand_in, monkeypatch):
    """The number of rows in each packing for the coarse screen."""
    from kmeans.kernels.gpu.tensor_screen import COARSE, Tiles

    fit(ROWS, 50, max_iter=1, device="gpu")  # the self-test packs too
    counts, fill = [], Tiles.fill

    def counting(packed, name, storage, frame, *source):
        if name == "pack_rows" and packed.n_parts == COARSE:
            counts.append(source[2] if source[-1] is None else int(source[-1][0]))
        return fill(packed, name, storage, frame, *source)

    monkeypatch.setattr(Tiles, "fill", counting)
    return counts


@pytest.mark.parametrize("limbs", [0, 2**20], ids=["means on the card", "means on the host"])
def test_rows_are_packed_once_a_fit(packings, monkeypatch, limbs):
    monkeypatch.setattr("kmeans.algorithms.totals.MOST_FOR_THE_HOST", limbs)
    monkeypatch.setattr("kmeans.kernels.gpu.search.SCRATCH_BYTES", 256 * 208)  # two slabs
    monkeypatch.setattr("kmeans.kernels.gpu.search.SCRATCH_SHARE", 0)
    on_gpu, on_cpu = (fit(ROWS, 50, max_iter=30, device=each) for each in ("gpu", "cpu"))
    assert (packings, reference.bits(on_gpu)) == ([len(ROWS)], reference.bits(on_cpu))
    assert on_gpu.n_iter > 4


def test_no_packing_is_kept_without_room_or_for_predictions(stand_in, packings, monkeypatch):
    from kmeans.kernels.gpu import search

    model = fit(ROWS, 50, device="cpu")
    monkeypatch.setattr(search, "packed", None)
    model.predict(ROWS, device="gpu")
    monkeypatch.setattr(stand_in.cuda.runtime, "memGetInfo", lambda: (2**29 + 100, 2**31))
    assert reference.bits(fit(ROWS, 50, device="gpu")) == reference.bits(model)
    assert len(packings) == 1 + 4 + 1


@pytest.mark.parametrize("capability", ["80", "90"])
def test_kept_rows_are_scored_in_place_or_gathered(stand_in, other_card, cpu, capability):
    from kmeans.kernels.devices import kernels_for
    from kmeans.kernels.gpu.search import assign

    other_card(capability)
    rows = np.tile(ROWS, 3)[:300]
    block, hint, tallies = block_on(kernels_for("gpu"), rows), None, []
    for shift in (0, 0.2, 0.201):
        centroids = rows[:50] / 2 + shift
        hint = assign(block, centroids, hint)
        assert_same_bits(hint.labels, cpu.assign(block_on(cpu, rows), centroids, None).labels)
        tallies.append(hint.tally.get()[[0, 3]].tolist())
    first, (opened, screened), last = tallies
    assert first == [300, 300]
    assert 150 < opened < screened == 300
    assert 0 < last[0] == last[1] < 100


def test_a_frame_lasts_until_the_centroids_leave_it(gpu):
    block, hint, frames = block_on(gpu, ROWS + 20), None, []
    for centroids in (ROWS[:6] / 100, ROWS[:6] + 20, ROWS[6:12] + 20):
        hint = gpu.assign(block, centroids, hint)
        frames.append(hint.targets.frame)
    assert frames[0] is not frames[1] is frames[2]
