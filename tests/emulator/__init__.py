"""An emulated GPU, on which the real CUDA source and the real launch code run on the CPU.

Only two things are replaced: NVRTC by g++, and CuPy (with RMM) by the packages in `stand_ins`.
It shows that the code is right as C++ and Python. It says nothing of real hardware.
"""

import importlib
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import dask.array as da

from kmeans.kernels import gpu
from kmeans.kernels.gpu import compiler, kernel_cache, nvrtc
from tests.emulator import build

WITHOUT_CUPY = compiler, kernel_cache, nvrtc

_installed = ExitStack()
_emulated_back_end = {}  # its modules, kept so that each self-test runs once


def missing():
    """Why the emulator cannot run here, as a reason to skip; None if it can."""
    return None if shutil.which("g++") else "missing program: g++ builds the emulated GPU"


def install():
    """Give this process an emulated GPU for good, as in ``client.run(install)``."""
    _installed.enter_context(emulated_gpu())


@contextmanager
def emulated_gpu():
    """Give this process an emulated GPU for a while, and yield the stand-in for CuPy."""
    stand_ins = _stand_ins()
    if sys.modules.get("cupy") is stand_ins["cupy"]:
        yield stand_ins["cupy"]
        return
    with (
        _modules_replaced_by(stand_ins),
        _back_end_set_apart(),
        _devices_visible(),
        mock.patch.object(compiler, "compile_kernels", build.compile_kernels),
    ):
        yield stand_ins["cupy"]


@cache
def _stand_ins():
    """Imported once, since Dask and pickle know an array by its class."""
    folder = str(Path(__file__).with_name("stand_ins"))
    with _modules_replaced_by({}), mock.patch.object(sys, "path", [folder, *sys.path]):
        da.register_chunk_type(importlib.import_module("cupy").ndarray)
        importlib.import_module("rmm.allocators.cupy")
        # None makes an import fail, where a real cupyx would load on top of the wrong CuPy.
        return {**_gpu_libraries(), "cupyx": None}


def _gpu_libraries():
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] in ("cupy", "cupyx", "rmm")
    }


@contextmanager
def _modules_replaced_by(replacements):
    def swap_in(modules):
        removed = {name: sys.modules.pop(name) for name in _gpu_libraries()}
        sys.modules.update(modules)
        return removed

    originals = swap_in(replacements)
    try:
        yield
    finally:
        swap_in(originals)


@contextmanager
def _back_end_set_apart():
    """The back end's modules keep the CuPy that they first imported, and what it told them."""

    def swap_in(modules):
        gpu.unavailable_reason.cache_clear()
        removed = {}
        for name, module in vars(gpu).copy().items():
            if f"{gpu.__name__}.{name}" in sys.modules and module not in WITHOUT_CUPY:
                removed[name] = sys.modules.pop(module.__name__)
                delattr(gpu, name)
        for name, module in modules.items():
            sys.modules[module.__name__] = vars(gpu)[name] = module
        return removed

    originals = swap_in(_emulated_back_end)
    try:
        yield
    finally:
        _emulated_back_end.update(swap_in(originals))


@contextmanager
def _devices_visible():
    """A process kept from the real GPUs may still have the emulated one."""
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        yield
    finally:
        if visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
