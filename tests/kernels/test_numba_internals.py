"""One test for each private part of Numba that the package uses, to name it when it changes."""

import re

import numba
import numpy as np
import pytest

from kmeans.kernels import numba_internals as internals
from tests import ROOT


def test_trailing_zeros():
    assert numba.njit(lambda bits: internals.trailing_zeros(bits))(40) == 3


def test_cgutils():
    source = "".join(file.read_text() for file in (ROOT / "kmeans").rglob("*.py"))
    used = set(re.findall(r"\bcgutils\.(\w+)", source))
    assert used
    assert [name for name in used if not hasattr(internals.cgutils, name)] == []


def test_the_option_nrt():
    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(**internals.NO_REFERENCE_COUNTS)(lambda n: np.empty(n))(1)


def test_magic_tuple():
    processor, features = internals.processor_and_features()
    assert processor
    assert {feature[:1] for feature in features.split(",")} <= {"+", "-", ""}


def answer():
    return 42


def test_the_cache_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    caches, hits = internals.KernelCaches("digest", pytest.fail), []
    for _ in range(2):
        caches.attach_to(compiled := numba.njit(answer))
        assert compiled() == 42
        hits.append(len(compiled.stats.cache_hits))
    assert hits == [0, 1]
    assert caches.folder_of(answer).parent == tmp_path
