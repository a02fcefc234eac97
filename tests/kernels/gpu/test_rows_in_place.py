"""Float16 rows about zero go to the tensor cores as they are."""

from functools import cache, partial

import numpy as np
import pytest

import kmeans
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.gpu import compiler
from tests import reference
from tests.kernels.gpu.cases import assert_same_bits, block_on
from tests.kernels.gpu.test_screens import assert_exact_and_bounded, epochs, searched
from tests.kernels.gpu.traffic import traffic


def halves(n, d, k, size=1.0):
    """Rows, and centroids whose middle is zero."""
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(k, d)).astype("f4") * size
    rows = centroids[rng.integers(0, k, n)] + rng.normal(size=(n, d)) * size
    return rows.astype("f2"), centroids


def launches_of(cupy, function):
    function()  # the self-tests
    with traffic(cupy) as counts:
        return function(), counts.launches


@pytest.mark.parametrize("capability", ["75", "80", "90"])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 32, 49), (700, 96, 50), (129, 160, 257), (3, 544, 260), (260, 32, 600)]
)
def test_ragged_sizes_on_each_kind_of_card(stand_in, cpu, other_card, capability, n, d, k):
    other_card(capability)
    with traffic(stand_in) as counts:
        assert_exact_and_bounded(kernels_for("gpu"), cpu, "coarse", *halves(n, d, k))
    assert "pack_rows" not in counts.launches


@pytest.fixture
def however_small(gpu, monkeypatch):
    monkeypatch.setattr("kmeans.kernels.gpu.frame.LEAST_HALF", 0)


@pytest.mark.usefixtures("however_small")
@pytest.mark.parametrize("size", [1e-7, 3e-5, 1e-3, 1e4])
def test_rows_of_every_size(gpu, cpu, size):
    rows, centroids = halves(150, 64, 60, size)
    rows[0], rows[1, 3:] = 0, 0
    assert_exact_and_bounded(gpu, cpu, "coarse", rows, centroids)


@pytest.mark.usefixtures("however_small")
@pytest.mark.parametrize("size", [1e-30, 1e11, 1e30])
def test_centroids_of_another_size(gpu, cpu, size):
    rows, centroids = halves(50, 32, 60)
    for each in rows, rows * 0:
        assert_exact_and_bounded(gpu, cpu, "coarse", each, centroids * np.float32(size))


def test_unit_embeddings_are_nearly_all_labelled_by_the_screen(gpu):
    _, doubtful, left = searched(gpu, "coarse", *halves(100, 768, 64, 0.025))[-1]
    assert doubtful + left <= 3


@pytest.mark.parametrize("has_room", [True, False])
def test_a_fit_and_a_prediction_pack_only_what_the_screen_leaves(stand_in, monkeypatch, has_room):
    rows, start = halves(400, 32, 50)
    fit = partial(kmeans.fit, rows, 50, init=start, max_iter=4, tol=0)
    expected = fit(device="cpu")
    if not has_room:
        monkeypatch.setattr(stand_in.cuda.runtime, "memGetInfo", lambda: (2**29 + 100, 2**31))
    model, launches = launches_of(stand_in, fit)
    assert reference.bits(model) == reference.bits(expected)
    n_passes = model.n_iter + (not model.converged)
    assert launches.count("measure_halves") == (1 if has_room else n_passes)
    assert (launches.count("pack_rows"), launches.count("gather_rows")) == (n_passes, 0)

    labels, launches = launches_of(stand_in, partial(model.predict, rows, device="gpu"))
    assert_same_bits(labels, model.predict(rows, device="cpu"))
    assert (launches.count("measure_halves"), launches.count("pack_rows")) == (1, 1)


@pytest.mark.parametrize("reason", [None, "far from zero", "faint", "ragged", "misaligned"])
def test_other_rows_are_packed(gpu, cpu, reason):
    rows, centroids = halves(
        200, 40 if reason == "ragged" else 32, 50, 1e-3 if reason == "faint" else 1
    )
    if reason == "far from zero":
        rows, centroids = rows + 2, centroids + 2
    given = gpu.adopt(np.append(np.float16(0), rows))[1:] if reason == "misaligned" else rows
    block = block_on(gpu, rows)
    block = type(block)(gpu.adopt(given.reshape(rows.shape)), block.magnitude)
    hint = gpu.assign(block, centroids, None)
    assert hint.kept.pairs.nbytes == (
        0 if reason is None else 256 * 64 * (1 + (reason == "ragged"))
    )
    assert_same_bits(hint.labels, cpu.assign(block_on(cpu, rows), centroids, None).labels)


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", ["hardware"], indirect=True)
@pytest.mark.parametrize(("n", "d", "k"), [(100_001, 128, 1000), (40_001, 768, 600)])
def test_a_full_card_has_no_races(gpu, cpu, n, d, k):
    *_, last = epochs(gpu, cpu, *halves(n, d, k), 3)
    assert last.kept.n_parts == 0


@pytest.fixture
def assert_refused(stand_in, monkeypatch):
    from kmeans.kernels.gpu import self_test

    def check():
        with pytest.raises(RuntimeError, match="rows in place gave wrong"):
            self_test._check(0, np.dtype("f2"), "in place")

    monkeypatch.setattr(self_test, "_check", cache(self_test._check.__wrapped__))
    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("halves.cu", "norm * scale * scale", "norm * scale * scale * 1.01"),
        ("halves.cu", "0x1p-3f", "0"),
        ("operands.cuh", "open_rows[min(i, n_open - 1)]", "min(i, n_open - 1)"),
        ("warpgroup_pipeline.cuh", "if (ring.lacks_rows(tile, step))", "if (tile == 0)"),
    ],
    ids=["a norm is off", "subnormals are forgotten", "no queue", "rows are not fetched again"],
)
def test_the_self_test_finds_a_fault(other_card, monkeypatch, assert_refused, name, right, wrong):
    other_card("90")
    files = compiler.sources()
    faulty = {**files, name: files[name].replace(right, wrong)}
    monkeypatch.setattr(compiler, "sources", lambda: faulty)
    assert_refused()
