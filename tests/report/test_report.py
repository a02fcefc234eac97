"""The reports and the notebook view: their figures, their size, and how a browser reads them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.charts.axes import Axis, Chart
from kmeans.report import pages
from kmeans.report.projection import Projection
from tests import browser
from tests.report.common import MARKUP, page_of, summary_of, text_of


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
    summary = summary_of(rows, 5, missing="skip", **keywords)
    table = summary.model.assign(rows)

    used = table[table["cluster"] >= 0]
    values = rows[used["row"]]
    if "metric" in keywords:
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    assert summary.listed == used["cluster"].value_counts().index.tolist()
    for cluster in summary.listed:
        members = used[is_member := (used["cluster"] == cluster).to_numpy()]
        nearest = members.sort_values(["distance", "row"])["row"][:5].tolist()
        assert [neighbour.row for neighbour in summary.sample.nearest[cluster]] == nearest
        assert summary.sample.nearest[cluster][0].features == tuple(rows[nearest[0]])
        assert summary.mean_distances[cluster] == pytest.approx(members["distance"].mean())
        contrasts = (values[is_member].mean(axis=0) - values.mean(axis=0)) / values.std(axis=0)
        np.testing.assert_allclose(summary.contrasts(cluster), contrasts, atol=1e-9)
        assert summary.telling(cluster)[0] == np.abs(contrasts).argmax()

    centred = (values - values.mean(axis=0)) / (
        values.std(axis=0) if "standardize" in keywords else 1
    )
    axes, projection = np.linalg.svd(centred, full_matrices=False).Vh[:2].T, Projection.of(summary)
    np.testing.assert_allclose(np.abs(projection.rows), np.abs(centred @ axes), atol=1e-7)
    np.testing.assert_array_equal(projection.labels, used["cluster"])
    for cluster, mark in enumerate(projection.centres):  # under cosine too
        amid = projection.rows[projection.labels == cluster].mean(axis=0)
        np.testing.assert_allclose(mark, amid, atol=1e-7)


def test_a_browser_shows_every_part_and_users_text_as_text(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=[MARKUP, "y"])
    table["<b>note"] = MARKUP
    table["<b>note"] += table.index.astype(str)
    table["<b>kind"] = ['"><img src=x>', "</td><script>"] * 30
    points = kmeans.read(table, keep=["<b>note", "<b>kind"])
    model = kmeans.fit(points, 12, init="random")
    page = shown(page_of(points, 4) + model._repr_html_(), tmp_path)

    assert page.texts[0] == "60 rows in 4 clusters"
    assert sum(text.startswith(MARKUP) for text in page.texts) == 4 * 5
    assert {"<b>note", '<b>kind="><img src=x>'} <= set(page.texts)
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
    table["text"] += table.index.astype(str)
    points = kmeans.read(table, keep="all")
    summary = summary_of(points, 1100, max_iter=1)
    page = pages.fit_html(summary, points)
    assert page.count("<details") == 1000
    assert "The 1,000 largest" in page
    assert "Only the 1,000 largest of the 1,100 clusters are marked" in page
    assert len(page.encode()) < 2_500_000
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


@pytest.mark.parametrize(
    ("last", "texts"),
    [
        ("2021-01-04", ["2021-01-01", "2021-01-02", "2021-01-03", "2021-01-04"]),
        ("2021-04-20", ["2021-01", "2021-02", "2021-03", "2021-04"]),
        ("2024-06-01", ["2021", "2022", "2023", "2024"]),
    ],
)
def test_an_axis_of_dates_has_them_as_its_ticks(last, texts):
    days = np.array(["2021-01-01", last], "M8[D]").astype(float)
    chart = Chart.over(days, days, 500, 500).with_dates(True, False)
    assert [text for _, text in chart.x.ticks()] == texts


BLOBS = np.random.default_rng(0).normal(size=(300, 2)) + np.tile([[0], [9], [18]], (100, 1))


def curve_of(html):
    return [len(points.split()) for points in re.findall('<polyline points="([^"]*)', html)]


def test_the_error_is_drawn_up_to_the_models_and_one_epoch_makes_no_chart():
    model = kmeans.fit(BLOBS, 9, init="random", tol=0)
    assert curve_of(model._repr_html_()) == [model.n_iter + 1]

    first = kmeans.fit(BLOBS, 3, init=BLOBS[:3], max_iter=1)
    settled = kmeans.fit(BLOBS, 9, init=model)
    assert curve_of(first._repr_html_() + settled._repr_html_()) == []
    ends = (f"{inertia:.6g}" for inertia in (first.history[0].inertia, first.inertia))
    assert "It went from {} to {}.".format(*ends) in first._repr_html_()
    assert "The start had settled" in settled._repr_html_()


def test_the_error_begins_with_that_of_the_winning_start(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 2))
    models = [kmeans.fit(rows, 24, n_init=n_init, effort=0.2) for n_init in (1, 2, 3, 4)]
    models.append(kmeans.fit(rows, 5, sample_weight=np.full(300, 40.0)))
    assert len({model.inertia for model in models}) > 1
    for model in models:
        start = model._start_errors
        assert 1.5 * start[-1] > start[0] > start[1]
        assert start[-1] == pytest.approx(model.history[0].inertia)
        assert curve_of(model._repr_html_()) == [len(start) + model.n_iter + 1]
    model.save(tmp_path / "model.npz")
    assert kmeans.load(tmp_path / "model.npz")._repr_html_() == model._repr_html_()


def test_a_samples_error_is_not_joined_to_that_of_all_rows():
    summary = summary_of(BLOBS, 9, max_samples=150)
    page = pages.fit_html(summary, kmeans.read(BLOBS))
    assert curve_of(page) == [summary.model.n_iter]
    assert "Inertia of the fitted sample" in page


def test_offsets_and_fixed_centroids_are_shown():
    plain = kmeans.fit(BLOBS, 3)
    model = replace(plain, offsets=np.array([0.0, 0, 40]), n_fixed=2)
    summary = summary_of(BLOBS, model)
    page, view = pages.fit_html(summary, kmeans.read(BLOBS)), model._repr_html_()
    for text in map(text_of, (page, view)):
        assert "Centroids 0 to 1 are fixed" in text
        assert "has an offset" in text
    assert set(re.findall(r"(\d) <small>fixed", page)) == {"0", "1"}
    assert set(re.findall(r"(\d) \(fixed", view)) == {"0", "1"}
    assert page.count("<rect") == 2
    assert not re.search("fixed|offset", text_of(page_of(BLOBS, plain) + plain._repr_html_()))
