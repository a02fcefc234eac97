"""Many fits in one call give the CPU's bits on a GPU."""

import dask.array as da
import numpy as np

import kmeans
from kmeans.kernels.arrays import is_cupy, to_host
from tests import reference

ROWS, KEYS = reference.blobs(120, 4, 3).astype(np.float32), np.arange(120) % 2
QUICK = {"init": "random", "max_iter": 2, "metric": "cosine"}


def test_groups(gpu):
    expected = kmeans.fit_each(ROWS, 2, KEYS, device="cpu", **QUICK)
    rows = gpu.xp.asarray(ROWS)
    models = kmeans.fit_each(rows, 2, gpu.xp.asarray(KEYS), device="gpu", **QUICK)
    assert models.devices == (gpu.name,)
    assert list(map(reference.bits, models.values())) == list(
        map(reference.bits, expected.values())
    )
    for given in rows, da.from_array(rows, (70, 4), name=False, asarray=False):
        (labels,) = da.compute(models.predict(given, KEYS, device="gpu"))
        assert is_cupy(labels)
        np.testing.assert_array_equal(to_host(labels), expected.predict(ROWS, KEYS, device="cpu"))


def test_codebooks(gpu):
    keywords = {"subspaces": 2, "levels": 2, **QUICK}
    expected = kmeans.quantize(ROWS, 3, device="cpu", **keywords)
    quantizer = kmeans.quantize(rows := gpu.xp.asarray(ROWS), 3, device="gpu", **keywords)
    np.testing.assert_array_equal(quantizer.codebooks, expected.codebooks)
    codes = quantizer.encode(rows, device="gpu")
    np.testing.assert_array_equal(to_host(codes), expected.encode(ROWS, device="cpu"))
    np.testing.assert_array_equal(to_host(quantizer.decode(codes)), expected.decode(to_host(codes)))
