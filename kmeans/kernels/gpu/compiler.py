"""Compile the CUDA sources with NVRTC. This needs neither CuPy nor a GPU.

CuPy's own compile step always adds ``-ftz=true``, which would read small float32 values as zero.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import STORAGE_DTYPES
from kmeans.wording import mention

SOURCE_FOLDER = Path(__file__).with_name("cuda")
EXACT_ARITHMETIC = ("--fmad=false", "--ftz=false")  # round every operation as it is written
ROW_FILES = ("bounds", "distances", "extent", "fma_screen", "pack", "settle", "sums")


class Unit(NamedTuple):
    """CUDA files that are compiled together, on first use."""

    files: tuple[str, ...]
    constant: str  # the name and value of a macro


def reading(storage: np.dtype) -> Unit:
    """The kernels that read rows of this dtype."""
    return Unit(ROW_FILES, f"STORAGE_CODE {STORAGE_DTYPES.index(storage)}")


MEANS = reading(np.dtype(np.float64))._replace(files=("means",))
TENSOR_SCREENS = {parts: Unit(("tensor_screen",), f"N_PARTS {parts}") for parts in (1, 2)}


class Binary(NamedTuple):
    """One `program`, compiled for one architecture."""

    cubin: bytes
    ptx: str
    log: str


def sources() -> dict[str, str]:
    """The text of each CUDA file, by name."""
    paths = sorted([*SOURCE_FOLDER.glob("*.cu"), *SOURCE_FOLDER.glob("*.cuh")])
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def program(unit: Unit) -> str:
    """The text that includes a `unit`'s files."""
    includes = "".join(f'#include "{name}.cu"\n' for name in unit.files)
    return f"#define {unit.constant}\n{includes}"


@cache
def compile_kernels(
    unit: Unit, architecture: str, flags: tuple[str, ...] = EXACT_ARITHMETIC
) -> Binary:
    """Compile a `unit` for an `architecture` such as ``sm_80``."""
    nvrtc, files = _nvrtc(), sources()
    names, texts = [name.encode() for name in files], [text.encode() for text in files.values()]
    options = [flag.encode() for flag in (f"-arch={architecture}", "-std=c++17", *flags)]
    (handle,) = _checked(
        nvrtc.nvrtcCreateProgram(program(unit).encode(), b"kmeans.cu", len(files), texts, names)
    )

    def output(kind: str) -> bytes:
        (size,) = _checked(getattr(nvrtc, f"nvrtcGet{kind}Size")(handle))
        buffer = bytearray(size)
        _checked(getattr(nvrtc, f"nvrtcGet{kind}")(handle, buffer))
        return bytes(buffer)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
        log = _text(output("ProgramLog"))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(
                f"NVRTC cannot compile the kernels for {architecture}: {log}\n"
                "Install the extra (cuda12 or cuda13) that supports this GPU, "
                + mention("or use {device='cpu'}.")
            )
        return Binary(output("CUBIN"), _text(output("PTX")), log)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)


def _nvrtc() -> ModuleType:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"The GPU kernels need NVRTC and cuda-bindings: {error}\n"
            + mention("Install dask-kmeans with its cuda12 or cuda13 extra, or use {device='cpu'}.")
        ) from error
    return nvrtc


def _checked(result: tuple[Any, ...]) -> list[Any]:
    status, *values = result
    if status != 0:
        raise RuntimeError(f"NVRTC failed with {status!r}")
    return values


def _text(c_string: bytes) -> str:
    return c_string.rstrip(b"\0").decode().strip()
