"""`kmeans duplicates` and `kmeans sample`, and the guide that uses them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.command import main
from tests import ROOT
from tests.curation.common import assert_same_pairs, by_all_pairs, near_copies

ROWS = near_copies(900)
SEARCH = "duplicates shards --metric cosine --max-distance 0.02"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    """Runs a line beside some shards and a model of them, and gives what it printed."""
    ids = [f"doc-{row}" for row in range(len(ROWS))]
    table = pd.DataFrame({"id": ids, "title": "=<b>&", "embedding": list(ROWS)})
    Path("shards").mkdir()
    for shard in range(3):
        table[300 * shard : 300 * (shard + 1)].to_parquet(f"shards/{shard}.parquet", index=False)
    kmeans.fit("shards", 12, metric="cosine", effort=0).save("model.npz")

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def entries(folder):
    return sorted(entry.name for entry in Path(folder).iterdir())


def test_the_ids_to_drop_are_written_without_the_embeddings(command):
    said = command(f"{SEARCH} --keep id")
    table = pd.read_parquet("kmeans-out/duplicates")
    assert list(table) == ["row", "id", "duplicate_of", "duplicate_of_id", "distance"]
    assert_same_pairs(table, by_all_pairs(ROWS, 0.02, "cosine"))
    assert table["duplicate_of_id"].tolist() == [f"doc-{row}" for row in table["duplicate_of"]]
    assert f"{len(table)} of 900 rows lie within 0.02" in said
    assert "on cpu" in said
    assert entries("kmeans-out") == ["duplicates", "report.html", "summary.json"]

    assert "--overwrite" in command(f"{SEARCH} --labels csv", status=2)
    command(f"{SEARCH} --keep title --labels csv --overwrite")
    assert entries("kmeans-out") == ["duplicates.csv", "report.html", "summary.json"]
    assert set(pd.read_csv("kmeans-out/duplicates.csv")["duplicate_of_title"]) == {"'=<b>&"}
    command(f"{SEARCH} --overwrite")
    assert entries("kmeans-out") == ["duplicates", "report.html", "summary.json"]


def test_the_recall_and_the_price_of_more_probes_are_told(command):
    line = "duplicates shards --model model.npz --max-distance 0.05 --probes 1"
    found = kmeans.duplicates("shards", 0.05, model=kmeans.load("model.npz"), probes=1)
    recall, cost = found.by_probes.loc[2]
    assert found.recall < recall
    said = command(line)
    assert f"Recall: {found.recall:.1%}" in said
    assert f"--probes 2 would find about {recall:.1%} and compare {cost:.1f} times" in said
    summary = json.loads(command(f"{line} --overwrite --json"))
    assert summary == json.loads(Path("kmeans-out/summary.json").read_text())
    assert (summary["n_duplicates"], summary["recall"]) == (len(found.table), found.recall)
    assert summary["by_probes"][1] == {"probes": 2, "recall": recall, "cost": cost}
    assert f"<td>2</td><td>{recall:.1%}</td>" in Path("kmeans-out/report.html").read_text()


def test_the_report_counts_each_smaller_distance_and_shows_its_pairs(command):
    command(f"{SEARCH} --keep id,title")
    page = Path("kmeans-out/report.html").read_text()
    counts = re.findall(r"<u>([\d.]+)</u></a></td><td>(\d+)</td>", page)
    assert [float(distance) for distance, _ in counts] == [step / 500 for step in range(11)]
    for distance, count in counts:
        assert int(count) == len(by_all_pairs(ROWS, float(distance), "cosine"))
    farthest = by_all_pairs(ROWS, 0.02, "cosine").nlargest(1, "distance").iloc[0]
    assert re.findall(r">doc-(\d+)<", page)[-2:] == [f"{row:.0f}" for row in farthest[:2]]
    assert "=&lt;b&gt;&amp;" in page
    assert "<b>&" not in page


@pytest.mark.parametrize("labels", ["parquet", "csv"])
@pytest.mark.parametrize("distance", [0, 1e-9])
def test_there_may_be_no_duplicates(command, labels, distance):
    np.save("rows.npy", np.unique(ROWS, axis=0))
    assert "0 of " in command(f"duplicates rows.npy --max-distance {distance} --labels {labels}")
    command("sample model.npz rows.npy --size 1.0 --without kmeans-out")
    assert len(pd.read_parquet("kmeans-out/sample")) == len(np.load("rows.npy"))


def check_a_sample_without_duplicates(command, flags):
    command(f"{SEARCH} --out found {flags}")
    said = command(f"sample model.npz shards --size 200 --keep id --without found {flags}")
    dropped = pd.read_parquet("found/duplicates")["row"]
    expected = kmeans.load("model.npz").sample("shards", 200, without=dropped).compute()
    written = pd.read_parquet("kmeans-out/sample")
    pd.testing.assert_frame_equal(written, expected.reset_index(drop=True))
    assert f"Chose 200 of {900 - len(dropped)} rows ({len(dropped)} more left out) on cpu" in said


def test_a_sample_leaves_the_duplicates_out(command):
    check_a_sample_without_duplicates(command, "")
    line = "sample model.npz shards --per-cluster 2 --pick nearest --labels csv --overwrite --json"
    assert json.loads(command(line))["counts"] == [2] * 12
    assert entries("kmeans-out") == ["sample.csv"]


def test_workers_write_the_sample(command, client):
    check_a_sample_without_duplicates(command, f"--scheduler {client.scheduler.address}")


def test_both_write_to_a_url(command, tmp_path):
    url = f"memory://{tmp_path.name}"
    command(f"{SEARCH} --out {url}/found")
    command(f"sample model.npz shards --size 1.0 --without {url}/found --out {url}/set")
    parts = f"{url}/found/duplicates", f"{url}/set/sample"
    assert sorted(pd.concat(map(pd.read_parquet, parts))["row"]) == list(range(900))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("duplicates shards --max-distance -1", "--max-distance must be"),
        (f"{SEARCH} --probes 0", "--probes must be at least 1"),
        (f"{SEARCH} --model absent.npz", "absent.npz cannot be opened"),
        (f"{SEARCH} --model model.npz --missing skip", "--missing error, not --missing skip"),
        ("sample model.npz shards", "either --size or --per-cluster"),
        ("sample model.npz shards --size 901", "--size 901 is more than the 900 rows"),
        ("sample model.npz shards --size 5 --without shards", "no table with row numbers"),
        ("sample model.npz shards --size 5 --without absent", "no table with row numbers"),
        ("sample model.npz shards/0.parquet --size 5 --without found", "is about 900 rows"),
    ],
)
def test_mistakes_are_named_in_flags_and_leave_nothing(command, line, message):
    command(f"{SEARCH} --out found")
    assert message in command(line, status=2)
    assert not Path("kmeans-out").exists()


@pytest.mark.slow
def test_the_guide(capsys):
    page, variables = (ROOT / "docs" / "guides" / "training-set.md").read_text(), {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, variables)
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.splitlines()):
                assert (program, main(arguments)) == ("kmeans", 0)
        else:
            assert set(code.splitlines()) <= set(capsys.readouterr().out.splitlines())
    found, chosen = pd.read_parquet("found/duplicates"), pd.read_parquet("kmeans-out/sample")
    pd.testing.assert_frame_equal(found, variables["found"].table)
    assert found["id"].tolist() == [f"{original}-again" for original in found["duplicate_of_id"]]
    assert len(found) == 200
    assert chosen["id"].tolist() == variables["chosen"]["id"].tolist()
    assert chosen["cluster"].value_counts().tolist() == [50] * 10
    assert not set(chosen["id"]) & set(found["id"])
