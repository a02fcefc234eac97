"""A model's fields as an `.npz` file. docs/formats.md lists the keys."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.monitoring.profile import Load, Phase, Profile
from kmeans.storage import npz
from kmeans.storage.checkpoints.format import Name
from kmeans.wording import Message, mention

FORMAT_VERSION = 1

_ERRORS = ("fitted_error", "recent_error")


def encode(fields: Mapping[str, Any]) -> bytes:
    preparation = fields["_preparation"]
    arrays = {
        "centroids": fields["centroids"],
        "counts": fields["counts"],
        "weights": fields["weights"],
        "weighted": fields["_is_weighted"],
        "inertia": fields["inertia"],
        "fitted_error": fields["_fitted_error"],
        "recent_error": fields["_recent_error"],
        "n_iter": len(fields["history"]),
        "converged": fields["converged"],
        "random_state": np.uint64(fields["random_state"]),
        "profile": json.dumps(asdict(fields["profile"])),
        "n_skipped": fields["n_skipped"],
        "summary": fields["summary"],
        "schema": json.dumps(asdict(fields["_schema"])),
        "metric": preparation.metric,
        "missing": preparation.missing,
    }
    if fields["_remainders"] is not None:
        arrays["remainders"] = fields["_remainders"]
    if preparation.fill is not None:
        arrays["fill"] = preparation.fill
    if preparation.scale is not None:
        arrays |= {"scale": preparation.scale, "scaled_centroids": fields["_prepared_centroids"]}
    return npz.encode(FORMAT_VERSION, arrays | npz.history_arrays(fields["history"]))


def read(path: str | os.PathLike[str], schema_from: Callable[[Any], Any]) -> dict[str, Any]:
    file = Path(path).expanduser()
    if file.is_dir():
        if any(Name.parse(each.name) for each in file.iterdir()):
            raise IsADirectoryError(f"{path} holds checkpoints, not a model. " + _to_finish(path))
        raise IsADirectoryError(f"{path} is a folder. Name a model's file, such as model.npz.")
    return decode(file.read_bytes(), str(path), schema_from)


def decode(content: bytes, name: str, schema_from: Callable[[Any], Any]) -> dict[str, Any]:
    if fields := npz.decode(content, name, FORMAT_VERSION, partial(_fields, schema_from)):
        return fields
    raise npz.DamagedError(f"{name} is a checkpoint, not a model. " + _to_finish(Path(name).parent))


def _to_finish(folder: str | os.PathLike[str]) -> Message:
    return mention(
        "To get the model, run the same fit again with {checkpoint=}: it goes on from there.",
        str(folder),
    )


def _fields(
    schema_from: Callable[[Any], Any], stored: Mapping[str, np.ndarray]
) -> dict[str, Any] | None:
    """A model's fields, or None for a checkpoint."""
    if "identity" in stored:
        return None
    centroids, counts = stored["centroids"], stored["counts"]
    if centroids.ndim != 2 or counts.shape != centroids.shape[:1]:
        raise ValueError("its centroids and counts do not match")
    d, schema = centroids.shape[1], schema_from(json.loads(stored["schema"].item()))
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
    return {
        "centroids": centroids,
        "counts": counts,
        "weights": _floats(stored, "weights", counts.shape) if "weights" in stored else None,
        **{f"_{key}": float(stored[key]) for key in _ERRORS if key in stored},
        "_is_weighted": "weighted" in stored and bool(stored["weighted"]),
        "_remainders": _floats(stored, "remainders", prepared.shape)
        if "remainders" in stored
        else None,
        "inertia": float(stored["inertia"]),
        "converged": bool(stored["converged"]),
        "random_state": int(stored["random_state"]),
        "history": npz.history_from(stored),
        "profile": Profile(
            {name: Phase(**phase) for name, phase in profile["phases"].items()},
            {name: Load(**load) for name, load in profile["workers"].items()},
        ),
        "n_skipped": int(stored["n_skipped"]),
        "summary": str(stored["summary"]) if "summary" in stored else "",
        "_schema": schema,
        "_preparation": Preparation(metric, missing, fill, scale),
        "_prepared_centroids": prepared,
    }


def _floats(stored: Mapping[str, np.ndarray], key: str, shape: tuple[int, ...]) -> np.ndarray:
    array = stored[key]
    if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError(f"its {key} should be finite floats of shape {shape}")
    return array
