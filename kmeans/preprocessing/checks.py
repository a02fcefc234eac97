"""Check users' arguments. Each error names the cause and the remedy."""

from __future__ import annotations

import math
import numbers
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from kmeans.engine.schedulers import Scheduler
from kmeans.kernels import gpu
from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host
from kmeans.kernels.exact.screen import MAX_FEATURES
from kmeans.wording import counted

INIT_METHODS = ("auto", "k-means||", "k-means++", "random")
METRICS = ("euclidean", "cosine")
MISSING = ("error", "skip", "mean")
DEVICES = ("auto", "cpu", "gpu")


def points(given: Any) -> DeviceArray | da.Array:
    """`given` as a 2-D array of real numbers with a known number of columns."""
    array = _real_array("points", given)
    if array.ndim != 2:
        remedy = "Use reshape(1, -1) for one point, or reshape(-1, 1) for one feature"
        if array.ndim > 2:
            remedy = "Say which axis holds the features, with kmeans.read(..., feature_dim=...)"
        raise ValueError(
            f"points must be 2-D, a row for each point, but its shape is {array.shape}. {remedy}."
        )
    if math.isnan(array.shape[1]):
        raise ValueError("points has an unknown number of columns. Call compute_chunk_sizes().")
    if not 1 <= array.shape[1] <= MAX_FEATURES:
        raise ValueError(
            f"points has {array.shape[1]} columns. Give it from 1 to {MAX_FEATURES} features."
        )
    return array


def weights(given: Any) -> DeviceArray | da.Array | None:
    """`given` as a 1-D array. Its values are checked where they lie, by the first pass."""
    if given is None:
        return None
    if hasattr(given, "to_dask_array"):  # a Dask Series
        given = given.to_dask_array()
    array = _real_array("sample_weight", given)
    if array.ndim != 1:
        raise ValueError(
            f"sample_weight must be 1-D, a weight for each row, but its shape is {array.shape}."
        )
    return array


def same_index(weights: Any, frame: Any) -> None:
    """Weights go by position, whereas pandas' users expect a Series to be aligned."""
    if not all(hasattr(each, "iat") for each in (weights, frame)) or len(weights) != len(frame):
        return
    if not weights.index.equals(frame.index):
        raise ValueError(
            "sample_weight has another index than the DataFrame. Align it with "
            "sample_weight.loc[frame.index], or pass sample_weight.to_numpy() to go by position."
        )


def row_count(n: int, k: int, n_weights: int | None, n_skipped: int = 0) -> None:
    if n_skipped and k > n:
        raise ValueError(
            f'missing="skip" leaves {n} of the {n + n_skipped} rows of points, fewer than k={k}. '
            'Leave out the columns with most gaps, choose a smaller k, or use missing="mean".'
        )
    if n == 0:
        raise ValueError(f"points has no rows. Give it at least k={k}.")
    if k > n:
        raise ValueError(
            f"k={k} is more than the {counted(n, 'row')} of points. Choose k of at most {n}."
        )
    if n_weights is not None and n_weights != n:
        raise ValueError(
            f"sample_weight has {counted(n_weights, 'weight')} for {counted(n, 'row')}. "
            "Give one for each row."
        )


def init(
    given: Any, k: int, d: int, dtype: np.dtype, columns: Sequence[str] | None = None
) -> str | np.ndarray:
    """A method's name, or a private copy of the start in the working `dtype`."""
    if isinstance(given, str) or given is None or callable(given):
        if given not in INIT_METHODS:
            raise ValueError(f"init must be one of {INIT_METHODS} or an array, not {given!r}.")
        return str(given)
    if hasattr(given, "centroids") and not hasattr(given, "__array__"):
        raise TypeError("init takes centroids, not a whole model. Give it model.centroids.")
    if columns and hasattr(given, "iloc") and given.ndim == 2:
        given = _in_order_of(columns, given)
    array = _real_array("init", given)
    if array.shape != (k, d):
        raise ValueError(
            f"init has shape {array.shape}. Give it shape {(k, d)}: "
            "a row for each of the k clusters, with the points' columns."
        )
    array = to_host(array.compute() if isinstance(array, da.Array) else array)
    with np.errstate(over="ignore"):
        start: np.ndarray = np.array(array, dtype, order="C")
    for row, column in np.argwhere(~np.isfinite(start) | np.ma.getmaskarray(array))[:1]:
        raise ValueError(
            f"init has {array[row, column]} at row {row}, column {column}. "
            f"Every value must be finite in {dtype}, and none masked."
        )
    return start


def preparation(metric: Any, missing: Any, standardize: Any) -> bool:
    """`standardize` as a bool, if the three go together."""
    for name, given, choices in ("metric", metric, METRICS), ("missing", missing, MISSING):
        if not (isinstance(given, str) and given in choices):
            raise ValueError(f"{name} must be one of {choices}, not {given!r}.")
    if switch("standardize", standardize) and metric == "cosine":
        raise ValueError(
            'standardize=True does not go with metric="cosine": scaling columns changes the '
            "rows' directions. Choose one of the two."
        )
    return bool(standardize)


