"""A card or a kernel that is at fault stops the fit. It never yields labels."""

import ctypes
import os
from functools import cache

import numpy as np
import pytest

import kmeans
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.gpu import compiler
from tests import reference
from tests.kernels.gpu.cases import block_on
from tests.kernels.gpu.traffic import without_kernel


@pytest.fixture(autouse=True)
def _first_use(stand_in, monkeypatch):
    from kmeans.kernels.gpu import self_test

    monkeypatch.setattr(self_test, "_check", cache(self_test._check.__wrapped__))


def assert_refused(d, culprit):
    gpu, rows = kernels_for("gpu"), reference.blobs(50, d, 3)
    with pytest.raises(RuntimeError, match=f"failed the self-test: {culprit} gave wrong"):
        gpu.assign(block_on(gpu, rows), rows, None)


def test_tensor_cores_that_keep_one_bit_less_than_the_proof_assumes():
    library = ctypes.CDLL(
        os.fsdecode(compiler.compile_kernels(compiler.TENSOR_SCREENS[2], "sm_80").cubin)
    )
    bits = ctypes.c_int.in_dll(library, "accumulator_bits")
    bits.value, assumed = 23, bits.value
    try:
        assert_refused(30, "the split screen")
    finally:
        bits.value = assumed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("tile == 0 || !holds(step)", "tile == 0"),
        ("pipeline.ring.next_rows();", ""),
    ],
    ids=["rows are not fetched again", "slots do not rotate"],
)
def test_a_fault_in_the_pipeline_of_hopper(other_card, monkeypatch, right, wrong):
    other_card("90")
    name, files = "warpgroup_pipeline.cuh", compiler.sources()
    faulty = {**files, name: files[name].replace(right, wrong)}
    monkeypatch.setattr(compiler, "sources", lambda: faulty)
    assert_refused(30, r"the \w+ screen")


def test_a_bound_that_is_too_tight(monkeypatch):
    monkeypatch.setattr(
        "kmeans.kernels.gpu.tensor_screen.errors", lambda d, n_parts: (1e-5, 1e-5, 0.0)
    )
    assert_refused(30, "the coarse screen")


@pytest.mark.parametrize(
    ("name", "culprit"),
    [
        ("search_all", "the plain kernel"),
        ("screen_short_rows", "the fma screen"),
        ("screen_long_rows", "the fma screen"),
        ("collect", "the fma screen"),
        ("settle", "the fma screen"),
        ("prune", "pruning"),
    ],
)
def test_a_kernel_that_does_nothing(stand_in, monkeypatch, name, culprit):
    with without_kernel(stand_in, name):
        assert_refused(3, culprit)


def test_a_gather_that_does_nothing(stand_in):
    with without_kernel(stand_in, "gather_rows"):
        assert_refused(30, "the screen of kept rows")


@pytest.mark.parametrize(
    "name", ["step_means", "add_to_means", "paired_distances", "to_float32", "to_float64"]
)
def test_a_step_that_does_nothing(stand_in, name):
    from kmeans.kernels.gpu.step_check import require_sound_means

    with without_kernel(stand_in, name), pytest.raises(RuntimeError, match="failed the self-test"):
        require_sound_means.__wrapped__(0)


@pytest.mark.parametrize(
    "name", ["measure_extent", "label_distances", "all_distances", "bin_values", "move_sums"]
)
def test_a_measure_that_does_nothing_stops_even_a_small_prediction(stand_in, monkeypatch, name):
    from kmeans.kernels.gpu import measures

    monkeypatch.setattr(measures, "_check", cache(measures._check.__wrapped__))
    model = kmeans.Model.from_centroids(np.eye(3))
    with without_kernel(stand_in, name), pytest.raises(RuntimeError, match=f"test: {name} gave"):
        model.predict(np.eye(3), device="gpu")


def test_fits_and_predictions_fail_every_time_and_the_cpu_still_works(monkeypatch):
    from kmeans.kernels.gpu import fma_screen

    monkeypatch.setattr(fma_screen, "errors", lambda d: (-1e-3, 0.0))
    rows = reference.blobs(50, 3, 3)
    model = kmeans.fit(rows, 3, init=rows[:3], device="cpu")
    with pytest.raises(RuntimeError, match="self-test"):
        kmeans.fit(rows, 3, init=rows[:3], device="auto")
    with pytest.raises(RuntimeError, match="self-test"):
        model.predict(rows, device="auto")
    assert np.array_equal(
        model.predict(rows, device="cpu"), reference.labels(rows, model.centroids)
    )
