"""Exact, reproducible k-means on Dask, for CPUs and GPUs."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmeans.algorithms.epoch import Epoch
    from kmeans.estimators.kmeans import KMeans
    from kmeans.estimators.minibatch import MiniBatchKMeans
    from kmeans.fitting import fit
    from kmeans.model import Model, load
    from kmeans.reading import Points, read
    from kmeans.sweeping import Sweep, sweep

__all__ = [
    "Epoch",
    "KMeans",
    "MiniBatchKMeans",
    "Model",
    "Points",
    "Sweep",
    "fit",
    "load",
    "read",
    "sweep",
]
__version__ = version("dask-kmeans")

# Names load on first use: Dask's arrays pull in pandas and SciPy wherever those are installed.
_MODULES = {
    "Epoch": "algorithms.epoch",
    "KMeans": "estimators.kmeans",
    "MiniBatchKMeans": "estimators.minibatch",
    "Model": "model",
    "Points": "reading",
    "Sweep": "sweeping",
    "fit": "fitting",
    "load": "model",
    "read": "reading",
    "sweep": "sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kmeans' has no attribute {name!r}")
    return getattr(import_module(f"kmeans.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _MovedModule(ModuleType):
    """A module's former name, under which stored pickles still look for its classes."""

    def __init__(self, former: str, present: str) -> None:
        super().__init__(f"kmeans.{former}")
        self._present = f"kmeans.{present}"
        sys.modules[self.__name__] = self

    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # tools that probe every module must not load this one
            raise AttributeError(name)
        return getattr(import_module(self._present), name)


_MovedModule("epoch", "algorithms.epoch")
_MovedModule("estimator", "estimators.kmeans")
_MovedModule("profile", "monitoring.profile")
