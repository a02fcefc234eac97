"""Each screen keeps its bound, does its share of the work, and changes no label."""

import numpy as np
import pytest

import kmeans
from kmeans.kernels.devices import kernels_for
from tests import reference
from tests.kernels.gpu.cases import CASES, assert_same_bits, block_on


def lengthened(rows, centroids):
    """The same ties and scales, in rows long enough for the tensor cores."""
    return np.tile(rows[:150], 6)[:, :19], np.tile(centroids, 6)[:, :19]


def worst_rounding(d):
    """Every value is rounded the same way by nearly half a place, and products share a sign."""
    signs = np.repeat([[1.0], [-1.0], [0.0]], d, axis=1)
    rng = np.random.default_rng(0)
    centroids = np.repeat(signs, (3, 3, 1), axis=0) * (1 + rng.uniform(0.9, 1, (7, d)) * 2.0**-11)
    centroids[1:3] *= [[1.125], [2]]
    return signs[:1] * (1 + rng.uniform(0.9, 1, (20, d)) * 2.0**-11), centroids


def ragged(n, d, k):
    rows = reference.blobs(n + k, d, 9)
    return rows[:n], rows[n:]


LONG = {name: lengthened(*case) for name, case in CASES.items() if not name.startswith("n=")}
LONG |= {f"worst rounding, d={d}": worst_rounding(d) for d in (32, 1024)}
LONG |= {
    f"n={n},d={d},k={k}": ragged(n, d, k)
    for n, d, k in [(1, 16, 1), (128, 32, 128), (129, 33, 129), (5, 128, 700), (7, 129, 257)]
}


def searched(gpu, name, rows, centroids):
    """Labels and bounds from one screen, in the rows' own units, and its tally."""
    from kmeans.kernels.gpu.search import search
    from kmeans.kernels.gpu.targets import Centroids

    block = block_on(gpu, rows)
    targets = Centroids.of(centroids).for_block(block)
    bounds, tally = search(block, targets, [getattr(targets, name)])
    return [array.get() for array in bounds], targets.frame.scale, tally.tolist()[:3]


def assert_exact_and_bounded(gpu, cpu, name, rows, centroids):
    (labels, upper, lower), scale, _ = searched(gpu, name, rows, centroids)
    assert_same_bits(labels, cpu.assign(block_on(cpu, rows), centroids, None).labels)
    scaled = (array.astype("f8") * scale for array in (rows, centroids))
    distances, own = np.sqrt(reference.squared_distances(*scaled)), (np.arange(len(rows)), labels)
    assert np.all(distances[own] <= upper)
    distances[own] = np.inf
    assert np.all(lower <= distances.min(axis=1))


@pytest.mark.parametrize("name", ["fma", "coarse", "split"])
@pytest.mark.parametrize(("rows", "centroids"), LONG.values(), ids=LONG)
def test_a_screen_of_long_rows(gpu, cpu, name, rows, centroids):
    assert_exact_and_bounded(gpu, cpu, name, rows, centroids)


@pytest.mark.parametrize("name", ["coarse", "split"])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 16, 1), (65, 33, 257), (700, 70, 3), (260, 161, 5), (3, 513, 260)]
)
def test_hopper(stand_in, cpu, other_card, name, n, d, k):
    """Rows that rotate through their slots, and ones that are partly fetched again."""
    other_card("90")
    assert_exact_and_bounded(kernels_for("gpu"), cpu, name, *ragged(n, d, k))


def test_centroids_beyond_the_range_of_the_rows(gpu, cpu):
    rows, centroids = ragged(40, 3, 5)
    centroids = centroids * np.array([[1], [1e60], [1], [1], [1]])
    assert_same_bits(*(k.assign(block_on(k, rows), centroids, None).labels for k in (gpu, cpu)))


@pytest.mark.parametrize("d", [1, 3, 4, 7, 8, 15, 16, 31, 32, 68])
def test_the_fma_screen(gpu, cpu, d):
    assert_exact_and_bounded(gpu, cpu, "fma", *ragged(300, d, 37))


@pytest.mark.parametrize(("name", "d"), [("fma", 3), ("coarse", 16), ("split", 16)])
@pytest.mark.parametrize(
    "places", [range(20), range(0, 32, 8), range(0, 512, 128)], ids=["many", "a tile", "a thread"]
)
def test_more_near_ties_than_a_list_holds(gpu, cpu, name, d, places):
    rng = np.random.default_rng(0)
    rows, centroids = 1e-9 * rng.normal(size=(60, d)), rng.normal(size=(400, d))
    centroids *= 3 / np.linalg.norm(centroids, axis=1, keepdims=True)
    centroids[places] /= 3
    assert_exact_and_bounded(gpu, cpu, name, rows, centroids)


