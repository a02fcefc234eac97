"""Each pass over a block, which adds CuPy's own operations to the kernels, gives the CPU's bits."""

import numpy as np
import pytest

from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.passes import BlockPasses
from tests.kernels.gpu.cases import CASES, assert_same_bits, block_on, grid_for, random_weights

NAMES = ["float32", "float16", "uint8", "ties", "all zero", "float32*1e-40", "float64 outliers"]


@pytest.fixture(params=NAMES)
def case(request):
    return CASES[request.param]


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request, case):
    return random_weights(len(case[0])) if request.param == "weighted" else None


def passes_on(kernels, rows, weights):
    return BlockPasses(kernels, block_on(kernels, rows, weights, first_row=2**33 + 5))


def test_the_passes_of_lloyd(gpu, cpu, case, weights):
    rows, first = case
    second = first.copy()
    second[:2] = rows[:2]
    grids = grid_for(cpu, len(rows), rows, weights), grid_for(cpu, len(rows), weights)

    def results(kernels):
        passes = passes_on(kernels, rows, weights)
        return [
            passes.scatter(first[0]),
            passes.reassign(None, first, *grids),
            passes.reassign(first, second, *grids),
            passes.reassign(second, second, *grids),
            passes_on(kernels, rows, weights).reassign(first, second, *grids),
            passes.farthest(second, 6),
            passes.score(second),
        ]

    assert_same_bits(results(gpu), results(cpu))


def test_the_passes_of_seeding(gpu, cpu, case, weights):
    rows, candidates = case

    def results(kernels):
        passes = passes_on(kernels, rows, weights)
        return [
            passes.draw(None, 3, Stream(7, 0)),
            passes.draw(candidates[:2], 10, Stream(7, 1)),
            passes.draw(candidates, 2 * len(rows), Stream(7, 2)),
            passes.weigh(candidates, grid_for(cpu, len(rows), weights)),
        ]

    assert_same_bits(results(gpu), results(cpu))


def test_random_numbers(gpu):
    stream = Stream(2**70 + 1, 3)
    assert_same_bits(stream.uniform(2**40, 1000, gpu.xp), stream.uniform(2**40, 1000, np))
