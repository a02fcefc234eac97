"""The reports and the notebook view: their figures, their size, and how a browser reads them."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.charts.axes import Axis
from kmeans.report import pages
from kmeans.report.cluster_summary import ClusterSummary
from kmeans.report.row_sample import RowSampler
from tests import browser

MARKUP = """</title></td>"'><img src=x><script>document.title='ran'</script>{{7*7}}"""


def summary_of(source, k, n_blocks=3, **keywords):
    points = kmeans.read(source)
    model = kmeans.fit(points, k, **{"init": "random", "max_iter": 50, "tol": 0, **keywords})
    sampler, table = RowSampler.of(model), model.assign(points)
    parts = np.array_split(np.arange(len(table)), n_blocks)
    samples = (sampler(points.values[part], table.iloc[part]) for part in parts)
    return ClusterSummary(model, sampler, reduce(add, samples)), table


def page_of(source, k, **keywords):
    points = kmeans.read(source)
    return pages.fit_html(summary_of(points, k, **keywords)[0], points.summary, points.locate)


def shown(html, tmp_path):
    (tmp_path / "page.html").write_text(html, "utf-8")
    page = browser.render((tmp_path / "page.html").as_uri())
    assert page.console == []
    assert not page.find("script") + page.find("img") + page.find("link")
    return page


@pytest.mark.parametrize(
    "keywords", [{"standardize": True}, {"metric": "cosine"}], ids=["scaled", "cosine"]
)
def test_the_figures_are_those_of_the_rows(keywords):
    rows = np.random.default_rng(0).integers(1, 6, (400, 4)) * [1.0, 10, 3, 2]  # many ties
    rows[::7, 1] = np.nan
    summary, table = summary_of(rows, 5, missing="skip", **keywords)

    used = table[table["cluster"] >= 0]
    values = rows[used["row"]]
    if "metric" in keywords:
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    assert [c.count for c in summary.clusters()] == used["cluster"].value_counts().tolist()
    for cluster in summary.clusters():
        members = used[is_member := (used["cluster"] == cluster.index).to_numpy()]
        nearest = members.sort_values(["distance", "row"])["row"][:5].tolist()
        assert [neighbour.row for neighbour in cluster.nearest] == nearest
        assert cluster.nearest[0].features == tuple(rows[nearest[0]])
        assert cluster.mean_distance == pytest.approx(members["distance"].mean())
        contrasts = (values[is_member].mean(axis=0) - values.mean(axis=0)) / values.std(axis=0)
        np.testing.assert_allclose(summary.contrasts(cluster.index), contrasts, atol=1e-9)
        assert cluster.traits[0].column == np.abs(contrasts).argmax()

    centred = (values - values.mean(axis=0)) / (
        values.std(axis=0) if "standardize" in keywords else 1
    )
    axes, projection = np.linalg.svd(centred, full_matrices=False).Vh[:2].T, summary.projection()
    np.testing.assert_allclose(np.abs(projection.rows), np.abs(centred @ axes), atol=1e-7)
    np.testing.assert_array_equal(projection.labels, used["cluster"])


def test_a_browser_shows_every_part_and_users_text_as_text(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=[MARKUP, "y"])
    table["<b>note"] = MARKUP
    points = kmeans.read(table, keep="<b>note")
    page = shown(page_of(points, 4) + kmeans.fit(points, 12)._repr_html_(), tmp_path)

    assert page.texts[0] == "60 rows in 4 clusters"
    assert page.texts.count(MARKUP) == 4 * 5
    assert "<b>note" in page.texts
    charts = [svg["aria-label"] for svg in page.find("svg")]
    assert charts == ["Projection", *["Cluster sizes", "Convergence"] * 2]
    dots = [path["d"].count("M") for path in page.find("path") if path.get("class") == "rows"]
    assert sum(dots) == 60
    entries = {f"#{details['id']}" for details in page.find("details") if "id" in details}
    assert {link["href"] for link in page.find("a")} == entries
    assert len(entries) == 4
    assert "Centroids of the 10 largest clusters" in page.texts


def test_the_sweeps_report_marks_its_suggestion(tmp_path):
    rows = np.random.default_rng(0).normal(size=(150, 2)) + np.tile([[0], [20], [40]], (50, 1))
    sweep = kmeans.sweep(rows, range(1, 6))
    page = shown(pages.sweep_html(sweep, MARKUP), tmp_path)

    assert page.texts[page.texts.index("Suggested k") + 1] == "3"
    assert {MARKUP, sweep.rule, "Strong", "threshold: 3"} <= set(page.texts)
    curves = [line["points"].split() for line in page.find("polyline")]
    assert list(map(len, curves)) == [scores.count() for _, scores in sweep.scores.items()]
    marks = [path["d"] for path in page.find("path") if path.get("class") == "marked"]
    assert [mark.split()[0] for mark in marks] == [f"M{c[-3].split(',')[0]}" for c in curves]


def test_size_is_bounded_for_many_clusters_wide_rows_and_long_text():
    rows = np.random.default_rng(0).normal(size=(4000, 400)).astype(np.float32)
    table = pd.DataFrame({"vector": list(rows), "text": "long " * 2000})
    points = kmeans.read(table, keep="all")
    summary, _ = summary_of(points, 1100, max_iter=1)
    page = pages.fit_html(summary, points.summary, points.locate)
    assert page.count("<details") == 1000
    assert "The 1,000 largest" in page
    assert len(page.encode()) < 2_000_000
    assert len(summary.model._repr_html_()) < 30_000


@pytest.mark.filterwarnings("ignore:Only . distinct row")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("rows", "k", "keywords"),
    [
        (np.ones((1, 1)), 1, {}),
        (np.full((9, 3), 0.1), 2, {}),
        (np.eye(3) * 1e150, 2, {}),
        (np.eye(3) * 1e-150, 2, {}),
        (np.eye(4, dtype=bool), 4, {"metric": "cosine"}),
        (np.ma.masked_equal(np.arange(30).reshape(10, 3), 4), 2, {"missing": "mean"}),
    ],
)
def test_degenerate_points_give_a_finite_page(rows, k, keywords):
    page = page_of(rows, k, **keywords)
    assert "nan" not in page
    assert "inf" not in page


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1, 3], ["1", "2", "3"]),
        ([-0.1, 0.3], ["−0.1", "0", "0.1", "0.2", "0.3"]),
        ([1.68107e8, 1.68109e8], ["168.107M", "168.1075M", "168.108M", "168.1085M", "168.109M"]),
    ],
)
def test_ticks_are_round_and_distinct(values, texts):
    assert [text for _, text in Axis.over(values, 0, 100).ticks()] == texts
