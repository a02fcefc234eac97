"""Check users' arguments. Each error names the cause and the remedy."""

from __future__ import annotations

import math
import numbers
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, get_args

import dask.array as da
import numpy as np
from dask.utils import format_bytes

from kmeans.algorithms.sizes.limits import SizeLimits
from kmeans.dask_internals import memory_limit
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels import gpu
from kmeans.kernels.arrays import DeviceArray, to_host, working_dtype
from kmeans.kernels.devices import Device
from kmeans.kernels.norms import directions
from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.kernels.scan import check_magnitude
from kmeans.reading import Points, read
from kmeans.reading.arrays.compressed import sparse_rows
from kmeans.reading.conversion import is_a, is_sparse
from kmeans.reading.objects import open_frame
from kmeans.reading.options import listing
from kmeans.reading.validation import real_array
from kmeans.reading.validation import whole_number as whole_number
from kmeans.wording import Argument, Message, counted, mention, must_be

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None

INIT_METHODS = ("auto", "k-means||", "k-means++", "random")

_CENTROID_COPIES = 4  # besides the float64 means


def weights(given: Any, points: Points | None = None) -> DeviceArray | da.Array | None:
    """`given` as a 1-D array. Its values are checked where they lie, by the first pass."""
    if given is None:
        return None
    if is_a(given, "xarray", "DataArray") and (grid := getattr(points, "grid", None)) is not None:
        from kmeans.preprocessing.pixel_weights import by_coordinate

        given = by_coordinate(given, grid)
    if hasattr(given, "to_dask_array"):  # a Dask Series
        given = given.to_dask_array()
    array = real_array("sample_weight", given)
    if array.ndim != 1:
        raise ValueError(
            mention("{sample_weight} must be 1-D, a weight a row, not of shape {}.", array.shape)
        )
    return array


def same_index(weights: Any, frame: Any) -> None:
    """Refuse a Series of weights that pandas would reorder: here they go by position."""
    if not all(hasattr(each, "iat") for each in (weights, frame)) or len(weights) != len(frame):
        return
    if not weights.index.equals(frame.index):
        raise ValueError(
            mention("{sample_weight} has another index than the DataFrame. Align it with ")
            + ".loc[frame.index], or convert it with .to_numpy() to go by position."
        )


class TooFewLeftError(ValueError):
    """Skipping has left too few rows."""

    n_skipped: int


def row_count(n: int, k: int, n_weights: int | None, n_skipped: int = 0) -> None:
    if n_skipped and k > n:
        error = TooFewLeftError(
            mention("{missing='skip'} leaves {} of the {} rows of points, ", n, n + n_skipped)
            + f"fewer than k={k}. Leave out the columns with most gaps, choose a smaller k, "
            + mention("or use {missing='mean'}.")
        )
        error.n_skipped = n_skipped
        raise error
    if n == 0:
        raise ValueError(f"points has no rows. Give it at least {f'k={k}' if k > 1 else 'one'}.")
    if k > n:
        raise ValueError(
            f"k={k} is more than the {counted(n, 'row')} of points. Choose k of at most {n}."
        )
    if n_weights is not None and n_weights != n:
        sizes = counted(n_weights, "weight"), counted(n, "row")
        raise ValueError(mention("{sample_weight} has {} for {}. Give one for each row.", *sizes))


def init(
    given: Any, k: int, d: int, dtype: np.dtype, columns: Sequence[str] | None = None
) -> str | np.ndarray:
    """A method's name, or a private copy of the start in the working `dtype`."""
    if isinstance(given, str) or given is None or callable(given):
        if given not in INIT_METHODS:
            raise ValueError(must_be("init", f"one of {INIT_METHODS}, centroids or a model", given))
        return str(given)
    return centroids("init", given, (k, d), dtype, columns)


def fixed(given: Any, k: int, d: int, dtype: np.dtype) -> np.ndarray:
    """A private copy of the centroids that never move, in the working `dtype`."""
    shape = np.shape(given)
    if len(shape) != 2 or not 0 < shape[0] <= k or shape[1] != d:
        found = f"has shape {shape}" if shape else f"is {given!r}"
        raise ValueError(
            mention("{fixed} {}. Give a model, or 1 to k={} centroids ", found, k)
            + f"of {counted(d, 'feature')} each, one in a row."
        )
    return centroids("fixed", given, (shape[0], d), dtype, None)


def distinct_fixed(fixed: np.ndarray) -> None:
    """Refuse equal centroids, where every cluster needs rows."""
    firsts: dict[bytes, int] = {}
    for row, centroid in enumerate(fixed + 0.0):  # the sum turns -0 into 0
        if (first := firsts.setdefault(centroid.tobytes(), row)) != row:
            raise ValueError(
                mention("Centroids {} and {} of {fixed} are equal, ", first, row)
                + "so one would get no rows, and the sizes cannot be met. Move it, or leave it out."
            )


