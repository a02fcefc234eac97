"""Other libraries' arrays on a GPU stay there."""

from types import SimpleNamespace

import numpy as np
import pytest

import kmeans
from kmeans.kernels.arrays import is_cupy
from tests import reference

POINTS = reference.blobs(50, 3, 2)


@pytest.mark.parametrize("protocol", ["DLPack", "CUDA array interface"])
def test_it_is_not_copied_and_gets_cupy_results(stand_in, protocol):
    if protocol == "DLPack":
        given = SimpleNamespace(__dlpack__=POINTS.__dlpack__, __dlpack_device__=lambda: (2, 0))
    else:
        given = SimpleNamespace(__cuda_array_interface__=POINTS.__array_interface__)
    assert kmeans.read(given).values.data.ptr == POINTS.ctypes.data
    model = kmeans.fit(POINTS, 2, init="random", device="cpu")
    labels = model.predict(given, device="cpu")
    assert is_cupy(labels)
    assert np.array_equal(labels.get(), model.predict(POINTS, device="cpu"))
