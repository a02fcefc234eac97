"""On aarch64, the kernels pass their tests, the screens are NEON, and fits give x86-64's bits."""

import pickle
import re
import sys
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest

from kmeans.kernels.compiling import called
from kmeans.kernels.cpu import lanes, microkernel
from kmeans.kernels.cpu.screens import Frame
from tests import reference
from tests.arm import fits
from tests.kernels.test_cpu_kernels import *  # noqa: F403
from tests.kernels.test_cpu_kernels import block_of, kernels

VECTOR_FMA = re.compile(r"\bfmla\s+v\d+\.4s")
SCALAR_ARITHMETIC = re.compile(r"\bf(?:add|sub|mul|madd|msub|mla)\s+s\d+")


@pytest.fixture(autouse=True, scope="module")
def _labels_from_all_distances():
    """Rationals would take minutes here. Another test holds these distances to the definition."""

    def labels(points, centroids):
        return kernels.all_distances(block_of(points), centroids).argmin(axis=1)

    with mock.patch.object(reference, "labels", labels):
        yield


def assembly(function, *arguments):
    signature = tuple(map(numba.typeof, arguments))
    function.compile(signature)
    return function.inspect_asm(signature)


def test_the_kernels_know_their_processor():
    assert kernels.name == "cpu (neon)"


@pytest.mark.parametrize("screen", [lanes._score_in_place, lanes._score_transposed])
def test_the_screens_of_few_candidates_are_neon(screen):
    rows = np.ones((1, 1), np.float32)
    scratch = lanes.Lanes.of(rows, rows, Frame.of(rows, block_of(rows)), lanes.room_for(1, 1))
    width = [1] if screen is lanes._score_in_place else []
    code = assembly(screen, *width, np.zeros(4, np.uint32), scratch)
    assert len(VECTOR_FMA.findall(code)) >= 16
    assert not SCALAR_ARITHMETIC.findall(code)


def test_the_screen_of_panels_is_neon():
    screen = called(lambda panel, rows, slots: microkernel.fine_scores(panel, rows, slots))
    words = np.zeros((8, 8), np.float32)
    code = assembly(screen, words, words, np.zeros(8, np.uint32))
    assert len(VECTOR_FMA.findall(code)) >= 16
    assert re.search(r"\bsmin\s+v\d+\.4s", code)  # the tournament
    assert not SCALAR_ARITHMETIC.findall(code)


def test_scalar_code_would_be_noticed():
    code = assembly(called(lambda a, b: a * b), np.float32(1), np.float32(1))
    assert SCALAR_ARITHMETIC.findall(code)


@pytest.mark.parametrize("name", fits.NAMES)
def test_a_fit_gives_the_bits_of_x86_64(name):
    records = pickle.loads(Path(sys.prefix, "x86-64.pickle").read_bytes())
    points, settings, expected = records[name]
    assert fits.outcome(points, settings) == expected
