"""A service labels a few rows at a time: in its own thread, and with nothing left to compile."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import kmeans
from kmeans.engine.passes.runner import PassRunner
from tests import reference

POINTS = reference.blobs(400, 6, 9, dtype=np.float64)
FRAME = pd.DataFrame(POINTS, columns=list("abcdef"))


@pytest.fixture(scope="module")
def model():
    return kmeans.fit(FRAME, 9, effort=0, standardize=True, missing="skip")


def answers(model, rows):
    results = model.predict(rows), *model.nearest(rows, 3), model.transform(rows)
    return [np.asarray(result).tolist() for result in results]


@pytest.mark.direct
def test_a_few_rows_need_no_graph_pool_or_cluster(client, model, monkeypatch):
    expected = [result[:100] for result in answers(model, np.tile(POINTS, (300, 1)))]
    for owner, name in (PassRunner, "__init__"), (ThreadPoolExecutor, "submit"):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("the work was handed on"))
    with client.as_current():
        assert answers(model, POINTS[:100]) == expected
        assert answers(model, FRAME[:100].to_dict("records")) == expected
        assert model.predict(scipy.sparse.csr_array(POINTS[:100])).tolist() == expected[0]
    assert model.predict(POINTS[:100], client=client).tolist() == expected[0]


def test_a_record_in_any_form_is_its_row(model):
    row, expected = FRAME.iloc[7], answers(model, POINTS[7:8])
    texts = {"note": "x", **row[::-1].to_dict()}
    for record in row, row[::-1], dict(row), texts, [texts], next(FRAME[7:].itertuples()):
        assert answers(model, record) == expected
    assert model.predict(texts | {"c": None}).tolist() == [-1]
    with pytest.raises(ValueError, match="'c'"):
        model.predict(row.drop("c").to_dict())


def test_lists_of_records_are_matched_by_name(model):
    expected, turned = answers(model, POINTS[:9]), FRAME.iloc[:9, ::-1]
    for records in list(turned.itertuples()), [row for _, row in turned.iterrows()]:
        assert answers(model, records) == expected
    with pytest.raises(ValueError, match="'a'"):
        model.predict(list(FRAME.drop(columns="a").itertuples()))
    spaced = FRAME.rename(columns={"b": "b 2"})
    other = kmeans.Model.from_centroids(spaced[:9])
    assert other.predict(list(spaced[:9].itertuples(index=False))).tolist() == list(range(9))


def test_many_threads_get_their_own_answers(model):
    other = kmeans.Model.from_centroids(POINTS[:200])
    calls = [(each, POINTS[i : i + 1 + i % 40]) for i in range(200) for each in (model, other)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda call: answers(*call), calls))
    assert found == [answers(*call) for call in calls]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_process_answers(model):
    expected, context = answers(model, POINTS[:50]), multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(answers(model, POINTS[:50])), daemon=True)
    child.start()
    assert ours.poll(60)
    assert ours.recv() == expected
    child.join()


SERVICE = """
import json, sys, warnings
import numba.core.event, numpy as np, scipy.sparse
import kmeans

warnings.simplefilter("error", UserWarning)
rng = np.random.default_rng(1)
with numba.core.event.install_recorder("numba:compile") as compiled:
    for d, k, dtype, metric in json.loads(sys.argv[1]):
        rows = (1 + 99 * rng.random((20_000, d))).astype(dtype)
        model = kmeans.Model.from_centroids(rows[:k], metric=metric)
        frozen = rows[:7].copy()
        frozen.flags.writeable = False
        forms = rows[:1], rows[:100], rows[:40:2], rows[:3].tolist(), frozen, rows
        for points in *forms, scipy.sparse.csr_array(rows[:9]):
            model.predict(points), model.nearest(points, 2), model.transform(points)
            model.update(points)
names = [str(event.data["dispatcher"]) for _, event in compiled.buffer]
print(json.dumps([kmeans.__file__, names]))
"""
SHAPES = [
    (3, 4, "f8", "euclidean"),
    (3, 300, "i8", "euclidean"),
    (30, 150, "u1", "cosine"),
    (384, 100, "f4", "cosine"),
    (140, 300, "f8", "euclidean"),
]


@pytest.mark.slow
def test_warming_uses_every_kernel():
    script = """
import sys, warnings
from kmeans.command.warm import use_every_kernel
warnings.simplefilter("error", UserWarning)
use_every_kernel()
for module in [module for name, module in sys.modules.items() if name.startswith("kmeans.")]:
    for name, value in vars(module).items():
        if type(value).__name__ == "CPUDispatcher" and value.targetoptions.get("nogil"):
            print(name, bool(value.signatures))
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(lines) > 20
    assert [line for line in lines if line.endswith("False")] == []


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("setpriv"), reason="missing program: setpriv binds even root")
def test_a_warmed_read_only_image_compiles_nothing(tmp_path):
    # The copy takes along what is compiled already, which `warm` would take a minute to do again.
    package, home = tmp_path / "image" / "kmeans", tmp_path / "image" / "home"
    shutil.copytree(Path(kmeans.__file__).parent, package, copy_function=shutil.copy)
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    options = {"cwd": package.parent, "env": environment | {"HOME": str(home)}, "text": True}
    warm = "from kmeans.command import main; raise SystemExit(main(['warm']))"
    assert str(package) in subprocess.check_output([sys.executable, "-c", warm], **options)

    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", package.parent], check=True)
    try:
        assert subprocess.run([*bound, "touch", home / "x"], capture_output=True).returncode
        command = [*bound, sys.executable, "-c", SERVICE, json.dumps(SHAPES)]
        file, compiled = json.loads(subprocess.check_output(command, **options))
    finally:
        subprocess.run(["chmod", "-R", "u+w", package.parent], check=True)
    assert_array_equal([file, *compiled], [str(package / "__init__.py")])
