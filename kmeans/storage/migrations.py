"""Open what earlier releases have stored."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

# Pickles used to name the module that a class was defined in. These three are gone.
_FORMER_MODULES = {
    "kmeans.epoch": "kmeans",
    "kmeans.estimator": "kmeans",
    "kmeans.profile": "kmeans.monitoring.profile",
}


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # tools that probe every module must not load the classes
            raise AttributeError(name)
        return getattr(import_module(_FORMER_MODULES[self.__name__]), name)


def add_former_modules() -> None:
    """Let `pickle` find the classes that it looks for in them."""
    sys.modules.update({name: _FormerModule(name) for name in _FORMER_MODULES})


def estimator_state(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A pickled estimator's attributes, with the parameters that it predates."""
    sizes = {"min_cluster_size": None, "max_cluster_size": None, "equal_sizes": False}
    return {**sizes, "fixed": None, **stored}
