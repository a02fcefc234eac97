"""Under cosine and standardize, a GPU divides the rows as it reads them: nobody keeps a copy."""

from functools import cache, partial
from unittest import mock

import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.engine.passes.visits import Visit
from kmeans.engine.placement.budget import Budget
from kmeans.engine.placement.placement import Placement
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import Conversion
from tests import clusters, reference
from tests.kernels.gpu.cases import assert_same_bits, random_rows, random_weights
from tests.kernels.gpu.traffic import traffic, without_kernel

WAYS = [{"metric": "cosine"}, {"standardize": True}]
POINTS = reference.blobs(300, 20, 4) + 3


def assert_divided_as_on_the_cpu(gpu, rows, scale):
    preparation = Preparation("cosine") if scale is None else Preparation(scale=scale)
    conversion = Conversion(preparation, working_dtype(rows.dtype))
    divided, expected = (
        Visit(gpu, rows, conversion=conversion).rows,
        preparation.rows(rows, conversion.dtype),
    )
    assert_same_bits(divided[3:][gpu.xp.arange(len(rows) - 3)], expected[3:])


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("f2", 1), *(("f4", s) for s in (1, 1e-42, 1e-30, 1e35)), ("f8", 1e-320), ("f8", 1e300)],
)
def test_quotients_of_every_size(gpu, dtype, size):
    rows = (random_rows(dtype, 200, 19) * size).astype(dtype)
    rows[5, :2], rows[:, 2] = (0.0, -0.0), rows.max()
    for scale in None, np.geomspace(1e-2, 1e45, 19), np.geomspace(1e-45, 1, 19):
        assert_divided_as_on_the_cpu(gpu, rows, scale)


def test_quotients_that_are_almost_half_way_between_two_floats(gpu):
    rng, d = np.random.default_rng(0), 20_000
    values, below = rng.uniform(1, 2, (2, d)).astype("f4")
    offsets = rng.choice([-1, 0, 1], d) * 2.0 ** rng.uniform(-54, -40, d)
    scale = values / (below.astype("f8") + 2.0**-24 + offsets)
    assert_divided_as_on_the_cpu(gpu, np.tile(values, (4, 1)), scale)


@pytest.fixture
def no_copies(gpu):
    """A context in which neither side may prepare rows, once the self-tests have."""
    for way in WAYS:
        kmeans.fit(POINTS[:9], 2, effort=0, device="gpu", **way)
    return mock.patch.object(Preparation, "write", side_effect=AssertionError("a copy is made"))


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("place", ["card", "host", "chunks on the card", "chunks on the host"])
def test_neither_side_makes_a_copy(gpu, no_copies, way, place):
    def results(rows, device):
        model = kmeans.fit(rows, 3, max_iter=3, effort=0, device=device, **way)
        labels, distances = (each(rows, device=device) for each in (model.predict, model.transform))
        newer = model.update(rows, device=device)
        return [reference.bits(model), reference.bits(newer), *da.compute(labels, distances)]

    rows, expected = gpu.xp.asarray(POINTS) if "card" in place else POINTS, results(POINTS, "cpu")
    if "chunks" in place:
        rows = da.from_array(rows, (170, -1), name=place, asarray=False)
    with no_copies:
        assert_same_bits(results(rows, "gpu"), expected)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"k": 4, "sample_weight": random_weights(300), "missing": "skip"},
        {"k": 50, "init": np.resize(POINTS[:48], (50, 20))},  # tensor cores, and empty clusters
        {"k": 3, "init": "k-means||", "max_samples": 100},
        {"k": 3, "init": "random", "persist": False},
    ],
    ids=["the default start", "large k", "a sample", "streamed"],
)
def test_every_kind_of_fit(gpu, no_copies, way, options):
    fit = partial(kmeans.fit, da.from_array(POINTS, (170, -1)) * 1, max_iter=3, **way, **options)
    expected = fit(device="cpu")
    with no_copies:
        assert reference.bits(fit(device="gpu")) == reference.bits(expected)


def test_float16_embeddings_are_uploaded_as_they_are(stand_in):
    rows = reference.blobs(400, 256, 3, dtype="f2")
    fit = partial(kmeans.fit, k=2, init=rows[:2], max_iter=2, metric="cosine")
    fit(rows[:9])  # the self-tests
    with traffic(stand_in) as counts:
        model = fit(rows)
    assert rows.nbytes < counts.sent < 1.1 * rows.nbytes
    assert counts.launches.count("row_divisors") == 1
    assert reference.bits(model) == reference.bits(fit(rows, device="cpu"))


@pytest.mark.cluster
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_on_workers(stand_in, way):
    fit = partial(kmeans.fit, POINTS, 3, effort=0, max_iter=3, **way)
    with clusters.in_this_process(2, 1) as client, traffic(stand_in) as counts:
        model = fit(client=client)
    assert {"row_divisors", "column_divisors"} & set(counts.launches)
    assert reference.bits(model) == reference.bits(fit(device="cpu"))


def test_a_cpu_that_joins_the_gpus_prepares_its_own_rows(cpu):
    cosine, dtype = Preparation("cosine"), np.dtype("f4")
    visit = Visit(cpu, POINTS.astype("f2"), conversion=Conversion(cosine, dtype))
    assert_same_bits(visit.rows, cosine.rows(visit.given, dtype))
    assert visit.rows is visit.rows


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(("declared", "actual"), [("f8", "f4"), ("f4", "f8")])
def test_chunks_of_another_dtype_than_declared(gpu, way, declared, actual):
    rows = da.from_array(POINTS.astype(actual) / 3, (170, -1)).map_blocks(np.copy, dtype=declared)
    fit = partial(kmeans.fit, rows, 3, effort=0, max_iter=2, **way)
    assert reference.bits(fit(device="gpu")) == reference.bits(fit(device="cpu"))


def test_lengths_are_found_once_even_if_the_host_is_short_of_memory(stand_in, monkeypatch):
    monkeypatch.setattr(Placement, "_budget", lambda *_: Budget(hint_bytes=20))
    fit = partial(kmeans.fit, POINTS, 3, effort=0, max_iter=3, metric="cosine")
    fit()  # the self-tests
    with traffic(stand_in) as counts:
        fit()
    assert counts.launches.count("row_divisors") == 1


@pytest.mark.parametrize(
    "name",
    [
        *("row_divisors", "column_divisors", "copy_rows", "measure_extent", "label_distances"),
        *("all_distances", "move_sums", "hash_rows", "enter_rows", "pack_rows", "settle"),
        *("search_all", "screen_short_rows", "screen_long_rows"),
    ],
)
def test_the_self_test_finds_a_kernel_that_misreads_divided_rows(stand_in, monkeypatch, name):
    from kmeans.kernels.gpu import division_check

    check = cache(division_check._check.__wrapped__)
    launch = stand_in.cuda.function.Function.__call__

    def misreading(function, grid, block, arguments, **options):
        if function._name == name:
            arguments = [each * 0 if is_divisors(each) else each for each in arguments]
        launch(function, grid, block, arguments, **options)

    def is_divisors(array):
        return isinstance(array, stand_in.ndarray) and array.shape == (division_check.N_ROWS, 2)

    fault = mock.patch.object(stand_in.cuda.function.Function, "__call__", misreading)
    with (
        without_kernel(stand_in, name) if name == "column_divisors" else fault,
        pytest.raises(RuntimeError, match="failed the self-test"),
    ):
        check(0, np.dtype("f4"), name != "column_divisors")
