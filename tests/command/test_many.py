"""`kmeans fit --by`, `--within` and `kmeans quantize`, and `kmeans predict` with their results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.command import main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(300, 4)).round(3), columns=list("wxyz")).assign(
    shop=RNG.choice([3, 14], 300), town=RNG.choice(["<b>Ulm", "=Bonn"], 300)
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)


def run(line):
    return main([*line.split(), "--no-progress"])


def check_labels(folder, expected):
    written = pd.read_parquet(f"{folder}/labels")
    assert written.to_dict("list") == expected.to_dict("list")


def test_groups_are_fitted_split_and_applied(capsys):
    assert run("fit table.csv -k 2 --by town,shop --effort 0") == 0
    said = capsys.readouterr()
    assert "4 groups, k=2" in said.out
    assert said.err.count("Using columns 'w', 'x', 'y', 'z' of") == 1
    models = kmeans.fit_each(TABLE, 2, ["town", "shop"], effort=0)
    check_labels("kmeans-out", models.assign(TABLE))
    summary = json.loads(Path("kmeans-out/summary.json").read_text())
    assert [tuple(group["key"]) for group in summary["groups"]] == list(models)
    assert Path("kmeans-out/report.html").read_text().count("&lt;b&gt;Ulm") == 2

    assert run("fit table.csv -k 2 --within kmeans-out --effort 0 --out split") == 0
    check_labels("split", kmeans.fit_each(TABLE, 2, models, effort=0).assign(TABLE))
    capsys.readouterr()
    TABLE.replace({"shop": {3: 4}}).iloc[:, ::-1].to_parquet("new.parquet")
    assert run("predict split new.parquet --out new --json") == 0
    assert json.loads(capsys.readouterr().out)["n_skipped"] == (TABLE["shop"] == 3).sum()
    expected = pd.read_parquet("split/labels")["cluster"].where(TABLE["shop"] == 14, -1)
    assert pd.read_parquet("new/labels")["cluster"].tolist() == expected.tolist()


def test_rows_are_quantized_and_encoded(capsys):
    assert run("fit table.csv -k 3 --exclude shop --effort 0 --out lists") == 0
    line = (
        "quantize table.csv -k 4 --subspaces 2 --levels 2 --within lists --labels csv --keep town"
    )
    assert run(line) == 0
    assert run(line + " --overwrite") == 0
    quantizer = kmeans.load("kmeans-out/model.npz")
    np.testing.assert_array_equal(np.load("kmeans-out/codebooks.npy"), quantizer.codebooks)
    assert f"mean squared error {quantizer.errors[-1]:.6g}" in capsys.readouterr().out
    assert "300 rows, in 5 bytes each" in Path("kmeans-out/report.html").read_text()
    assert run("predict kmeans-out table.csv --out new") == 0
    for written in pd.read_csv("kmeans-out/labels.csv"), pd.read_parquet("new/labels"):
        np.testing.assert_array_equal(written.filter(like="code_"), quantizer.encode(TABLE))
        assert (written["distance"] ** 2).mean() == pytest.approx(quantizer.errors[-1])


def test_a_skipped_row_has_empty_codes():
    TABLE.assign(x=TABLE["x"].drop(5)).to_csv("holes.csv", index=False)
    assert run("quantize holes.csv -k 2 --missing skip --effort 0") == 0
    assert np.flatnonzero(pd.read_parquet("kmeans-out/labels")["code_0"].isna()).tolist() == [5]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit table.csv -k 2 --by twon", "which --by asks for. Is it 'town'?"),
        ("fit table.csv -k 2 --by town --nearest 2", "--nearest is for a single model"),
        ("quantize table.csv --subspaces 2", "--subspaces 2 does not divide the 5 features"),
        ("quantize table.csv --within groups.npz", "groups.npz holds Models"),
        ("update groups.npz table.csv", "groups.npz holds Models"),
        ("fit table.csv -k 2 --init groups.npz", "groups.npz holds Models"),
        ("predict groups.npz table.csv", "fitted on an array of keys"),
    ],
)
def test_mistakes_are_named(line, words, capsys):
    kmeans.fit_each(TABLE, 1, TABLE["town"]).save("groups.npz")
    assert run(line) == 2
    assert words in capsys.readouterr().err
    assert not Path("kmeans-out").exists()


@pytest.mark.cluster
def test_workers_write_the_labels(client):
    assert (
        run(f"fit table.csv -k 2 --by town --effort 0 --scheduler {client.scheduler.address}") == 0
    )
    check_labels("kmeans-out", kmeans.fit_each(TABLE, 2, "town", effort=0).assign(TABLE))


def test_no_array_of_a_replaced_model_stays_beside_the_new_one():
    for line, arrays in [
        ("fit table.csv -k 2", ["centroids.npy"]),
        ("quantize table.csv -k 2", ["codebooks.npy"]),
        ("fit table.csv -k 2", ["centroids.npy"]),
        ("fit table.csv -k 2 --by town", []),
    ]:
        assert run(f"{line} --effort 0 --overwrite") == 0
        assert [file.name for file in Path("kmeans-out").glob("*.npy")] == arrays
