"""Versioned, checksummed `.npz` files, which hold both models and checkpoints."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kmeans.algorithms.epoch import Epoch

Parsed = TypeVar("Parsed")

_HISTORY = {"inertia": "f8", "shift": "f8", "n_changed": "i8", "seconds": "f8"}


class DamagedError(ValueError):
    """The bytes are not a whole file of the expected kind."""


def encode(version: int, arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez(file, format_version=version, **arrays)
    return file.getvalue()


def decode(
    content: bytes, name: str, newest: int, parse: Callable[[Mapping[str, np.ndarray]], Parsed]
) -> Parsed:
    """Verify every checksum, then `parse`. Nothing is unpickled. Errors call the file `name`."""
    try:
        if damaged := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError(f"{damaged} fails its checksum")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            version = int(arrays["format_version"])
            if version <= newest:
                return parse(arrays)
    except Exception as error:  # stray bytes can make the zip reader raise almost anything
        raise DamagedError(
            f"{name} is damaged, or is not what dask-kmeans wrote ({error})."
        ) from error
    raise ValueError(
        f"{name} has format version {version}, and this release reads up to {newest}. "
        "Upgrade dask-kmeans."
    )


def history_arrays(history: Sequence[Epoch], prefix: str = "") -> dict[str, np.ndarray]:
    return {
        f"{prefix}history_{name}": np.array([getattr(epoch, name) for epoch in history], dtype)
        for name, dtype in _HISTORY.items()
    }


def history_from(arrays: Mapping[str, np.ndarray], prefix: str = "") -> tuple[Epoch, ...]:
    epochs = zip(*(arrays[f"{prefix}history_{name}"].tolist() for name in _HISTORY), strict=True)
    return tuple(Epoch(index, *values) for index, values in enumerate(epochs, 1))
