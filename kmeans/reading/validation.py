"""The checks of arrays and counts that `read` shares with the functions above it."""

from __future__ import annotations

import math
import numbers
from typing import Any

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import check_task_graphs
from kmeans.kernels.arrays import DeviceArray, is_float
from kmeans.kernels.exact.screen import MAX_FEATURES
from kmeans.kernels.sparse.rows import MOST_SPARSE_FEATURES
from kmeans.reading.conversion import as_array, is_array, is_sparse
from kmeans.wording import Argument, Message, mention, must_be

_CONVERSIONS = ("to_dask_array", "to_table", "to_pandas", "toPandas", "to_numpy")


def checked_rows(given: Any) -> DeviceArray | da.Array:
    """`given` as a 2-D array of real numbers with a known number of columns."""
    array = real_array("points", given, keeps_bfloat16=True)
    check_shape(array.shape)
    return array


def check_shape(shape: tuple[Any, ...], is_sparse: bool = False) -> None:
    if len(shape) != 2:
        fault = f"points must be 2-D, a row for each point, but its shape is {shape}. "
        remedy = "Use reshape(1, -1) for one point, or reshape(-1, 1) for one feature."
        if len(shape) > 2 and not is_sparse:
            remedy = mention("Say which axis holds the features, with {feature_dim=...:read}.")
        raise ValueError(fault + remedy)
    if math.isnan(shape[1]):
        raise ValueError("points has an unknown number of columns. Call compute_chunk_sizes().")
    most = MOST_SPARSE_FEATURES if is_sparse else MAX_FEATURES
    if not 1 <= shape[1] <= most:
        raise ValueError(f"points has {shape[1]} columns. Give it from 1 to {most} features.")


def real_array(name: str, given: Any, keeps_bfloat16: bool = False) -> DeviceArray | da.Array:
    """The argument `name` as a dense NumPy, CuPy or Dask array of real numbers."""
    subject, is_list = Message(Argument(name)), isinstance(given, list | tuple)
    if is_sparse(given[0] if is_list and given else given):
        fault = " is sparse. Make it dense, with .toarray() or a tensor's .to_dense()."
        raise TypeError(subject + fault)
    if isinstance(given, da.Array):
        check_task_graphs()
    if not (is_list or is_array(given)):
        others = ", a frame or a path" if name == "points" else ""
        ways = (f".{way}()" for way in _CONVERSIONS if hasattr(given, way))
        remedy = f"Convert it with {next(ways, 'numpy.asarray or dask.array.from_array')}."
        if others and hasattr(type(given), "__exit__"):
            remedy = "If it is an open file, give the file's path."
        raise TypeError(
            subject + f" must be an array{others}, not {type(given).__name__}. {remedy}"
        )
    try:
        array = as_array(given, keeps_bfloat16)
    except ValueError as error:
        if not is_list:
            raise
        raise ValueError(subject + " has rows of different lengths. Make them equal.") from error
    if isinstance(array, np.ndarray) and array.dtype == object:
        array = _from_objects(array, subject)
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise TypeError(
            subject + f" has dtype {array.dtype}, but must hold real numbers. "
            "Keep only the numeric values, and convert them with astype(float)."
        )
    if isinstance(array, da.Array) and hasattr(meta_of(array), "nnz"):
        raise TypeError(subject + " has sparse chunks. Make them dense with map_blocks.")
    return array


def _from_objects(array: np.ndarray, subject: Message) -> np.ndarray:
    """Python's numbers as float64, with NaN for None, pandas' NA and masked cells."""
    import pandas as pd

    try:
        return np.where(pd.isna(array) | np.ma.getmask(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            subject + f" has dtype object, and a cell that is not a number ({error}). "
            "Keep only the numeric values, or give the frame that it came from."
        ) from error


def whole_number(name: str, given: Any, least: int) -> int:
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise TypeError(must_be(name, "an int", given))
    if int(given) < least:
        raise ValueError(must_be(name, f"at least {least}", int(given)))
    return int(given)
