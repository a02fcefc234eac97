"""A model's fields as an `.npz` file. docs/formats.md lists the keys."""

from __future__ import annotations

import json
import math
import posixpath
from collections.abc import Mapping
from dataclasses import asdict
from typing import get_args

import numpy as np
import toolz

from kmeans.fitted import Fitted, mean_error
from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.monitoring.profile import Load, Phase, Profile
from kmeans.schema import Schema
from kmeans.storage import npz
from kmeans.storage.checkpoints.format import Name
from kmeans.storage.locations import Location, PathOrUrl, StorageOptions
from kmeans.wording import Message, mention

# A model has the lowest version that holds it: 2 adds categories and dates, and 3 adds offsets and
# fixed centroids.
FORMAT_VERSION = 3

_OF_VERSION_2 = ("categories", "dates")
# These stand apart from the schema, where earlier releases pass them over.
_ROLES = ("ids", "decimal", "weight_column")


def encode(fitted: Fitted) -> bytes:
    preparation, schema = fitted._preparation, asdict(fitted._schema)
    roles = {key: schema.pop(key) for key in _ROLES}
    version = 2 if any(schema[key] for key in _OF_VERSION_2) else 1
    if fitted.offsets is not None or fitted.n_fixed:
        version = 3
    arrays = {
        "centroids": fitted.centroids,
        "counts": fitted.counts,
        "weights": fitted.weights,
        "weighted": fitted._is_weighted,
        "inertia": fitted.inertia,
        "fitted_error": fitted._fitted_error,
        "recent_error": fitted._recent_error,
        "n_iter": len(fitted.history),
        "converged": fitted.converged,
        "random_state": np.uint64(fitted.random_state),
        "profile": json.dumps(asdict(fitted.profile)),
        "n_skipped": fitted.n_skipped,
        "summary": fitted.summary,
        "schema": json.dumps(schema if version > 1 else toolz.dissoc(schema, *_OF_VERSION_2)),
        "roles": json.dumps(roles),
        "metric": preparation.metric,
        "missing": preparation.missing,
    }
    if fitted.offsets is not None:
        arrays["offsets"] = fitted.offsets
    if fitted.n_fixed:
        arrays["n_fixed"] = fitted.n_fixed
    if fitted._start_errors:
        arrays["start_inertia"] = np.array(fitted._start_errors)
    if fitted._remainders is not None:
        arrays["remainders"] = fitted._remainders
    if preparation.fill is not None:
        arrays["fill"] = preparation.fill
    if preparation.scale is not None:
        arrays |= {"scale": preparation.scale, "scaled_centroids": fitted._prepared_centroids}
    return npz.encode(version, arrays | npz.history_arrays(fitted.history))


def write(content: bytes, path: PathOrUrl, storage_options: StorageOptions = None) -> None:
    """Save a result's bytes. In a store, a file with a folder's name would hide that folder."""
    file = Location.of(path, storage_options)
    if str(path).endswith("/") or file.is_folder():
        raise IsADirectoryError(f"{file} names a folder. Name a file, such as model.npz, in it.")
    file.write(content)


def content_at(path: PathOrUrl, storage_options: StorageOptions = None) -> tuple[bytes, str]:
    """The bytes of a saved result, and its name for messages."""
    file = Location.of(path, storage_options)
    if file.is_folder():
        if any(map(Name.parse, file.entries())):
            raise IsADirectoryError(f"{file} holds checkpoints, not a model. " + _to_finish(file))
        raise IsADirectoryError(f"{file} is a folder. Name a model's file, such as model.npz.")
    return file.read(), str(file)


def decode(content: bytes, name: str) -> Fitted:
    if fitted := npz.decode(content, name, FORMAT_VERSION, _fitted):
        return fitted
    folder = posixpath.dirname(name) or "."
    raise npz.DamagedError(f"{name} is a checkpoint, not a model. " + _to_finish(folder))


def _to_finish(folder: PathOrUrl) -> Message:
    return mention(
        "To get the model, run the same fit again with {checkpoint=}: it goes on from there.",
        str(folder),
    )


def _fitted(stored: Mapping[str, np.ndarray]) -> Fitted | None:
    """A model's fields, or None for a checkpoint. Earlier files lack some keys."""
    if "identity" in stored:
        return None
    centroids, counts = stored["centroids"], stored["counts"]
    if centroids.ndim != 2 or counts.shape != centroids.shape[:1]:
        raise ValueError("its centroids and counts do not match")
    roles = json.loads(str(stored.get("roles", "{}")))
    d, schema = centroids.shape[1], Schema.from_dict(json.loads(stored["schema"].item()) | roles)
    if schema.n_features != d:
        raise ValueError("its centroids and schema do not match")
    metric, missing = stored["metric"].item(), stored["missing"].item()
    is_scaled, metrics = "scale" in stored, get_args(Metric)
    if missing not in get_args(Missing) or metric not in (["euclidean"] if is_scaled else metrics):
        raise ValueError(f"no fit has the metric {metric!r} with its other settings")
    fill = _floats(stored, "fill", (d,)) if missing == "mean" else None
    scale = _floats(stored, "scale", (d,)) if is_scaled else None
    centroids = _floats(stored, "centroids", centroids.shape)
    prepared = _floats(stored, "scaled_centroids", centroids.shape) if is_scaled else centroids
    profile = json.loads(stored["profile"].item())
    inertia = float(stored["inertia"])
    weights = _floats(stored, "weights", counts.shape) if "weights" in stored else counts * 1.0
    has_remainders = "remainders" in stored
    offsets = _floats(stored, "offsets", counts.shape) if "offsets" in stored else None
    n_fixed = int(stored.get("n_fixed", 0))
    if not 0 <= n_fixed <= len(counts) or (offsets is not None and offsets.min() < 0):
        raise ValueError("no fit has its offsets or its number of fixed centroids")
    return Fitted(
        centroids=centroids,
        counts=counts,
        weights=weights,
        inertia=inertia,
        converged=bool(stored["converged"]),
        random_state=int(stored["random_state"]),
        history=npz.history_from(stored),
        profile=Profile(
            {name: Phase(**phase) for name, phase in profile["phases"].items()},
            {name: Load(**load) for name, load in profile["workers"].items()},
        ),
        n_skipped=int(stored["n_skipped"]),
        summary=str(stored.get("summary", "")),
        offsets=offsets,
        n_fixed=n_fixed,
        _schema=schema,
        _preparation=Preparation(metric, missing, fill, scale),
        _prepared_centroids=prepared,
        _fitted_error=float(stored.get("fitted_error", mean_error(inertia, weights))),
        _recent_error=float(stored.get("recent_error", math.nan)),
        _start_errors=tuple(map(float, stored.get("start_inertia", ()))),
        _is_weighted=bool(stored.get("weighted", False)),
        _remainders=_floats(stored, "remainders", prepared.shape) if has_remainders else None,
    )


def _floats(stored: Mapping[str, np.ndarray], key: str, shape: tuple[int, ...]) -> np.ndarray:
    array = stored[key]
    if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError(f"its {key} should be finite floats of shape {shape}")
    return array
