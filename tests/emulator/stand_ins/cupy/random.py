"""Random numbers, though not the ones that CuPy would draw."""

import numpy as np

import cupy


class Generator:
    def __init__(self, bit_generator):
        self._source = np.random.default_rng(bit_generator)

    def standard_normal(self, size, dtype):
        return cupy.asarray(self._source.standard_normal(size, dtype))

    def integers(self, low, high, size):
        return cupy.asarray(self._source.integers(low, high, size))


def default_rng(seed):
    return Generator(seed)
