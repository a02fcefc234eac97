import errno
import logging
import os
import re
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.algorithms.seeding import starts as seeding
from kmeans.storage.checkpoints import folder
from kmeans.storage.locations import Location
from tests import FIXTURES, emulator, reference, shapes

POINTS = reference.blobs(2000, 4, 6)
SETTINGS = {"points": POINTS, "k": 9, "init": "k-means++", "max_iter": 12, "tol": 0}


def fit(**options):
    return kmeans.fit(**{**SETTINGS, **options})


class Crash(Exception):
    pass


def crash_after(n_epochs, **options):
    seen = []

    def callback(epoch):
        seen.append(epoch)
        if len(seen) == n_epochs:
            raise Crash

    with pytest.raises(Crash):
        fit(callback=callback, **options)


def resume(**options):
    """The bits of the resumed model, and the epochs that were run for it."""
    run = []
    model = fit(callback=lambda epoch: run.append(epoch.index), **options)
    return reference.bits(model), run


def epochs_in(place):
    return sorted(int(file.name.split("-")[1]) for file in place.glob("epoch-*.npz"))


def contents(place):
    return {file.name: file.read_bytes() for file in place.iterdir()}


@pytest.fixture(params=shapes.SHAPES, ids=str)
def undisturbed(request, monkeypatch):
    """A test that compares with these bits runs for every shape, in several blocks."""
    monkeypatch.setitem(SETTINGS, "points", request.param.points(4000))
    monkeypatch.setitem(SETTINGS, "k", request.param.k)
    bits = reference.bits(fit())
    with shapes.several_blocks():
        yield bits


@pytest.mark.parametrize(("epoch", "kept"), [(1, [0, 1]), (7, [5, 6, 7]), (12, [10, 11, 12])])
def test_a_resumed_fit_has_the_bits_of_an_undisturbed_one(epoch, kept, tmp_path, undisturbed):
    crash_after(epoch, checkpoint=tmp_path)
    assert epochs_in(tmp_path) == kept
    rechunked = da.from_array(SETTINGS["points"], (333, 2))
    assert resume(points=rechunked, checkpoint=tmp_path) == (undisturbed, [*range(epoch + 1, 13)])


def test_resuming_on_workers(client, tmp_path, undisturbed):
    crash_after(4, checkpoint=tmp_path)
    assert resume(checkpoint=tmp_path, client=client) == (undisturbed, [*range(5, 13)])


@pytest.mark.slow
def test_resuming_on_an_emulated_gpu(tmp_path, undisturbed):
    if reason := emulator.missing():
        pytest.skip(reason)
    crash_after(4, checkpoint=tmp_path, device="cpu")
    with emulator.emulated_gpu():
        assert resume(checkpoint=tmp_path, device="gpu") == (undisturbed, [*range(5, 13)])


@pytest.mark.parametrize("max_iter", [12, 300])
def test_a_finished_fit_returns_after_one_pass(max_iter, tmp_path):
    first, again = (fit(checkpoint=tmp_path, max_iter=max_iter) for _ in range(2))
    assert reference.bits(again) == reference.bits(first)
    assert {name: phase.calls for name, phase in again.profile.phases.items()} == {
        "load": 1,
        "scan": 1,
    }


def test_max_iter_may_grow_and_shrinks_only_as_far_as_epochs_are_kept(tmp_path, undisturbed):
    fit(checkpoint=tmp_path, max_iter=5)
    assert resume(checkpoint=tmp_path) == (undisturbed, [*range(6, 13)])
    assert resume(checkpoint=tmp_path, max_iter=10) == (reference.bits(fit(max_iter=10)), [])
    with pytest.raises(ValueError, match="reached epoch 12, past max_iter=5"):
        fit(checkpoint=tmp_path, max_iter=5)