def size_limits(least: Any, most: Any, are_equal: Any) -> SizeLimits:
    return SizeLimits(
        None if least is None else whole_number("min_cluster_size", least, 0),
        None if most is None else whole_number("max_cluster_size", most, 1),
        switch("equal_sizes", are_equal),
    )


def centroids(
    name: str, given: Any, shape: tuple[int, int], dtype: np.dtype, columns: Sequence[str] | None
) -> np.ndarray:
    """A private copy of the argument `name`, in the working `dtype`."""
    subject = Message(Argument(name))
    if frame := open_frame(given, None):
        array = _in_order_of(columns, read(frame, columns=frame.names), subject)
    elif is_sparse(given) and given.shape == shape:
        array = sparse_rows(given, name).toarray()
    else:
        array = given if is_sparse(given) else real_array(name, given)
    if array.shape != shape:
        raise ValueError(
            subject + f" has shape {array.shape}. Give it shape {shape}: "
            "a row for each of the k clusters, with the points' columns."
        )
    array = to_host(compute(array)[0] if isinstance(array, da.Array) else array)
    with np.errstate(over="ignore"):
        start: np.ndarray = np.array(array, dtype, order="C")
    for row, column in np.argwhere(~np.isfinite(start) | np.ma.getmaskarray(array))[:1]:
        raise ValueError(
            subject + f" has {array[row, column]} at row {row}, column {column}. "
            f"Every value must be finite in {dtype}, and none masked."
        )
    return start


def lone_centroids(given: Any, columns: Any) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A private copy of centroids that come without a fit, and their features' names."""
    frame, names = open_frame(given, None), None
    if isinstance(columns, str):
        raise TypeError(must_be("columns", "a name for each feature", columns))
    if columns is not None:
        names = tuple(map(str, columns))
    elif frame and not are_numbered(frame.names):
        names = tuple(frame.names)
    array = read(frame, columns=frame.names).data if frame else given
    array = array if is_sparse(array) else real_array("centroids", array)
    if array.ndim != 2 or not min(array.shape) > 0:
        raise ValueError(f"centroids has shape {array.shape}. Give it shape (k, features).")
    if names is not None and not len(set(names)) == len(names) == array.shape[1]:
        expected = f"{array.shape[1]} different names, one for each feature"
        raise ValueError(mention("{columns} needs {}, not {}.", expected, listing(names) or "none"))
    return centroids("centroids", given, array.shape, working_dtype(array.dtype), names), names


def prepared_centroids(
    name: str, given: np.ndarray, preparation: Preparation, keeps_unit: bool = False
) -> np.ndarray:
    """The argument `name` in the space that is clustered. Unit rows may keep their bits."""
    prepared = preparation.convert(given, np.empty_like(given))
    for row in np.flatnonzero(~np.isfinite(prepared).all(axis=1))[:1]:
        fault = "is a zero vector" if preparation.metric == "cosine" else "overflows if scaled"
        raise ValueError(f"Row {row} of {name} {fault}. Leave it out.")
    check_magnitude(name, max(prepared.max(), -prepared.min()).item(), 1, given.shape[1])
    if keeps_unit and preparation.metric == "cosine":
        return directions(given.astype(np.float64), given).astype(given.dtype)
    return prepared


def counts(given: Any, k: int) -> np.ndarray:
    """The rows of k clusters, as a private copy."""
    if is_a(given, "pandas", "Series"):  # such as `value_counts` gives, in its own order
        if not (given.index.isin(range(k)).all() and given.index.is_unique):
            raise ValueError(f"counts must be indexed by the clusters' numbers, 0 to {k - 1}.")
        given = given.reindex(range(k), fill_value=0)
    values = np.zeros(k) if given is None else np.asarray(to_host(real_array("counts", given)))
    if values.shape != (k,):
        raise ValueError(f"counts has shape {values.shape}. Give one for each of {k} centroids.")
    values = values.astype(np.float64) if values.dtype.kind in "bf" else values
    is_count = (values >= 0) & (values < 2**62) & (values == np.floor(values))
    for place in np.flatnonzero(~is_count)[:1]:
        raise ValueError(f"counts has {values[place]} at {place}. Give whole numbers, 0 or more.")
    return values.astype(np.int64)


def preparation(metric: Any, missing: Any, standardize: Any) -> bool:
    """`standardize` as a bool, if the three go together."""
    one_of("metric", metric, get_args(Metric))
    one_of("missing", missing, get_args(Missing))
    if switch("standardize", standardize) and metric == "cosine":
        raise ValueError(
            mention("{standardize=True} does not go with {metric='cosine'}: scaling columns ")
            + "changes the rows' directions. Choose one of the two."
        )
    return bool(standardize)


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


