"""The worked pages, run from top to bottom."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.command import main
from tests import ROOT

GUIDES = ROOT / "docs" / "guides"

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def lines_of(text):
    """Without clusters' numbers, as a better `init="auto"` may find them in another order."""
    return {re.sub(r"^ +\d+", "", line) for line in text.splitlines()}


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    def follow(name):
        """The page's variables. What it shows as output must have been printed."""
        monkeypatch.chdir(tmp_path)
        variables = {}
        page = (GUIDES / name).read_text()
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE):
            if language == "python":
                exec(code, variables)
            elif language == "sh":
                for program, *arguments in map(shlex.split, code.splitlines()):
                    assert (program, main(arguments)) == ("kmeans", 0)
            else:
                assert lines_of(code) <= lines_of("".join(capsys.readouterr()))
        np.testing.assert_array_equal(
            np.load("kmeans-out/centroids.npy"), variables["model"].centroids
        )
        return variables

    return follow


def test_embeddings(follow):
    page = follow("embeddings.md")
    from_shell, from_python = (
        pd.read_parquet(folder).astype({"cluster": int}).sort_values("row")
        for folder in ("kmeans-out/labels", "labels")
    )
    assert from_shell["id"].tolist() == page["table"]["id"].tolist()
    assert from_shell.to_dict("list") == from_python.to_dict("list")
    assert len(page["members"]) == page["model"].counts[3]
    new = pd.read_parquet("new-labels/labels")
    assert new["cluster"].tolist() == from_shell["cluster"].tolist()[1200:]
    words = pd.read_parquet("topics/labels")
    assert words["word"].tolist() == page["table"]["id"].tolist()
    assert (
        words["cluster"].tolist()
        == kmeans.load("topics/model.npz").predict(page["vectors"]).tolist()
    )


def test_tables(follow):
    page = follow("tables.md")
    labels = pd.read_csv("kmeans-out/labels.csv")
    pd.testing.assert_frame_equal(labels, page["labels"], check_dtype=False)
    new = pd.read_csv("new-labels/labels.csv")["cluster"].tolist()
    assert new == page["new_labels"].tolist() == labels["cluster"].tolist()[::20]
    assert page["within_colours"].groupby("colour")["cluster"].nunique().tolist() == [2, 2]
    expected = page["wines"].assign(cluster=labels["cluster"])
    sheet = pd.read_csv("cellar/labels.csv")[list(expected)]
    pd.testing.assert_frame_equal(sheet, expected, check_dtype=False)  # a sheet's 1.0 is its 1


def test_rasters(follow):
    page = follow("rasters.md")
    classes, scene, labels = page["classes"], page["scene"], page["labels"].to_numpy()
    np.testing.assert_array_equal(labels == -1, (scene == -9999).all("band"))
    np.testing.assert_array_equal(classes, labels.astype("u1"))
    np.testing.assert_array_equal(page["cube"]["cluster"], labels)
    for name in "other-scene/labels.tif", "classes.tif":
        with page["rioxarray"].open_rasterio(name) as other:
            assert (other.rio.crs, other.rio.transform()) == (scene.rio.crs, scene.rio.transform())
            np.testing.assert_array_equal(other[0].astype("u1"), classes)
    assert len(page["Image"].open("painted/labels.png").getcolors()) == 8


def test_topics(follow):
    page = follow("topics.md")
    subjects = [set(subject.split()) for subject in page["subjects"]]
    for index, name in enumerate(page["topics"]["topic"]):
        assert set(name.split(", ")) <= subjects[index % 4]
    assert page["new"].tolist() == [page["topics"]["cluster"][1]]
    assert page["tree"]["group"].tolist() == page["topics"]["cluster"].tolist()
    assert sorted(page["labels"][:4]) == [0, 1, 2, 3]
    assert page["labels"].tolist() == page["labels"][:4].tolist() * 500
    report = Path("kmeans-out/report.html").read_text()
    assert all(word in report for subject in subjects for word in subject)


def test_a_vector_index(follow):
    page = follow("vector-index.md")
    assert page["model"].counts.max() <= 90
    assert [page["index"].invlists.list_size(i) for i in range(40)] == page["model"].counts.tolist()
    truth = page["faiss"].knn(page["vectors"][:100], page["vectors"], 10)[1]
    assert (page["found"][:, :, None] == truth[:, None]).any(axis=1).mean() > 0.95
    assert (page["small_found"][:, :, None] == truth[:, None]).any(axis=1).mean() > 0.85
    page["small_index"].make_direct_map()
    decoded = page["quantizer"].decode(page["quantizer"].encode(page["vectors"]))
    assert np.isclose(page["small_index"].reconstruct_n(), decoded, atol=1e-4).mean() > 0.99
    assert {page["even_index"].invlists.list_size(i) for i in range(40)} == {44, 45}
    assert (page["even_found"][:, :, None] == truth[:, None]).any(axis=1).mean() > 0.9


def test_sizes(follow):
    page = follow("sizes.md")
    labels = pd.read_parquet("kmeans-out/labels")["cluster"]
    assert labels.tolist() == page["model"].predict(page["stops"]).tolist()
    assert 214 <= np.bincount(page["shard_of_row"]).min() <= page["shards"].counts.max() <= 235
    assert page["shards_to_search"][:, 0].tolist() == page["shard_of_row"][:5].tolist()


def test_a_model_in_service(follow):
    page = follow("service.md")
    written = kmeans.load("wednesday/model.npz")
    np.testing.assert_array_equal(written.centroids, page["wednesday"].centroids)
    assert page["bulk"] == 3
    old, new = (page[name].predict("monday.parquet").compute() for name in ("model", "served"))
    np.testing.assert_array_equal(old, new)