@pytest.mark.parametrize("outlier", [1, 1e12], ids=["plain", "with an outlier"])
@pytest.mark.parametrize(
    ("name", "d", "most_doubtful"),
    [("fma", 5, 2), ("fma", 40, 2), ("coarse", 40, 25), ("split", 40, 2)],
)
def test_a_screen_labels_nearly_every_row_itself(gpu, name, d, most_doubtful, outlier):
    rows, centroids = ragged(250, d, 140)
    rows[0] *= outlier
    centroids[0] = rows[0]
    taken, doubtful, left = searched(gpu, name, rows, centroids)[-1]
    assert taken == len(rows)
    assert doubtful + left <= most_doubtful
    assert left <= 5


def test_cards_without_these_tensor_cores(stand_in, cpu, other_card):
    other_card("75")
    for name in ("coarse", "split"):
        assert_exact_and_bounded(kernels_for("gpu"), cpu, name, *ragged(131, 45, 133))


def test_a_card_that_is_too_old_is_named(stand_in, other_card):
    other_card("61")
    with pytest.raises(RuntimeError, match="sm_61, and the kernels need sm_70"):
        kernels_for("gpu").extent(stand_in.zeros((1, 1)))


def epochs(gpu, cpu, rows, centroids, count):
    """Lloyd's epochs, each checked against the CPU. Yields the GPU's hints."""
    block, hint = block_on(gpu, rows), None
    for _ in range(count):
        hint = gpu.assign(block, centroids, hint)
        labels = cpu.assign(block_on(cpu, rows), centroids, None).labels
        assert_same_bits(hint.labels, labels)
        yield hint
        sums = np.zeros(centroids.shape)
        np.add.at(sums, labels, rows)
        counts = np.bincount(labels, minlength=len(centroids))[:, np.newaxis]
        centroids = np.where(counts, sums / np.maximum(counts, 1), centroids).astype("f4")


@pytest.mark.parametrize("d", [2, 20])
def test_late_epochs_skip_most_rows(gpu, cpu, d):
    rows = reference.blobs(600, d, 6, spread=0.5)
    screened = [hint.tally.get()[0] for hint in epochs(gpu, cpu, rows, rows[:6], 12)]
    assert screened[0] == len(rows)
    assert screened[-1] < len(rows) / 4


def test_bounds_are_dropped_when_the_scale_changes(gpu, cpu):
    rows, centroids = ragged(100, 3, 5)
    far = np.concatenate([centroids[:4], 1e9 * centroids[4:]])
    block, hint = block_on(gpu, rows), None
    for current in (centroids, far, centroids):
        hint = gpu.assign(block, current, hint)
        assert_same_bits(hint.labels, cpu.assign(block_on(cpu, rows), current, None).labels)
        assert hint.tally.get()[0] == len(rows)


@pytest.mark.parametrize(
    ("separation", "split_epochs"), [(0, [0, 0, 0, 0, 0]), (60, [0, 1, 2, 0, 1])]
)
def test_low_contrast_takes_the_split_screen(gpu, cpu, monkeypatch, separation, split_epochs):
    monkeypatch.setattr("kmeans.kernels.gpu.search.COARSE_RETRY", 2)
    rows = reference.blobs(300, 20, 4)
    rows += separation * (np.arange(300) % 4 - 1.5).astype("f4")[:, np.newaxis] ** 3
    block, hint, chosen = block_on(gpu, rows), None, []
    for centroids in rows[:250].reshape(5, 50, 20):
        hint = gpu.assign(block, centroids, hint)
        assert_same_bits(hint.labels, cpu.assign(block_on(cpu, rows), centroids, None).labels)
        chosen.append(hint.split_epochs)
    assert chosen == split_epochs


@pytest.mark.parametrize(("d", "k"), [(20, 5), (330, 50)], ids=["few centroids", "large means"])
def test_a_whole_fit_of_long_rows(gpu, d, k):
    rows = reference.blobs(120, d, 5, dtype="f2")
    init = "k-means||" if k < 10 else np.resize(rows[: k - 1], (k, d))  # with an empty cluster
    on_gpu, on_cpu = (
        kmeans.fit(rows, k, init=init, max_iter=3, device=device) for device in ("gpu", "cpu")
    )
    assert reference.bits(on_gpu) == reference.bits(on_cpu)
    assert_same_bits(on_gpu.predict(rows, device="gpu"), on_cpu.predict(rows, device="cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", ["hardware"], indirect=True)
@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(300_001, 3, 256), (100_001, 128, 1000), (40_001, 770, 300), (200_001, 64, 16)],
)
def test_a_full_card_has_no_races(gpu, cpu, dtype, n, d, k):
    rows = reference.blobs(n, d, k, dtype=dtype)
    *_, last = epochs(gpu, cpu, rows, rows[:k].astype("f4"), 3)
    assert last.tally.get()[2] < n / 10