def test_a_capped_fit_goes_on_with_a_larger_max_iter(tmp_path):
    points = np.random.default_rng(0).standard_t(3, size=(2000, 2))
    options = {"points": points, "k": 20, "max_cluster_size": 200}
    expected, n_repeated = fit(**options, max_iter=40), 0
    for first in range(1, min(expected.n_iter, 20)):
        place = tmp_path / str(first)
        is_held_back = fit(**options, checkpoint=place, max_iter=first).history[-1].shift == 0
        n_repeated += is_held_back
        run = [*range(first + 1 - is_held_back, expected.n_iter + 1)]
        assert resume(**options, checkpoint=place, max_iter=40) == (reference.bits(expected), run)
    assert n_repeated  # some last epochs kept their centroids, which the longer fit moves

    with pytest.raises(ValueError, match="max_cluster_size was 200 and is now None"):
        fit(**options | {"max_cluster_size": None}, checkpoint=place)


def test_max_iter_is_a_setting_of_restarts(tmp_path):
    fit(checkpoint=tmp_path, n_init=2, max_iter=2)
    with pytest.raises(ValueError, match="max_iter was 2 and is now 12"):
        fit(checkpoint=tmp_path, n_init=2)


def test_a_drawn_seed_is_resumed(tmp_path):
    crash_after(3, checkpoint=tmp_path, random_state=None)
    model = fit(checkpoint=tmp_path, random_state=None)
    assert reference.bits(model) == reference.bits(fit(random_state=model.random_state))
    assert epochs_in(tmp_path) == [10, 11, 12]


@pytest.mark.parametrize("done", [5, 12, 13, 30])
def test_restarts_resume_in_their_middle(done, tmp_path):
    crash_after(done, checkpoint=tmp_path, n_init=3)
    bits, run = resume(checkpoint=tmp_path, n_init=3)
    assert (bits, len(run)) == (reference.bits(fit(n_init=3)), 36 - done)


def test_refinement_resumes_in_its_middle(tmp_path, monkeypatch):
    monkeypatch.setattr("kmeans.algorithms.seeding.steps._LEAST_STRETCH", 0)
    refine, breaths = seeding.refine, []

    def counted(sample, points, state, *args):
        breaths.append(state.breaths)
        if len(breaths) == 3:
            raise Crash
        return refine(sample, points, state, *args)

    options = {"init": "auto", "effort": 1.5}
    expected = reference.bits(fit(**options))
    monkeypatch.setattr(seeding, "refine", counted)
    with pytest.raises(Crash):
        fit(checkpoint=tmp_path, **options)
    assert resume(checkpoint=tmp_path, **options)[0] == expected
    assert breaths[3] == breaths[2] > 0


def test_starting_over(tmp_path, undisturbed, caplog):
    fit(checkpoint=tmp_path, k=3, max_iter=20)
    (tmp_path / "notes.txt").write_text("mine")
    assert resume(checkpoint=tmp_path, resume=False) == (undisturbed, [*range(1, 13)])
    assert "Starting over" in caplog.text
    assert epochs_in(tmp_path) == [10, 11, 12]
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("damage", ["emptied", "cut short", "a bit flipped", "a pickle"])
def test_a_damaged_epoch_gives_way_to_the_one_before(damage, tmp_path, undisturbed):
    crash_after(7, checkpoint=tmp_path)
    (file,) = tmp_path.glob("epoch-000007-*")
    content = bytearray(file.read_bytes())
    if damage == "a pickle":
        np.savez(file, **{**np.load(file), "centroids": np.array([print])})
    else:
        content[content.index(np.load(file)["centroids"].tobytes())] ^= 1
        file.write_bytes({"emptied": b"", "cut short": content[:900]}.get(damage, content))
    with pytest.warns(UserWarning, match="epoch-000007.* is damaged"):
        assert resume(checkpoint=tmp_path) == (undisturbed, [*range(7, 13)])


def nudged(index):
    points = POINTS.copy()
    points[index] = np.nextafter(points[index], np.float32(9))
    return points


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 8}, "k was 9 and is now 8"),
        ({"tol": 0.5}, "tol was 0.0 and is now 0.5"),
        ({"random_state": 1}, "random_state was 0 and is now 1"),
        ({"init": POINTS[:9]}, "init was 'k-means"),
        ({"sample_weight": np.arange(2000)}, "the weights differ"),
        ({"points": POINTS[1:]}, "rows was 2000 and is now 1999"),
        ({"points": POINTS.astype(float)}, "dtype was 'float32'"),
        ({"points": POINTS[::-1]}, "the points' values differ"),
        ({"points": POINTS[:, ::-1]}, "the points' values differ"),
        ({"points": nudged((1999, 3))}, "the points' values differ"),
    ],
)
def test_another_fit_is_refused_and_nothing_is_overwritten(change, message, tmp_path):
    fit(checkpoint=tmp_path, max_iter=2)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{message}.*resume=False"):
        fit(checkpoint=tmp_path, **change)
    assert contents(tmp_path) == before


