"""All of a report can be read: names, shares, marks and tables, on a screen and on paper."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine

import kmeans
from kmeans.charts.axes import Chart, percent
from kmeans.charts.marks import MOST_NUMBERED, marks
from kmeans.charts.names import short_names
from kmeans.command import summary
from kmeans.report import pages
from tests import browser
from tests.report import common
from tests.report.common import page_of

LONG = [
    f"customer_satisfaction_survey_score_for_{team}_department_in_the_year_{year}_weighted"
    for team, year in itertools.product(["sales", "support", "billing"], range(2020, 2024))
]
WINE = load_wine(as_frame=True).data
DESKTOP, PHONE, A4 = 1280, 360, 718  # in pixels; paper has margins of 1 cm


def long_table(d=12):
    values = np.random.default_rng(0).normal(size=(300, d)) * 10.0 ** np.arange(-3, d - 3)
    return pd.DataFrame(values, columns=LONG[:d])


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["alcohol", "hue"], ["alcohol", "hue"]),
        (["mean_temperature_in_the_month_of_may", "hue"], ["mean_temperature_in_…may", "hue"]),
        (
            [
                "sensor reading at north gate in volts",
                "sensor reading at south gate in volts",
            ],
            ["sensor …north …volts", "sensor …south …volts"],
        ),
        (
            ["totalSpendOnGroceriesInTheLastWeek", "totalSpendOnGroceriesInTheLastWeekend"],
            ["totalSpendOn…Week", "totalSpendOn…Weekend"],
        ),
    ],
)
def test_a_short_name_keeps_the_words_that_set_it_apart(names, short):
    assert short_names(names, 24) == short


@given(st.lists(st.text("ab_A…é", max_size=40), unique=True), st.text("ab_", max_size=60))
def test_names_that_differ_anywhere_stay_different(ends, start):
    names = [start + end + start for end in ends]
    assert len(set(short_names(names, 12))) == len(names)


@pytest.mark.parametrize("d", [2, 8])
def test_long_names_are_told_apart_wherever_they_are_shown(d):
    table = long_table(d)
    model, page = kmeans.fit(table, 3, effort=0), page_of(table, 3)
    notebook = replace(model, summary="")._repr_html_()  # that sentence has the names in full
    views = [*page.split("<h2>")[1:], notebook, summary.centroids(model)]
    names = [set(re.findall(r"(?<![\w\"])customer_[\w…]+", view)) for view in views]
    assert list(map(len, names)) == [*([2, 0, 0, 2] if d == 2 else [d, 0, 0, 0]), d, d, d]
    assert all(re.search("202[0-3]", name) for name in set.union(*names))


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0%"),
        (1e-9, "<0.0001%"),
        (1e-6, "0.0001%"),
        (0.003, "0.3%"),
        (0.0264, "2.6%"),
        (0.365, "36%"),
        (0.99, "99%"),
        (0.995, "99.5%"),
        (0.997, "99.7%"),
        (0.99996, "99.996%"),
        (1 - 1e-9, ">99.9999%"),
        (1, "100%"),
    ],
)
def test_shares(share, text):
    assert percent(share) == text


@given(st.floats(0, 1, exclude_min=True, exclude_max=True))
def test_no_share_is_rounded_to_all_or_none(share):
    assert 0 < float(percent(share).strip("<>%")) < 100


@pytest.mark.parametrize(
    ("scale", "of_variance"), [(1e3, ["99.93%", "0.035%"]), (1e12, ["&gt;99.9999%", "&lt;0.0001%"])]
)
def test_a_report_shows_lopsided_shares(scale, of_variance):
    rows = np.random.default_rng(0).normal(size=(1000, 3))
    rows[:3, 0] += scale
    page = page_of(rows, 2, init="k-means++")
    assert re.findall("<span>([^<]*%)</span>", page) == ["99.7%", "0.3%"]
    assert re.findall(r": (\S+) of the variance", page) == of_variance
    assert f"[0] has {of_variance[0]} of the variance" in page


def test_the_grid_shows_the_share_of_ones_in_a_column_of_zeros_and_ones():
    flags = np.repeat([1, 0, 0], [997, 3, 1000])
    page = page_of(np.column_stack([np.repeat([0, 100], 1000), flags]), 2, effort=0)
    assert sorted(re.findall('σ">([^<]*)</td>', page)[2:]) == ["0.00", "0.997"]


@pytest.mark.parametrize("spread", [0, 0.01, 0.2])
@pytest.mark.parametrize("middle", [0, 0.5])
def test_numbers_cover_neither_each_other_nor_a_centroid(middle, spread):
    chart = Chart.over([0.0, 1], [0.0, 1], 680, 500)
    points = np.random.default_rng(0).normal(middle, spread, (MOST_NUMBERED - 1, 2)).clip(0, 0.9)
    placed = marks(chart, range(MOST_NUMBERED), chart.places(*np.vstack([points, [1, 1]]).T))
    assert placed[-1].number == placed[-1].centroid
    for one, other in itertools.permutations(placed, 2):
        assert math.dist(one.number, other.number) > 20
        assert math.dist(one.number, other.centroid) > 12


# What sticks out of its card or hides behind a scroll bar, and cells too narrow for their text.
CUT_OFF = """() => [...document
    .querySelectorAll("html, section, section > div, .bands, td, th, summary > *")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.outerHTML.slice(0, 100))"""
BROKEN_IDS = """() => [...document.querySelectorAll("td")]
    .filter((each) => /^[0-9a-f-]{36}$/.test(each.textContent))
    .filter((each) => {
        const range = new Range();
        range.selectNodeContents(each);
        return range.getClientRects().length > 1;
    })
    .map((each) => each.textContent)"""
BOXES = "(all) => all.map((each) => each.getBoundingClientRect().toJSON())"


def test_in_a_browser_nothing_is_cut_off_or_covered(tmp_path):
    noted = kmeans.read(long_table().assign(note="some words " * 30, url="x" * 200), keep="all")
    reports = {
        "wine": page_of(WINE, 3, standardize=True),
        "sweep": pages.sweep_html(kmeans.sweep(WINE * 1000, range(2, 6), effort=0), "wine"),
        "long": page_of(noted, 12, standardize=True),
        "crowded": page_of(WINE, 50, standardize=True),
        "customers": page_of(kmeans.read(common.customers(), keep="all"), 4, standardize=True),
        "texts": page_of(kmeans.read(common.embeddings(), keep="all"), 30, init="auto"),
        "words": page_of(common.documents(), 8, metric="cosine"),
        "map": page_of(kmeans.read(common.photo(tmp_path)), 3),
    }
    with browser.opened("about:blank") as tab:
        for name, html in reports.items():
            tab.set_content(html)
            for media, width in ("screen", DESKTOP), ("screen", PHONE), ("print", A4):
                tab.emulate_media(media=media)
                tab.set_viewport_size({"width": width, "height": 800})
                assert (name, width, tab.evaluate(CUT_OFF)) == (name, width, [])
                assert (name, width, tab.evaluate(BROKEN_IDS)) == (name, width, [])

        tab.set_content(reports["texts"])
        assert tab.locator("td:visible").filter(has_text="Story").count() == 150
        tab.emulate_media(media="screen")
        assert tab.locator("td:visible").filter(has_text="Story").count() == 0

        tab.set_content(reports["crowded"])
        for grid in tab.locator(".grid").all():
            assert grid.locator("tbody th").all_inner_texts() == list(WINE.columns)
        assert tab.locator(".grid thead a").count() == 20
        circles = tab.locator("svg a circle").evaluate_all(BOXES)
        assert tab.locator("svg a text").all_text_contents() == list(map(str, range(50)))
    for one, other in itertools.combinations(circles, 2):
        assert math.dist((one["x"], one["y"]), (other["x"], other["y"])) > one["width"]
