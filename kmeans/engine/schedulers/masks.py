"""Let masked arrays of narrow integers travel between Dask's processes.

Their default fill value, 999999, does not fit their dtype. distributed sends it all the same, the
receiver refuses it, and the transfer is then tried again for ever.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from distributed.protocol import dask_serialize

from kmeans.dask_internals import serialized_masked_array


def may_be_affected(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def repair_serializer() -> None:
    """Make this process send a fill value that fits."""
    dask_serialize.register(np.ma.MaskedArray, _serialize)


def _serialize(array: np.ma.MaskedArray, context: Any = None) -> Any:
    if may_be_affected(array.dtype):
        fitting = np.asarray(array.fill_value).astype(array.dtype).item()
        array = np.ma.MaskedArray(array.data, array.mask, fill_value=fitting)
    return serialized_masked_array(array, context)
