"""What a browser draws of the page /kmeans. `page_in_use` has the tests that take longer."""

import re

import pytest

import kmeans
from kmeans.engine.timing import Load, Timing, Work
from tests import browser
from tests.dashboards import (
    POINTS,
    bare_client,
    figures,
    gauges,
    report_fit,
    url,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture
def bare():
    with bare_client() as client:
        yield client


def test_the_page_draws_a_real_fit(client):
    model = kmeans.fit(POINTS, 7, max_iter=4, tol=0, client=client)
    page = browser.render(url(client, "kmeans"))
    assert page.console == []
    assert [svg["aria-label"] for svg in page.find("svg") if "role" in svg][-4:] == [
        "Inertia",
        "Rows changed",
        "Epoch time by phase",
        "Cluster sizes",
    ]
    assert [len(line["points"].split()) for line in page.find("polyline")][-2:] == [4, 4]
    assert not re.search("NaN|undefined|null", page.html)
    assert "4,000 × 4, k = 7" in page.texts
    assert f"Rows changed\n{model.history[-1].n_changed:,}\nall 4,000 rows\n" in page.text
    assert model.devices[0] in page.texts
    assert set(client.nthreads()) & set(page.texts)


def test_users_text_stays_text(bare):
    text = '</script><img src=x onerror="console.log(1)">&amp; \\ "'
    timing = Timing(text, 0.1, Work({text: Load(text, 1, 100, 0.1)}))
    report_fit(bare, ValueError(text), timing, source=text, checkpoint=text)
    report_fit(bare)
    page = browser.render(url(bare, "kmeans#1"))
    assert page.console == page.find("img") == []
    assert f"ValueError: {text}" in page.texts
    assert f"Input: {text} · cpu · checkpoints in {text}" in page.text
    assert page.texts.count(text) == 4  # the input, the phase, the worker and its device
    assert gauges(bare, figures(bare, "?call=1")["call"])["phase_seconds", text] == 0.1
