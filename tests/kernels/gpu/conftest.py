from functools import cache, partial

import pytest

from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.gpu import unavailable_reason
from tests import emulator


@pytest.fixture
def stand_in():
    """The emulator's CuPy, installed for one test."""
    if reason := emulator.missing():
        pytest.skip(reason)
    with emulator.emulated_gpu() as cupy:
        yield cupy


@pytest.fixture(params=["emulated", pytest.param("hardware", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "emulated":
        request.getfixturevalue("stand_in")
    elif reason := unavailable_reason():
        pytest.skip(reason)
    return kernels_for("gpu")


@pytest.fixture
def cpu():
    return CpuKernels()


@pytest.fixture
def small_card(stand_in, monkeypatch):
    """A function that gives the emulated card so many bytes, all free, and returns CuPy's pool."""
    memory, runtime = stand_in.cuda.memory, stand_in.cuda.runtime

    def resize(capacity):
        monkeypatch.setattr(runtime, "_driver", runtime._Account(capacity))
        monkeypatch.setattr(memory, "_pool", memory.MemoryPool())
        monkeypatch.setattr(memory, "_allocator", None)
        return memory._pool

    return resize


@pytest.fixture
def other_card(stand_in, monkeypatch):
    """A function that changes the emulated card's compute capability for one test."""
    from kmeans.kernels.gpu import launch

    for name in ("_card", "_module", "_function"):
        monkeypatch.setattr(launch, name, cache(getattr(launch, name).__wrapped__))
    return partial(monkeypatch.setattr, stand_in.cuda.Device, "compute_capability")