def whole_number(name: str, given: Any, least: int) -> int:
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {given!r}.")
    if int(given) < least:
        raise ValueError(f"{name} must be at least {least}, not {given}.")
    return int(given)


def cluster_counts(given: Any) -> Sequence[int]:
    """A sweep's values of k, ascending and distinct."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"ks must be several ints, such as range(2, 21), not {given!r}.")
    ks: Sequence[int]
    if isinstance(given, range):  # one far beyond the rows must not be listed first
        ks = given if given.step > 0 else given[::-1]
    else:
        ks = sorted({whole_number("Each k", k, 1) for k in given})
    if not ks:
        raise ValueError(f"ks={given!r} is empty. Give at least one k, as in range(2, 21).")
    whole_number("Each k", ks[0], 1)
    return ks


def non_negative(name: str, given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise TypeError(f"{name} must be a number, not {given!r}.")
    if not 0 <= float(given) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {given}.")
    return float(given)


def switch(name: str, given: Any, *others: str) -> Any:
    """`given` as True, False or one of `others`."""
    if isinstance(given, bool | np.bool):
        return bool(given)
    if not (isinstance(given, str) and given in others):
        raise ValueError(f"{name} must be one of {(*others, True, False)}, not {given!r}.")
    return given


def sample_count(max_samples: Any, n: int | None, k: int) -> int | None:
    """The rows that `max_samples` stands for. While `n` is unknown, check what can be."""
    if max_samples is None:
        return n
    if isinstance(max_samples, numbers.Integral) or not isinstance(max_samples, numbers.Real):
        count = whole_number("max_samples", max_samples, 1)
    elif not 0 < float(max_samples) <= 1:
        raise ValueError(
            f"max_samples={max_samples} is not a share of the rows. "
            "Give a float above 0 and up to 1, or a number of rows as an int."
        )
    elif n is None:
        return None
    else:
        count = round(float(max_samples) * n)
    if count < k:
        raise ValueError(
            f"max_samples={max_samples} gives {counted(count, 'row')}, fewer than k={k}. Raise it."
        )
    return n and min(count, n)


def seed(given: Any) -> int:
    if given is None:
        return secrets.randbits(32)
    number = whole_number("random_state", given, 0)
    if number >= 2**64:
        raise ValueError(f"random_state must be below 2**64, not {number}.")
    return number


def callback(given: Any) -> None:
    if given is not None and not callable(given):
        raise TypeError(f"callback must be a function that takes an Epoch, not {given!r}.")


def device(given: Any, scheduler: Scheduler) -> None:
    if given not in DEVICES:
        raise ValueError(f"device must be one of {DEVICES}, not {given!r}.")
    if given == "gpu":
        for place, reason in scheduler.everywhere(gpu.unavailable_reason).items():
            if reason:
                raise ValueError(
                    f'device="gpu", but {place} has no GPU to use: {reason}. '
                    'Or pass device="auto", which uses a GPU wherever there is one.'
                )


def _in_order_of(columns: Sequence[str], start: Any) -> Any:
    """The frame `start` with its columns matched by name, unless one side only numbers them."""
    names = [str(label) for label in start.columns]
    if sorted(names) == sorted(columns):
        return start.iloc[:, [names.index(name) for name in columns]]
    if any(list(side) == list(map(str, range(len(side)))) for side in (names, columns)):
        return start
    extra = [name for name in names if name not in columns]
    absent = [name for name in columns if name not in names]
    raise ValueError(
        f"init must have the points' columns, each once. It lacks {absent or 'none'}, and has "
        f"{extra or 'none'} besides. Give it the same names, or a plain array to go by position."
    )


def _real_array(name: str, given: Any) -> DeviceArray | da.Array:
    if isinstance(given, da.Array | np.ma.MaskedArray) or is_cupy(given):
        array = given
    elif isinstance(given, np.ndarray | list | tuple) or (
        name != "points" and hasattr(given, "__array__")
    ):
        try:
            array = np.asarray(given)
        except ValueError as error:
            raise ValueError(f"{name} has rows of different lengths. Make them equal.") from error
    else:
        others = ", a DataFrame, a DataArray or a path" if name == "points" else ""
        raise TypeError(
            f"{name} must be a NumPy, CuPy or Dask array{others}, not {type(given).__name__}. "
            f"Convert it with {_conversion(given)}."
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} has dtype {array.dtype}, but must hold real numbers. "
            "Keep only the numeric values, and convert them with astype(float)."
        )
    if isinstance(array, da.Array) and hasattr(array._meta, "nnz"):
        raise TypeError(f"{name} has sparse chunks. Make them dense with map_blocks.")
    return array


def _conversion(given: Any) -> str:
    for method in ("to_dask_array", "to_numpy", "toarray"):
        if hasattr(given, method):
            return f".{method}()"
    return "numpy.asarray or dask.array.from_array"
