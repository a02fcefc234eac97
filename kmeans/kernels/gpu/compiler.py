"""Compile the CUDA sources with NVRTC. This needs neither CuPy nor a GPU.

CuPy's own compile step always adds ``-ftz=true``, which would read small float32 values as zero.
"""

from __future__ import annotations

from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import storage_code
from kmeans.kernels.gpu.kernel_cache import cached
from kmeans.kernels.gpu.nvrtc import Binary, compiled, version
from kmeans.wording import mention

SOURCE_FOLDER = Path(__file__).with_name("cuda")
EXACT_ARITHMETIC = ("--fmad=false", "--ftz=false")  # round every operation as it is written
READING_FILES = ("distances", "extent", "fma_screen", "pack", "ranks", "settle", "sums")
ROW_FILES = ("bounds", *READING_FILES)


class Division(Enum):
    """What rows are divided by as they are read. The names are those of rows.cuh."""

    BY_ROW = auto()
    BY_COLUMN = auto()


class Unit(NamedTuple):
    """CUDA files that are compiled together, on first use."""

    files: tuple[str, ...]
    constant: str  # the name and value of a macro
    division: Division | None = None


@cache
def reading(storage: np.dtype) -> Unit:
    """The kernels that read rows of this dtype."""
    return Unit(ROW_FILES, f"STORAGE_CODE {storage_code(storage)}")


def dividing(storage: np.dtype, division: Division) -> Unit:
    """All the kernels that read a block's rows, for those of this dtype that are divided."""
    files = (*READING_FILES, "copy", "distinct", "fingerprint")
    return reading(storage)._replace(files=files, division=division)


def preparing(storage: np.dtype) -> Unit:
    """The kernels that make canonical rows from those of this dtype, and hash them."""
    return reading(storage)._replace(files=("fingerprint", "prepare"))


def sampling(storage: np.dtype) -> Unit:
    """The kernels that choose among rows of this dtype, and step by them."""
    return reading(storage)._replace(files=("distinct", "greedy", "steps"))


BY_LABEL = reading(np.dtype(np.float64))._replace(files=("by_label",))
MEANS = reading(np.dtype(np.float64))._replace(files=("means", "placing"))
SPARSE = BY_LABEL._replace(files=("sparse_screen",))
TENSOR_SCREENS = {parts: Unit(("tensor_screen",), f"N_PARTS {parts}") for parts in (1, 2)}
TENSOR_SCREENS[0] = Unit(("halves", "tensor_screen"), "N_PARTS 0")  # for rows that lie in place


def sources() -> dict[str, str]:
    """The text of each CUDA file, by name."""
    paths = sorted([*SOURCE_FOLDER.glob("*.cu"), *SOURCE_FOLDER.glob("*.cuh")])
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def program(unit: Unit) -> str:
    """The text that includes a `unit`'s files."""
    includes = "".join(f'#include "{name}.cu"\n' for name in unit.files)
    division = f"#define DIVISION {unit.division.name}\n" if unit.division else ""
    return f"#define {unit.constant}\n{division}{includes}"


@cache
def compile_kernels(
    unit: Unit, architecture: str, flags: tuple[str, ...] = EXACT_ARITHMETIC, cuda: int = 12
) -> Binary:
    """Compile a `unit` for an `architecture` such as ``sm_80``, with that `cuda`'s NVRTC."""
    options = (f"-arch={architecture}", "-std=c++17", *flags)
    text, files = program(unit), sources()

    def make() -> Binary:
        if (binary := compiled(cuda, text, files, options)).cubin:
            return binary
        raise RuntimeError(
            f"NVRTC cannot compile the kernels for {architecture}: {binary.log}\n"
            "Install the extra (cuda12 or cuda13) that supports this GPU, "
            + mention("or use {device='cpu'}.")
        )

    return cached((version(cuda), text, files, options), make)
