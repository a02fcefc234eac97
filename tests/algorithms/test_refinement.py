"""The default start finds what plain seeding misses."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import kmeans
from kmeans.algorithms.seeding.refinement import Breath, Refinement, refine
from kmeans.algorithms.seeding.sampling import importance_sample
from kmeans.engine.passes import samples
from kmeans.engine.points import Host
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample
from kmeans.monitoring.progress import Log
from tests import FIXTURES, reference

CENTRES = np.stack(np.divmod(np.arange(64.0), 8), axis=1)
GRID = np.repeat(CENTRES, 60, axis=0) + 0.17 * np.random.default_rng(0).normal(size=(3840, 2))


HOST = Host("cpu", 1, False, Threads(), print)


def unweighted(rows):
    return Sample(rows, np.ones(len(rows)))


def finds_the_optimum(**options):
    optimum = kmeans.fit(GRID, 64, init=CENTRES).inertia
    fits = (kmeans.fit(GRID, 64, random_state=seed, **options) for seed in range(5))
    return sum(model.inertia < 1.001 * optimum for model in fits)


def test_refinement_finds_the_optimum_where_seeding_alone_does_not():
    assert finds_the_optimum() == 5
    assert finds_the_optimum(effort=0) <= 1


def test_effort_zero_does_not_refine_and_a_huge_one_ends_when_nothing_pays():
    assert kmeans.fit(GRID, 64, effort=0).profile.phases["refine"].calls == 1  # greedy seeding
    assert reference.bits(kmeans.fit(GRID, 64, effort=1e9)) == reference.bits(kmeans.fit(GRID, 64))


@pytest.mark.parametrize("seed", range(2))
def test_20_rows_far_from_a_million_others_get_their_own_cluster(seed):
    points = np.random.default_rng(0).standard_normal((1_000_020, 2), np.float32)
    points[500_000:500_020] += 300
    assert 20 in kmeans.fit(points, 5, random_state=seed, max_iter=2).counts


def test_an_importance_sample_is_small_and_stands_for_all_the_rows():
    rng = np.random.default_rng(0)
    points, weights = rng.standard_t(2, (100_000, 2)), rng.random((100_000, 1))
    with HOST.points(Sample(points, weights[:, 0])) as placed:
        held = importance_sample(placed, 5, 3000, Stream(0, 0), Stream(0, 1))
        sample = placed.on_sample(held, lambda sample, host: sample)
    assert len(sample.rows) == 3000
    spread = sample.weights @ (sample.rows**2).sum(axis=1) / sample.weights.sum()
    assert spread == pytest.approx(np.average((points**2).sum(axis=1), 0, weights[:, 0]), rel=0.05)


def test_a_refinement_that_release_0_1_0_stored_goes_on(tmp_path, capsys):
    """That release drew a sample of these points, where they are now used whole."""
    folder = tmp_path / "run"
    shutil.copytree(FIXTURES / "checkpoints-v1-refining", folder)
    points = Stream(0, 0).uniform(0, 960_000).reshape(2, -1, 2).prod(axis=0)
    with np.load(next(folder.iterdir())) as stored:
        unrefined = kmeans.fit(points, 400, init=stored["centroids"])
    model = kmeans.fit(points, 400, checkpoint=folder, progress=True)
    assert "choosing centroids" not in capsys.readouterr().err
    assert model.converged
    assert model.profile.phases["refine"].calls > 0
    assert model.inertia < unrefined.inertia
    assert model.inertia < 1.005 * kmeans.fit(points, 400).inertia


def test_an_inertia_from_another_sample_does_not_judge_a_breath():
    with HOST.points(sample := unweighted(GRID)) as points:
        stream = Stream(0, 0)
        state = refine(sample, points, Refinement.of(GRID[::59][:64], len(GRID)), stream, 1)
        inertias = {
            refine(sample, points, replace(state, inertia=told), stream, state.work + 1).inertia
            for told in (state.inertia / 9, state.inertia, state.inertia * 9)
        }
    assert len(inertias) == 1
    assert inertias.pop() < state.inertia


def test_momentum_carries_no_centroid_past_the_largest_float():
    points = np.array([[-1e38], [0], [3e38]], np.float32)
    with HOST.points(sample := unweighted(points)) as placed, np.errstate(over="raise"):
        settled = Breath(sample, placed, Stream(0, 0)).settled(points[:2])
    assert np.array_equal(settled, [points[0] / 2, points[2]])


def test_the_best_restart_wins():
    models = [kmeans.fit(GRID, 64, init="random", n_init=n) for n in (1, 2, 4, 8)]
    inertias = [model.inertia for model in models]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] < inertias[0]
    best = models[-1]
    assert best.n_iter == best.history[-1].index
    assert np.array_equal(best.counts, np.bincount(reference.labels(GRID, best.centroids)))


def test_restarts_from_one_array_draw_a_warning():
    with pytest.warns(UserWarning, match="running one"):
        kmeans.fit(GRID, 64, init=CENTRES, n_init=3)


def test_refinement_runs_on_a_worker_and_shows_progress(client, capsys):
    model = kmeans.fit(GRID, 64, client=client, progress=True)
    assert reference.bits(model) == reference.bits(kmeans.fit(GRID, 64))
    assert model.profile.phases["refine"].calls > 1
    assert set(model.profile.workers) <= set(client.nthreads())
    assert "Seeding: refining" in capsys.readouterr().err


def test_greedy_seeding_on_a_worker_tells_its_progress(client, monkeypatch):
    stages = []
    monkeypatch.setattr(Log, "stage", lambda self, *stage: stages.append(stage))
    client.run(setattr, samples, "SLICE_SECONDS", -1)
    try:
        kmeans.fit(GRID, 5, init="k-means++", max_iter=1, client=client)
    finally:
        client.run(setattr, samples, "SLICE_SECONDS", samples.SLICE_SECONDS)
    assert [stage[1] for stage in stages if "choosing" in stage[0]] == [0, 2, 3, 4, 5]
