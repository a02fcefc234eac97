"""A process without a GPU says why, and one with a broken GPU does not pass for a CPU worker."""

import sys
from unittest import mock

import pytest

from kmeans.kernels.devices import kernels_for
from kmeans.kernels.gpu import unavailable_reason


def fail_with(cupy, monkeypatch, status, driver_version):
    runtime = cupy.cuda.runtime
    error = runtime.CUDARuntimeError(status)
    monkeypatch.setattr(runtime, "getDeviceCount", mock.Mock(side_effect=error))
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver_version)


def assert_falls_back(reason):
    assert reason in unavailable_reason()
    assert kernels_for("auto").name.startswith("cpu")
    with pytest.raises(ValueError, match=reason):
        kernels_for("gpu")


def test_a_gpu_is_chosen_if_there_is_one(gpu):
    assert kernels_for("auto").name.startswith("gpu (")
    assert kernels_for("cpu").name.startswith("cpu")


@pytest.mark.parametrize("visible", ["", "-1"])
def test_hidden_gpus(stand_in, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert_falls_back("CUDA_VISIBLE_DEVICES hides every GPU")


def test_no_cupy(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_falls_back("CuPy is not installed")


@pytest.mark.parametrize(
    ("status", "driver_version", "reason"),
    [(35, 0, "no NVIDIA driver"), (34, 0, "no NVIDIA driver"), (100, 13000, "finds no GPU")],
)
def test_cupy_on_a_machine_without_a_gpu(stand_in, monkeypatch, status, driver_version, reason):
    fail_with(stand_in, monkeypatch, status, driver_version)
    assert_falls_back(reason)


@pytest.mark.parametrize("status", [35, 803, 999], ids=["old driver", "mixed drivers", "unknown"])
def test_a_broken_set_up_is_an_error(stand_in, monkeypatch, status):
    fail_with(stand_in, monkeypatch, status, driver_version=11080)
    with pytest.raises(RuntimeError, match=f"cannot use the GPU: CUDA error {status}"):
        kernels_for("auto")
    assert kernels_for("cpu").name.startswith("cpu")
