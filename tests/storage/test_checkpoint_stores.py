"""Checkpoints in stores that hang, keep listings, have buckets or take paths for patterns."""

import os
import re
import signal
import subprocess
import threading
import uuid

import dask.config
import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import kmeans
from tests import ROOT, clusters, reference, stores
from tests.storage.test_checkpoints import crash_after, fit, resume

ALL_EPOCHS = [*range(1, 13)]


@pytest.fixture(scope="module")
def undisturbed():
    return reference.bits(fit())


class Moody(MemoryFileSystem):
    """A store whose calls hang until `woken`, if `hangs(call, path)`."""

    protocol = "moody"
    cachable = False
    woken = threading.Event()
    stuck = []  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self._enter("connect", "")

    @staticmethod
    def hangs(call, path):
        return False

    def _enter(self, call, path):
        if Moody.hangs(call, path):
            Moody.stuck.append(threading.current_thread())
            Moody.woken.wait()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("moody://"))

    def _moody(call):
        def method(self, path, *args, **kwargs):
            self._enter(call, path)
            return getattr(MemoryFileSystem, call)(self, path, *args, **kwargs)

        return method

    _open, ls, cat_file, cp_file, rm_file = map(
        _moody, ("_open", "ls", "cat_file", "cp_file", "rm_file")
    )


fsspec.register_implementation("moody", Moody)


def wake():
    Moody.hangs = lambda call, path: False
    Moody.woken.set()
    while Moody.stuck:
        Moody.stuck.pop().join()
    Moody.woken.clear()


@pytest.fixture
def moody(undisturbed):
    with dask.config.set({"kmeans.checkpoint-timeout": "1s"}):
        yield f"moody://{uuid.uuid4().hex}"
        wake()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hung", "pattern", "times", "run_again"),
    [
        ("_open", "epoch-000003", 1, []),
        ("cp_file", "epoch-000003", 1, []),
        ("rm_file", "epoch-000003.*npz$", 1, []),
        ("_open", "epoch-000012", 1, [12]),
        ("_open", "epoch", 99, ALL_EPOCHS),
    ],
)
def test_a_write_that_hangs_is_left_behind(hung, pattern, times, run_again, moody, undisturbed):
    Moody.hangs = lambda call, path: (
        call == hung and re.search(pattern, path) and len(Moody.stuck) < times
    )
    with pytest.warns(UserWarning, match="could not be written .no answer in") as caught:
        assert reference.bits(fit(checkpoint=moody)) == undisturbed
    assert len(caught) == 1
    assert len(Moody.stuck) <= 3
    Moody.hangs = lambda call, path: False
    assert resume(checkpoint=moody) == (undisturbed, run_again)
    wake()
    assert resume(checkpoint=moody) == (undisturbed, [])


@pytest.mark.slow
@pytest.mark.parametrize("hung", ["connect", "_open", "ls", "cat_file"])
def test_a_store_that_hangs_on_resuming_is_named_and_keeps_its_work(hung, moody, undisturbed):
    crash_after(9, checkpoint=moody)
    Moody.hangs = lambda call, path: call == hung
    with pytest.warns(UserWarning, match="could not be read.*from the very beginning") as caught:
        crash_after(5, checkpoint=moody)
    assert len(caught) == 1
    wake()
    assert resume(checkpoint=moody) == (undisturbed, [10, 11, 12])


def test_a_store_that_was_silent_at_first_gets_the_last_epoch(moody, undisturbed):
    Moody.hangs = lambda call, path: not Moody.stuck
    with pytest.warns(UserWarning, match="could not be read"):
        assert resume(checkpoint=moody) == (undisturbed, ALL_EPOCHS)
    assert resume(checkpoint=moody) == (undisturbed, [])


def fit_in_a_store_that_never_wakes():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Moody.hangs = lambda call, path: "epoch" in path and not print("stuck", flush=True)
    fit(checkpoint="moody://run")


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "status"), [("500ms", 0), ("1 hour", -signal.SIGINT)])
def test_a_hung_store_holds_up_neither_the_exit_nor_ctrl_c(limit, status, undisturbed):
    code = f"import {__name__} as tests; tests.fit_in_a_store_that_never_wakes()"
    environment = {**os.environ, "DASK_KMEANS__CHECKPOINT_TIMEOUT": limit}
    options = {"cwd": ROOT, "env": environment, "stdout": subprocess.PIPE}
    with clusters.process("-c", code, **options) as child:
        assert child.stdout.readline() == b"stuck\n"
        if status:
            child.send_signal(signal.SIGINT)
        assert child.wait(60) == status


@pytest.fixture(scope="module")
def s3():
    """Another program's view of the store: it shares no listings with the library's."""
    with stores.mock_s3() as options, pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "s3", options)
        other = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        other.mkdir("bucket")
        yield other


@pytest.mark.parametrize("url", ["s3://buckte/run", "s3://buckte", "simplecache::s3://buckte/run"])
def test_a_mistyped_bucket_is_not_created(url, s3):
    with pytest.raises(ValueError, match=r"buckte.*cannot be written.*bucket does not exist"):
        fit(checkpoint=url)
    assert s3.ls("") == ["bucket"]


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
@pytest.mark.parametrize("root", ["", "file://", "memory://", "s3://bucket"])
def test_a_place_is_no_pattern(root, name, tmp_path, undisturbed, request):
    if root.startswith("s3"):
        request.getfixturevalue("s3")
    place, lookalike = f"{root}{tmp_path}/{name}", f"{root}{tmp_path}/run1"
    fit(checkpoint=lookalike, max_iter=1)
    crash_after(3, checkpoint=place)
    assert resume(checkpoint=place, max_iter=4)[1] == [4]
    for url, n_files in ((place, 3), (lookalike, 2)):
        filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True)
        assert len(filesystem.ls(path)) == n_files


def test_an_old_listing_hides_no_checkpoint(s3, tmp_path, undisturbed):
    crash_after(2, checkpoint="s3://bucket/shared/")
    assert len(fsspec.filesystem("s3").ls("bucket/shared")) == 3
    crash_after(9, checkpoint=tmp_path)
    for file in tmp_path.iterdir():
        s3.pipe_file(f"bucket/shared/{file.name}", file.read_bytes())
    assert resume(checkpoint="s3://bucket/shared/") == (undisturbed, [10, 11, 12])
    assert len(s3.ls("bucket/shared")) == 3


def test_a_checkpoint_is_not_taken_for_a_model(tmp_path):
    fit(checkpoint=(place := tmp_path / "run"), max_iter=1)
    remedy = f'not a model.*same fit again with checkpoint="{place}"'
    with pytest.raises(ValueError, match="is a checkpoint, " + remedy):
        kmeans.load(next(place.iterdir()))
    with pytest.raises(IsADirectoryError, match="holds checkpoints, " + remedy):
        kmeans.load(place)
    with pytest.raises(IsADirectoryError, match=r"is a folder\. Name a model's file"):
        kmeans.load(tmp_path)


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_a_model_is_not_saved_in_the_place_of_a_folder(tmp_path, protocol):
    model, folder = kmeans.Model.from_centroids([[1.0]]), f"{protocol}{tmp_path}"
    model.save(f"{folder}/model.npz")
    for path in folder, f"{folder}/new/":
        with pytest.raises(IsADirectoryError, match="names a folder"):
            model.save(path)