def test_an_unwritable_place_fails_before_any_point_is_read(tmp_path):
    def fail(block):
        raise AssertionError("computed")

    (tmp_path / "file").touch()
    lazy = da.from_array(POINTS).map_blocks(fail, meta=POINTS[:0])
    with pytest.raises(ValueError, match="cannot be written"):
        fit(points=lazy, checkpoint=tmp_path / "file" / "below")
    with pytest.raises(ValueError, match="cannot be written") as error:
        fit(points=lazy, checkpoint="nosuch://user:secret@127.0.0.1/folder")
    assert "secret" not in str(error.value)


def test_a_full_disk_harms_neither_the_fit_nor_earlier_epochs(tmp_path, undisturbed, monkeypatch):
    fsync, calls = os.fsync, []

    def filling_up(descriptor):
        calls.append(descriptor)
        if len(calls) > 6:  # the probe, and epochs 0 to 4
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space") as caught:  # noqa: PT031
        patch.setattr(os, "fsync", filling_up)
        assert reference.bits(fit(checkpoint=tmp_path)) == undisturbed
    assert (len(caught), len(contents(tmp_path))) == (1, 3)
    assert resume(checkpoint=tmp_path) == (undisturbed, [*range(5, 13)])


def test_an_epoch_is_written_while_the_next_one_runs(tmp_path, monkeypatch, caplog):
    commit, reassign = Location.write, kmeans.engine.points.PointSet.reassign
    assigning, overlaps = threading.Semaphore(0), []

    def waiting_commit(location, content):
        if re.search("epoch-00000[0-2]", location.name):
            overlaps.append(assigning.acquire(timeout=30))
        commit(location, content)

    monkeypatch.setattr(Location, "write", waiting_commit)
    monkeypatch.setattr(
        "kmeans.engine.points.PointSet.reassign", lambda *a: assigning.release() or reassign(*a)
    )
    with caplog.at_level(logging.INFO, "kmeans"):
        model = fit(checkpoint=tmp_path, max_iter=3)
    assert overlaps == [True] * 3
    assert model.profile.phases["checkpoint"].calls == caplog.text.count("Saved the checkp") == 4


@pytest.mark.parametrize("ks", [(9, 9), (9, 5)])
def test_two_fits_at_once_cannot_corrupt_a_folder(ks, tmp_path, monkeypatch):
    both_looked, look = threading.Barrier(2), folder.Folder.resume

    def look_then_wait(*args):
        stored = look(*args)
        both_looked.wait(30)
        return stored

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(folder.Folder, "resume", look_then_wait)
        models = list(pool.map(lambda k: fit(k=k, checkpoint=tmp_path), ks))
    with warnings.catch_warnings(action="error"):
        for k, model in zip(ks, models, strict=True):
            assert reference.bits(model) == reference.bits(fit(k=k))
            assert resume(k=k, checkpoint=tmp_path) == (reference.bits(model), [])


def test_format_version_1_still_resumes(tmp_path):
    shutil.copytree(FIXTURES / "checkpoints-v1", tmp_path / "run")
    points, run = (np.arange(60.0) ** 2 % 101).reshape(30, 2), []
    options = {"k": 4, "init": "random", "n_init": 2}
    model = kmeans.fit(points, checkpoint=tmp_path / "run", callback=run.append, **options)
    assert run[0].index == 2
    assert reference.bits(model) == reference.bits(kmeans.fit(points, **options))


def test_a_stored_even_sample_of_weighted_rows_still_resumes(tmp_path):
    shutil.copytree(FIXTURES / "checkpoints-v1-sampled", tmp_path / "run")
    points, weights = (np.arange(600.0) ** 2 % 101).reshape(300, 2), np.ones(300)
    weights[::50] = 1000
    options = {"points": points, "k": 4, "init": "random", "sample_weight": weights}
    assert resume(**options, max_samples=60, checkpoint=tmp_path / "run")[1][0] == 2
