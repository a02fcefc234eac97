"""How often a sweep suggests a k: for one cloud, where it should not, and for true clusters."""

import itertools
from collections import Counter
from functools import partial

import numpy as np

import kmeans
from benchmarks.measuring import table

KS, SEEDS = range(2, 9), 10


def _correlated(rng, shape):
    return rng.normal(size=shape) @ rng.normal(size=(shape[1], shape[1]))


def _with_one_factor(rng, shape):
    return 0.8 * rng.normal(size=(shape[0], 1)) + 0.6 * rng.normal(size=shape)


CLOUDS = {
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "uniform, with unequal sides": lambda rng, shape: (
        rng.uniform(size=shape) * rng.lognormal(size=shape[1])
    ),
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "correlated Gaussian": _correlated,
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "correlated log-normal": lambda rng, shape: np.exp(_with_one_factor(rng, shape)),
    "Student's t, 3 degrees": lambda rng, shape: rng.standard_t(3, shape),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "whole numbers from 1 to 5": lambda rng, shape: rng.integers(1, 6, shape),
    "0 or 1": lambda rng, shape: rng.integers(2, size=shape),
}
SHAPES = list(itertools.product((30, 200, 3000), (1, 2, 5, 13, 50)))


def _blobs(rng, shape, gap):
    """Three Gaussians of unit deviation, each `gap` from the others."""
    centres = gap / np.sqrt(2) * np.eye(3, shape[1])
    return centres[rng.integers(3, size=shape[0])] + rng.normal(size=shape)


def _sweeps(make, shapes):
    for shape, seed in itertools.product(shapes, range(SEEDS)):
        points = make(np.random.default_rng([seed, *shape]), shape)
        yield kmeans.sweep(points, KS, effort=0, standardize=seed % 2 == 1, progress=False)


def _of_clouds():
    for name, make in CLOUDS.items():
        found = Counter(sweep.evidence for sweep in _sweeps(make, SHAPES))
        yield name, found[None], found["weak"], found["strong"]


def _of_blobs():
    for n, gap in itertools.product((200, 3000), (3, 4, 5, 6)):
        sweeps = list(_sweeps(partial(_blobs, gap=gap), [(n, 5), (n, 13)]))
        right = Counter(sweep.evidence for sweep in sweeps if sweep.best_k == 3)
        none = sum(sweep.best_k is None for sweep in sweeps)
        yield n, gap, none, right["weak"], right["strong"], len(sweeps) - none - right.total()


def suggestions(options):
    """How often a sweep suggests a k, for one cloud and for three clusters."""
    table("One cloud", ["", "none", "weak", "strong"], _of_clouds())
    header = ["rows", "gap", "none", "3, weak", "3, strong", "another k"]
    table("Three Gaussians", header, _of_blobs())
