"""Notice points that change during a fit, whose running totals would then be wrong.

A pass adds up a hash of each block, and the total must be that of the first pass. It does not
depend on how the rows are cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import is_computed
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.cpu.fingerprint import fingerprint

MODULUS = 2**64
_FEW_ROWS = 32


class Probe(NamedTuple):
    """A block's hash, which copy it is of, and the state of any file that it is mapped from."""

    value: int
    stamps: list[Any]


def stride_for(sources: Sequence[DeviceArray | da.Array]) -> int:
    """Every so many rows are hashed; 0 for none."""
    is_lazy = [isinstance(source, da.Array) for source in sources]
    if is_cupy(meta_from_array(sources[0])) or all(map(is_computed, sources)):
        # Dask may compute persisted rows again, but at random then, which a few of them show.
        few = len(sources[0]) // _FEW_ROWS + 1 if any(is_lazy) else 0
        return 1 if any(map(_mapped_file, sources)) else few
    return 1


def probed(
    block: DeviceArray, first_row: int, stride: int, earlier: Probe | None, copy: object
) -> Probe:
    """The probe of a block's rows or weights. A `copy` of them is hashed once, unless mapped."""
    stamps = [copy, _stamp(block)]
    if earlier and stamps == earlier.stamps:
        return earlier
    skipped = -first_row % stride
    first, part = (first_row + skipped) // stride, block[skipped::stride]
    value = fingerprint(part, first) if len(part) else 0
    if earlier and value != earlier.value:
        raise changed(f" in rows {first_row:,} to {first_row + len(block) - 1:,}")
    return Probe(value, stamps)


def changed(where: str = "") -> ValueError:
    return ValueError(
        f"The points changed between two readings{where}. Files must not be written during a fit, "
        "and a lazy source must give the same rows in the same order every time: save it to files "
        "first, or persist it. No checkpoint holds anything of the changed rows."
    )


def _mapped_file(array: Any) -> Any:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename:
            return array.filename
        array = array.base
    return None


def _stamp(array: DeviceArray) -> int | None:
    try:
        return Path(name).stat().st_mtime_ns if (name := _mapped_file(array)) else None
    except FileNotFoundError:  # the mapping outlives the name
        return None
