"""Any array reaches the device contiguous, in its storage dtype, with its values."""

import numpy as np
import pytest

from kmeans.kernels.arrays import is_cupy
from tests.kernels.gpu.cases import CASES, assert_same_bits, random_rows

ROWS = random_rows("f4", 10, 6)
NATIVE = {
    "as it is": ROWS,
    "subnormal": CASES["float32*1e-40"][0],
    "bool": ROWS > 0,
    "float16": ROWS.astype("f2"),
    "int8": random_rows("i1", 10, 6),
    "int64": random_rows("i8", 10, 6),
    "uint64": random_rows("u8", 10, 6),
    "no rows": ROWS[:0],
}
HOST_ONLY = {
    "read-only": np.broadcast_to(ROWS[0], (4, 6)),
    "byte-swapped": ROWS.astype(ROWS.dtype.newbyteorder()),
    "long double": ROWS.astype(np.longdouble) / 3,
    "one column": ROWS[:, 0],
}
HOST = NATIVE | HOST_ONLY
LAYOUTS = {"whole": lambda a: a, "transposed": lambda a: a.T, "strided": lambda a: a[::-2, ::2]}

every_layout = pytest.mark.parametrize("view", LAYOUTS.values(), ids=LAYOUTS)


def assert_adopted(adopted, expected):
    assert is_cupy(adopted)
    assert adopted.flags.c_contiguous
    assert_same_bits(adopted, expected)


@pytest.mark.parametrize("array", HOST.values(), ids=HOST)
def test_a_host_array(gpu, cpu, array, monkeypatch):
    monkeypatch.setattr("kmeans.kernels.gpu.transfer.STAGING_BYTES", 160)
    for view in (array, array.T, array[::-2]):
        assert_adopted(gpu.adopt(view), cpu.adopt(view))


@every_layout
@pytest.mark.parametrize("array", NATIVE.values(), ids=NATIVE)
def test_a_device_array(gpu, cpu, array, view):
    assert_adopted(gpu.adopt(view(gpu.xp.asarray(array))), cpu.adopt(view(array)))


@every_layout
@pytest.mark.parametrize("name", ["as it is", "int64"])
def test_an_array_on_another_gpu(gpu, cpu, name, view):
    if gpu.xp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with gpu.xp.cuda.Device(1):
        array = view(gpu.xp.asarray(NATIVE[name]))
    adopted = gpu.adopt(array)
    assert adopted.device.id == 0
    assert_adopted(adopted, cpu.adopt(view(NATIVE[name])))


def test_a_buffer_is_not_refilled_before_the_device_has_read_it(stand_in, monkeypatch):
    from kmeans.kernels.gpu.transfer import upload

    monkeypatch.setattr("kmeans.kernels.gpu.transfer.STAGING_BYTES", 48)
    assert_same_bits(upload(ROWS, np.float32), ROWS)
    monkeypatch.setattr(stand_in.cuda.Event, "synchronize", lambda event: None)
    assert_same_bits(upload(ROWS[:4], np.float32), ROWS[:4])  # two pieces need no wait
    with pytest.raises(RuntimeError, match="in flight"):
        upload(ROWS, np.float32).get()


def test_an_adopted_array_is_not_copied(gpu):
    adopted = gpu.adopt(ROWS)
    assert gpu.adopt(adopted) is adopted


def test_an_array_that_was_not_adopted_is_refused(gpu):
    with pytest.raises(ValueError, match="C-contiguous"):
        gpu.extent(gpu.xp.asarray(ROWS).T)
