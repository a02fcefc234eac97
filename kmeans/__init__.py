"""Exact, reproducible k-means on Dask, for CPUs and GPUs."""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from kmeans.storage.migrations import add_former_modules

if TYPE_CHECKING:
    from kmeans.algorithms.epoch import Epoch
    from kmeans.deduplicating import Duplicates, duplicates
    from kmeans.estimators.kmeans import KMeans
    from kmeans.estimators.minibatch import MiniBatchKMeans
    from kmeans.fitting import fit
    from kmeans.loading import load
    from kmeans.many.groups import fit_each
    from kmeans.many.models import Models
    from kmeans.many.quantizer import Quantizer
    from kmeans.many.quantizing import quantize
    from kmeans.model import Model
    from kmeans.reading import Points, read
    from kmeans.sweeping import Sweep, sweep

__all__ = [
    "Duplicates",
    "Epoch",
    "KMeans",
    "MiniBatchKMeans",
    "Model",
    "Models",
    "Points",
    "Quantizer",
    "Sweep",
    "duplicates",
    "fit",
    "fit_each",
    "load",
    "quantize",
    "read",
    "sweep",
]
__version__ = version("dask-kmeans")

# Names load on first use: Dask's arrays pull in pandas and SciPy wherever those are installed.
_MODULES = {
    "Duplicates": "deduplicating",
    "Epoch": "algorithms.epoch",
    "KMeans": "estimators.kmeans",
    "MiniBatchKMeans": "estimators.minibatch",
    "Model": "model",
    "Models": "many.models",
    "Points": "reading",
    "Quantizer": "many.quantizer",
    "Sweep": "sweeping",
    "duplicates": "deduplicating",
    "fit": "fitting",
    "fit_each": "many.groups",
    "load": "loading",
    "quantize": "many.quantizing",
    "read": "reading",
    "sweep": "sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kmeans' has no attribute {name!r}")
    return getattr(import_module(f"kmeans.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


add_former_modules()