def rank_count(name: str, given: Any, k: int) -> int:
    """How many of k centroids are to be ranked for each row."""
    if (n := whole_number(name, given, 1)) > k:
        raise ValueError(must_be(name, f"at most the {counted(k, 'cluster')}", n))
    return n


def non_negative(name: str, given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise TypeError(must_be(name, "a number", given))
    if not 0 <= float(given) < math.inf:
        raise ValueError(must_be(name, "finite and at least 0", given))
    return float(given)


def tolerance(given: Any) -> Any:
    if isinstance(given, str) and given != "auto":
        raise TypeError(must_be("tol", "a number or 'auto'", given))
    return given if isinstance(given, str) else non_negative("tol", given)


def share(name: str, given: Any) -> float:
    if non_negative(name, given) > 1:
        raise ValueError(must_be(name, "from 0 to 1", given))
    return float(given)


def switch(name: str, given: Any, *others: str) -> Any:
    """`given` as True, False or one of `others`."""
    if isinstance(given, bool | np.bool):
        return bool(given)
    return one_of(name, given, (*others, True, False))


def sample_count(max_samples: Any, n: int | None, k: int) -> int | None:
    """The rows that `max_samples` stands for. While `n` is unknown, check what can be."""
    if max_samples is None:
        return n
    if isinstance(max_samples, numbers.Integral) or not isinstance(max_samples, numbers.Real):
        count = whole_number("max_samples", max_samples, 1)
    elif not 0 < float(max_samples) <= 1:
        raise ValueError(
            mention("{max_samples=} is not a share of the rows. ", float(max_samples))
            + "Give a share above 0 and up to 1, or a number of rows with no decimal point."
        )
    elif n is None:
        return None
    else:
        count = round(float(max_samples) * n)
    if count < k:
        fault = f" gives {counted(count, 'row')}, fewer than k={k}. Raise it."
        raise ValueError(mention("{max_samples=}", max_samples) + fault)
    return n and min(count, n)


def seed(given: Any) -> int:
    """`given` as a seed. A NumPy generator of either kind is advanced by one draw."""
    if given is None:
        return secrets.randbits(32)
    if isinstance(given, np.random.Generator):
        return int(given.integers(2**32))
    if isinstance(given, np.random.RandomState):
        return int(given.randint(2**32, dtype=np.int64))
    number = whole_number("random_state", given, 0)
    if number >= 2**64:
        raise ValueError(must_be("random_state", "below 2**64", number))
    return number


def callback(given: Any) -> None:
    if given is not None and not callable(given):
        raise TypeError(must_be("callback", "a function that takes an Epoch", given))


def device(given: Any, scheduler: Scheduler) -> None:
    if one_of("device", given, get_args(Device)) == "gpu":
        for place, reason in scheduler.everywhere(gpu.unavailable_reason).items():
            if reason:
                raise ValueError(
                    mention("{device='gpu'}, but {} has no GPU to use: {}. ", place, reason)
                    + mention("Or pass {device='auto'}, which uses a GPU wherever there is one.")
                )
        scheduler.require_gpus()  # of those that join later


def room_for_centroids(k: int, d: int, dtype: np.dtype, scheduler: Scheduler) -> None:
    """Refuse sparse rows whose centroids, which are dense, would not fit in every process."""
    limits = [memory.limit for memory in scheduler.memory().values()] if scheduler.client else []
    room, needed = min([memory_limit(), *limits]), k * d * (8 + _CENTROID_COPIES * dtype.itemsize)
    if needed > room:
        raise MemoryError(
            f"Centroids are dense: k={k:,} of {d:,} features take "
            f"{format_bytes(k * d * dtype.itemsize)}, and fitting them about "
            f"{format_bytes(needed)} in each process, where there are {format_bytes(int(room))}. "
            "Choose a smaller k or fewer features."
        )


def one_of(name: str, given: Any, choices: tuple[object, ...]) -> str:
    if not (isinstance(given, str) and given in choices):
        raise ValueError(must_be(name, f"one of {choices}", given))
    return given


def are_numbered(names: Sequence[str]) -> bool:
    """Whether `names` only count the columns, as those of a table without a header do."""
    return bool(names) and list(names) == list(map(str, range(len(names))))


def _in_order_of(columns: Sequence[str] | None, start: Points, subject: Message) -> DeviceArray:
    """The rows of `start`, with columns matched by name unless one side only numbers them."""
    names = start.columns
    rows = compute(start.chunked)[0] if start.values is None else start.values
    if not (names and columns):
        return rows
    if sorted(names) == sorted(columns):
        return rows[:, [names.index(name) for name in columns]]
    if are_numbered(names) or are_numbered(columns):
        return rows
    extra = [name for name in names if name not in columns]
    absent = [name for name in columns if name not in names]
    raise ValueError(
        subject + " must have the points' columns, each once. "
        f"It lacks {absent or 'none'}, and has {extra or 'none'} besides. "
        "Give it the same names, or a plain array to go by position."
    )
