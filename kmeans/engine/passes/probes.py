"""Notice points that change during a fit, whose running totals would then be wrong.

A pass adds up a hash of each block, and the total must be that of the first pass. It does not
depend on how the rows are cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import is_computed
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.cpu.fingerprint import fingerprint

MODULUS = 2**64
_FEW_ROWS = 32


class Probe(NamedTuple):
    """A block's hash, which reading it is of, and the state of any file that it is mapped from."""

    value: int
    stamps: list[object]


def stride_for(sources: Sequence[DeviceArray | da.Array]) -> int:
    """Every so many rows are hashed; 0 for none."""
    is_lazy = [isinstance(source, da.Array) for source in sources]
    if is_cupy(meta_of(sources[0])) or all(map(is_computed, sources)):
        # Dask may compute persisted rows again. If they then differ, a few of them show it.
        few = len(sources[0]) // _FEW_ROWS + 1 if any(is_lazy) else 0
        return 1 if any(map(_mapped_file, sources)) else few
    return 1


def probed(
    block: Sequence[DeviceArray],
    first_row: int,
    stride: int,
    known: dict[int, Probe],
    reading: object,
) -> int:
    """The hash of a block's rows and weights. It raises if a `known` one differs.

    Each `reading` of them is hashed once, unless its file has been written since.
    """
    for index, array in enumerate(block if stride else ()):
        earlier, stamps = known.get(index), [reading, _stamp(array)]
        if earlier and stamps == earlier.stamps:
            continue
        skipped = -first_row % stride
        part = array[skipped::stride]
        part = part.filled(0) if np.ma.isMaskedArray(part) else part  # a mask may hide anything
        value = fingerprint(part, (first_row + skipped) // stride) if len(part) else 0
        if earlier and value != earlier.value:
            raise changed(f" in rows {first_row:,} to {first_row + len(array) - 1:,}")
        known[index] = Probe(value, stamps)
    return sum(probe.value for probe in known.values())


def changed(where: str = "") -> ValueError:
    return ValueError(
        f"The points changed between two readings{where}. Files must not be written during a fit, "
        "and a lazy source must give the same rows in the same order every time: save it to files "
        "first, or persist it. No checkpoint holds anything of the changed rows."
    )


def _mapped_file(array: object) -> str | None:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename:
            return str(array.filename)
        array = array.base
    return None


def _stamp(array: DeviceArray) -> int | None:
    try:
        return Path(name).stat().st_mtime_ns if (name := _mapped_file(array)) else None
    except FileNotFoundError:  # the mapping outlives the name
        return None
