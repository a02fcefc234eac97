"""The emulator refuses what a GPU would get wrong, or its other tests would prove little."""

import os
import pickle
import sys

import dask.array as da
import numpy as np
import pytest
from distributed.protocol import deserialize, serialize

from kmeans.kernels.arrays import is_cupy
from kmeans.kernels.devices import kernels_for
from tests import emulator
from tests.emulator.build import build_library

KERNELS = """
#define KERNEL extern "C" void
KERNEL reverse(int* out) {
    __shared__ int numbers[64];
    numbers[threadIdx.x] = blockIdx.x * 64 + threadIdx.x;
    __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = numbers[63 - threadIdx.x];
}
KERNEL diverge(int* out) {
    const unsigned lane = threadIdx.x % 32;
    out[blockIdx.x * 64 + threadIdx.x] =
        lane < 8 ? __shfl_xor_sync(0xff, lane, 4) : __ballot_sync(0xffffff00, lane == 9);
}
KERNEL skip_a_barrier(int*) { if (threadIdx.x) __syncthreads(); }
KERNEL skip_a_shuffle(int*) { if (threadIdx.x) __shfl_xor_sync(0xffffffff, 0, 1); }
KERNEL read_outside_the_mask(int*) { if (threadIdx.x < 8) __shfl_xor_sync(0xff, 0, 8); }
KERNEL leave_out_its_own_lane(int*) { __ballot_sync(1, true); }
KERNEL copy_in_two_groups(int* out) {
    extern __shared__ int ring[];
    if (threadIdx.x || blockIdx.x) return;
    for (int group = 0; group < 2; ++group) {
        out[4 * group] = 7;
        ptx::cp_async_cg_shared_global(16 * group, __cvta_generic_to_global(out + 4 * group), 16);
        ptx::cp_async_commit_group();
    }
    ptx::cp_async_wait_group(1);
    out[8] = ring[0], out[9] = ring[4];
}
KERNEL round_to_halves(int* out) {
    const int i = blockIdx.x * 64 + threadIdx.x;
    unsigned short half;
    ptx::cvt_rn_f16_f32(half, __int_as_float(out[i]));
    out[i] = half;
}
"""


@pytest.fixture
def run(stand_in):
    module = stand_in.cuda.Module()
    module.load(os.fsencode(build_library(KERNELS, {})))

    def run(name, dtype=np.int32, given=0):
        out = stand_in.full(128, given, dtype)
        module.get_function(name)((2,), (64,), (out,), shared_mem=32)
        return out.tolist()

    return run


def test_shuffles_and_votes_keep_to_their_masks(run):
    assert run("diverge") == ([4, 5, 6, 7, 0, 1, 2, 3] + [1 << 9] * 24) * 4


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("skip_a_barrier", "deadlock"),
        ("skip_a_shuffle", "deadlock"),
        ("read_outside_the_mask", "outside its mask"),
        ("leave_out_its_own_lane", "not in its own mask"),
    ],
)
def test_a_fault_is_reported_and_barriers_work_after_it(run, name, fault):
    with pytest.raises(RuntimeError, match=fault):
        run(name)
    assert run("reverse") == [*range(63, -1, -1), *range(127, 63, -1)]


def test_a_copy_lands_only_when_it_is_waited_for(run):
    assert run("copy_in_two_groups")[8:10] == [7, -1]


def test_halves_round_as_numpy_does(run):
    ties = (1 + np.arange(8) * 2.0**-11) * 2.0 ** np.array([[-25], [-24], [-15], [-14], [0], [15]])
    others = np.random.default_rng(0).normal(size=76) * 10.0 ** np.linspace(-9, 4, 76)
    values = np.concatenate([ties.ravel(), others, [-0.0, 2047.9, 65519, 65520]]).astype("f4")
    with np.errstate(over="ignore"):
        expected = values.astype("f2").view("u2").tolist()
    assert run("round_to_halves", given=values.view("i4")) == expected


def test_an_argument_of_the_wrong_type_is_refused(run):
    with pytest.raises(TypeError, match=r"takes \*i4"):
        run("reverse", np.int64)


@pytest.mark.parametrize(
    "mix",
    [
        lambda device, host: np.asarray(device),
        lambda device, host: device + host,
        lambda device, host: host * device,
        lambda device, host: host[device],
        lambda device, host: np.concatenate([device, host]),
    ],
)
def test_host_and_device_arrays_do_not_mix(gpu, mix):
    with pytest.raises(TypeError):
        mix(gpu.xp.arange(3), np.arange(3))


def test_cupy_itself_flushes_float32_subnormals(gpu):
    tiny = np.array([1e-40])
    narrow, wide = gpu.xp.asarray(tiny.astype("f4")), gpu.xp.asarray(tiny)
    assert narrow.copy().get() > 0
    assert not (narrow > 0).any()
    assert narrow.astype("f8").get() == 0
    assert wide.astype("f4").get() == 0
    narrow[:] = wide
    assert narrow.get() == 0


def test_arrays_travel_and_serve_as_chunks(stand_in):
    host = np.arange(60.0).reshape(12, 5)
    device = stand_in.asarray(host)
    for copy in (
        pickle.loads(pickle.dumps(device)),
        deserialize(*serialize(device)),
        da.from_array(stand_in.concatenate([device] * 2), chunks=(5, 2))[12:].rechunk(-1).compute(),
    ):
        assert is_cupy(copy)
        np.testing.assert_array_equal(copy.get(), host)


def test_the_emulator_names_itself_and_leaves_nothing_behind():
    before = kernels_for("auto").name, sys.modules.get("cupy"), dict(os.environ)
    with emulator.emulated_gpu() as cupy:
        with emulator.emulated_gpu() as nested:
            assert nested is cupy
        assert kernels_for("auto").name == "gpu (emulated on the CPU)"
    assert (kernels_for("auto").name, sys.modules.get("cupy"), dict(os.environ)) == before
