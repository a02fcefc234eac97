"""The results of `fit_each` and `quantize` as `.npz` files. docs/many-fits.md lists the keys.

A model within such a file, like a parent, is the bytes of its own file.
"""

from __future__ import annotations

import datetime
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from toolz import concat

from kmeans.fitted import Fitted, mean_error
from kmeans.storage import model_file, npz

FORMAT_VERSION = 4  # above every model's so far, so that earlier releases refuse these files

Arrays = Mapping[str, np.ndarray]

# The values of keys that JSON lacks: their tags, and how they are written and read.
_TAGGED: dict[str, tuple[type, Any, Any]] = {
    "datetime": (datetime.datetime, str, lambda text: _timestamp(text)),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


@dataclass(frozen=True)
class GroupFits:
    """The fields of `Models`."""

    fits: Mapping[tuple[Any, ...], Fitted]
    names: tuple[str, ...]  # of a key's parts
    columns: tuple[str, ...]  # those of them that a table has
    parent: Fitted | GroupFits | None
    n_skipped: int


@dataclass(frozen=True)
class CodebookFits:
    """The fields of a `Quantizer`."""

    codebooks: np.ndarray
    counts: np.ndarray
    errors: np.ndarray
    first: Fitted  # it says how rows are read and prepared
    within: Fitted | None


def encode(stored: Fitted | GroupFits | CodebookFits) -> bytes:
    if isinstance(stored, Fitted):
        return model_file.encode(stored)
    if isinstance(stored, GroupFits):
        arrays = {
            "kind": "models",
            "keys": _bytes(json.dumps(list(stored.fits), default=_tagged).encode()),
            "by": json.dumps({"names": stored.names, "columns": stored.columns}),
            "n_left_out": stored.n_skipped,
            **packed(list(stored.fits.values())),
            **_nested(parent=stored.parent),
        }
    else:
        arrays = {
            "kind": "quantizer",
            "codebooks": stored.codebooks,
            "counts": stored.counts,
            "errors": stored.errors,
            **_nested(first=stored.first, within=stored.within),
        }
    return npz.encode(FORMAT_VERSION, arrays)


def decode(content: bytes, name: str) -> Fitted | GroupFits | CodebookFits:
    """Whichever kind `content` holds. Errors call the file `name`."""
    has_kind = False
    with suppress(Exception):  # a model's reader explains a damaged file
        has_kind = "kind.npy" in zipfile.ZipFile(io.BytesIO(content)).namelist()
    if not has_kind:
        return model_file.decode(content, name)
    return npz.decode(content, name, FORMAT_VERSION, _parsed)


def packed(fits: Sequence[Fitted]) -> dict[str, Any]:
    """Fits with the same schema and settings, as arrays that hold one after another."""
    first = fits[0]
    arrays = {
        "k": [len(fit.counts) for fit in fits],
        "n_iter": [len(fit.history) for fit in fits],
        **{
            key: [getattr(fit, key) for fit in fits]
            for key in ("inertia", "converged", "n_skipped")
        },
        **{
            key: np.concatenate([getattr(fit, key) for fit in fits])
            for key in ("centroids", "counts", "weights")
        },
        **npz.history_arrays(list(concat(fit.history for fit in fits))),
        **_nested(first=first),
    }
    if any(fit.offsets is not None for fit in fits):
        offsets = (fit.counts * np.nan if fit.offsets is None else fit.offsets for fit in fits)
        arrays["offsets"] = np.concatenate(list(offsets))
    for key in "fill", "scale":
        if getattr(first._preparation, key) is not None:
            arrays[key] = [getattr(fit._preparation, key) for fit in fits]
    if "scale" in arrays:
        arrays["scaled_centroids"] = np.concatenate([fit._prepared_centroids for fit in fits])
    return arrays


def unpacked(stored: Arrays) -> list[Fitted]:
    """What `packed` was given. All but the arrays' figures are the first fit's."""
    first, ks = _fitted(stored["first"]), stored["k"]
    m, d, ends = len(ks), first.centroids.shape[1], np.cumsum(ks)

    def by_fit(key: str, *width: int) -> list[np.ndarray]:
        return np.split(_checked(stored, key, (ends[-1], *width)), ends[:-1])

    def of_each(key: str) -> Sequence[np.ndarray | None]:
        is_needed = getattr(first._preparation, key) is not None
        return list(_checked(stored, key, (m, d))) if is_needed else [None] * m

    centroids, counts, weights = by_fit("centroids", d), by_fit("counts"), by_fit("weights")
    prepared = centroids if first._preparation.scale is None else by_fit("scaled_centroids", d)
    offsets = np.split(stored.get("offsets", np.full(ends[-1], np.nan)), ends[:-1])
    fills, scales, last_epochs = of_each("fill"), of_each("scale"), np.cumsum(stored["n_iter"])
    histories = {key: np.split(stored[key], last_epochs[:-1]) for key in npz.history_arrays(())}
    figures = (stored[key].tolist() for key in ("inertia", "converged", "n_skipped"))
    return [
        replace(
            first,
            centroids=centroids[i],
            counts=counts[i],
            weights=weights[i],
            inertia=inertia,
            converged=converged,
            history=npz.history_from({key: parts[i] for key, parts in histories.items()}),
            n_skipped=n_skipped,
            offsets=None if np.isnan(offsets[i][0]) else offsets[i],
            _preparation=replace(first._preparation, fill=fills[i], scale=scales[i]),
            _prepared_centroids=prepared[i],
            _fitted_error=mean_error(inertia, weights[i]),
            _start_errors=() if i else first._start_errors,  # only the first fit's are stored
        )
        for i, inertia, converged, n_skipped in zip(range(m), *figures, strict=True)
    ]


def _parsed(stored: Arrays) -> GroupFits | CodebookFits:
    if (kind := stored["kind"].item()) == "models":
        keys = map(tuple, json.loads(stored["keys"].tobytes(), object_hook=_untagged))
        fits, by = dict(zip(keys, unpacked(stored), strict=True)), json.loads(stored["by"].item())
        parent = decode(stored["parent"].tobytes(), "its parent") if "parent" in stored else None
        assert not isinstance(parent, CodebookFits)
        names, columns = tuple(by["names"]), tuple(by["columns"])
        return GroupFits(fits, names, columns, parent, int(stored["n_left_out"]))
    if kind != "quantizer":
        raise ValueError(f"it holds a {kind!r}")
    first, (levels, subspaces, k) = _fitted(stored["first"]), stored["counts"].shape
    shape = levels, subspaces, k, first.centroids.shape[1] / subspaces
    return CodebookFits(
        codebooks=_checked(stored, "codebooks", shape),
        counts=stored["counts"],
        errors=_checked(stored, "errors", (levels,)),
        first=first,
        within=_fitted(stored["within"]) if "within" in stored else None,
    )


def _checked(stored: Arrays, key: str, shape: tuple[float, ...]) -> np.ndarray:
    if (array := stored[key]).shape != shape or not np.isfinite(array).all():
        raise ValueError(f"its {key} should be finite, and of shape {shape}")
    return array


def _nested(**results: Fitted | GroupFits | None) -> dict[str, np.ndarray]:
    return {key: _bytes(encode(result)) for key, result in results.items() if result}


def _fitted(content: np.ndarray) -> Fitted:
    return model_file.decode(content.tobytes(), "a model in it")


def _bytes(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _tagged(value: Any) -> dict[str, str]:
    return next(
        {tag: write(value)} for tag, (kind, write, _) in _TAGGED.items() if isinstance(value, kind)
    )


def _untagged(entry: dict[str, str]) -> Any:
    ((tag, text),) = entry.items()
    return _TAGGED[tag][2](text)


def _timestamp(text: str) -> datetime.datetime:
    import pandas as pd

    return pd.Timestamp(text)  # it keeps nanoseconds
