"""No kernel strays outside its arrays on ragged sizes. Run as a module, this is the workload."""

import os
import subprocess
import sys

import numpy as np
import pytest

from kmeans.algorithms.seeding.greedy import greedy_kmeans_plus_plus
from kmeans.engine.passes.visits import Visit
from kmeans.engine.points import Host
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import COUNTING, Grid
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Course
from kmeans.kernels.partials import Sample
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import Conversion, preparer_for
from tests import ROOT, emulator, reference
from tests.emulator.build import sanitizer_environment
from tests.kernels.gpu.cases import block_on

SHAPES = [
    (1, 1, 1),
    (257, 3, 13),
    (33, 15, 35),
    (1, 16, 1),
    (35, 36, 17),
    (129, 17, 49),
    (3, 33, 131),
    (7, 132, 50),
]


def use_every_kernel(gpu, n, d, k):
    from kmeans.kernels.gpu.search import assign  # without the self-test, which is slow here

    rows = reference.blobs(n, d, 3).round()
    rows[:20] = rows[0]
    centroids, block, hint = np.resize(rows, (k, d)), block_on(gpu, rows), None
    for shift in (0, 0.125):
        hint = assign(block, centroids + shift, hint)
        assert np.array_equal(hint.labels.get(), reference.labels(rows, centroids + shift))
    gpu.extent(block.rows)
    gpu.all_distances(block, centroids[:3])
    gpu.total(gpu.distances(block, centroids, hint.labels))
    changes = gpu.changes(block, hint.labels // 2, hint.labels, k, Grid(0, 20, 2), COUNTING)
    means = gpu.means(k, d, Grid(0, 20, 2), block.magnitude)
    means.add(changes.clusters, changes.sums, np.ones((len(changes.clusters), 2)))
    means.distances(None, means.rounded(rows.dtype))
    queued = gpu.queue_changes(block, hint.labels // 2, hint, Grid(0, 20, 2), COUNTING)
    course = Course(np.ones((k, 1, 1), np.int64), COUNTING, np.ones((1, d)), rows.dtype, 1e-7)
    means.step(queued, centroids + 1, course)


def use_the_kernels_of_unprepared_rows(gpu, n, d, k):
    """Those of divided rows run in their self-test, and so need no more here."""
    from kmeans.kernels.gpu.search import assign

    rows = np.random.default_rng(0).normal(size=(n + k, d)).astype("f2")
    hint = assign(block_on(gpu, rows[:n]), rows[n:].astype("f4"), None)
    assert hint.kept.n_parts == 0
    for preparation in Preparation("cosine"), Preparation(scale=np.ones(d)):
        visit = Visit(gpu, rows, conversion=Conversion(preparation, np.dtype("f4")))
        assert gpu.extent(visit.rows).largest > 0


def use_the_kernels_of_samples(gpu, n, d, k):
    """Each kernel's self-test runs here too, on sizes of its own."""
    rows = gpu.adopt(reference.blobs(n, d, 3))
    sample, host = Sample(rows, np.ones(n)), Host("gpu", k, False, Threads(), lambda done: None)
    greedy_kmeans_plus_plus(sample, host, min(k, 3), rows.dtype, Stream(0, 0))
    gpu.samples.distinct(rows, gpu.xp.arange(n))
    gpu.samples.sums(gpu.xp.zeros(n, np.int32), gpu.xp.ones(n), 2)
    preparer_for(Preparation("cosine", "skip"), rows, "gpu").rows(rows, rows.dtype)


@pytest.mark.slow
def test_ragged_sizes_are_clean_and_an_overrun_is_reported():
    if reason := emulator.missing():
        pytest.skip(reason)
    result = subprocess.run(
        [sys.executable, "-m", __name__],
        cwd=ROOT,
        env={**os.environ, **sanitizer_environment()},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "clean\n", result.stderr
    assert "AddressSanitizer: heap-buffer-overflow" in result.stderr
    assert "label_distances" in result.stderr


if __name__ == "__main__":
    with emulator.emulated_gpu() as cupy:
        kernels = kernels_for("gpu")
        for shape in SHAPES:
            use_every_kernel(kernels, *shape)
        for shape in SHAPES[:3]:
            use_the_kernels_of_samples(kernels, *shape)
        use_the_kernels_of_unprepared_rows(kernels, 131, 96, 49)
        cupy.cuda.Device.compute_capability = "90"
        with cupy.cuda.Device(1):
            for shape in SHAPES[-3:]:
                use_every_kernel(kernels, *shape)
            use_the_kernels_of_unprepared_rows(kernels, 131, 96, 49)
        print("clean", flush=True)
        ones, past_the_end = np.ones((1, 3), "f4"), kernels.xp.ones(1, np.int32)
        kernels.distances(block_on(kernels, ones), ones, past_the_end)
