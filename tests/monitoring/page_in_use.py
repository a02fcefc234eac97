"""The page /kmeans as a reader uses it in a browser. `make test-page` runs these."""

import re
from dataclasses import replace

import numpy as np
import psutil
import pytest
from distributed import Client
from playwright.sync_api import expect

from kmeans.engine.timing import Load, Timing, Work
from kmeans.monitoring.dashboard import Board, board
from kmeans.monitoring.listener import FitResult
from tests import ROOT, browser, clusters
from tests.dashboards import (
    COUNTS,
    PATHS,
    bare_client,
    epoch,
    figures,
    job,
    passed,
    paused_fit,
    proxy,
    report_fit,
    reporting,
    url,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
expect.set_options(timeout=60_000)

CONFIG = ROOT / "cluster_configs/dask.yaml"


@pytest.fixture
def bare():
    with bare_client(scheduler_kwargs={"plugins": [Board()]}) as client:
        yield client


def figure(tab, name):
    """A figure of the summary: its value, and its note."""
    return tab.locator(f"dl [data-key='{name}'] dd")


def crowd(seed):
    """An epoch of 40 workers, who are the busiest in another order for each seed."""
    seconds = np.random.default_rng(seed).random(40).tolist()
    device = "gpu (NVIDIA H100 80GB HBM3)"
    loads = {
        f"tls://10.100.200.{i}:40000": Load(device, 128, 10**9, s) for i, s in enumerate(seconds)
    }
    return Timing("assign", 0.05, Work(loads))


def test_each_figure_says_which_rows_it_covers(client):
    sample, everything = "sample of 1,000 rows", "all 4,000 rows"
    with browser.opened("about:blank") as tab:
        with paused_fit(client, max_iter=5, tol=0, max_samples=1000, init="random", n_init=2):
            clusters.eventually(lambda: (figures(client)["call"] or {}).get("state") == "running")
            tab.goto(url(client, "kmeans"))
            expect(figure(tab, "Epoch")).to_have_text(["3 / 5", "restart 1 of 2"])
            expect(figure(tab, "Time left")).to_have_text(
                [re.compile(r"^≤ \d"), "upper limit at this pace, then a pass over all rows"]
            )
            expect(figure(tab, "Started").first).to_have_text(re.compile(r"\d:\d\d"))
            expect(figure(tab, "Inertia").last).to_have_text(sample)
            expect(tab.locator("h2 + small")).to_contain_text([sample] * 4)
        expect(figure(tab, "Epoch")).to_have_text(["5 / 5", "best of 2 restarts"])
        expect(figure(tab, "Inertia").last).to_have_text(everything)
        expect(figure(tab, "Rows changed").last).to_have_text(sample)
        expect(tab.locator("h2 + small")).to_contain_text([*[sample] * 3, everything])
        assert tab.console == []


def test_one_long_epoch_does_not_flatten_the_others(bare):
    with reporting(bare) as fit:
        for index, seconds in enumerate([0.5, 40, 0.5, 0.5], 2):
            fit.epoch(epoch(index, seconds), COUNTS)
    with browser.opened(url(bare, "kmeans")) as tab:
        card = tab.locator("[data-key='Epoch time']")
        expect(card).to_contain_text("cut off, the longest took 40 s")
        *usual, longest = sorted(bar.bounding_box()["height"] for bar in card.locator("g").all())
        assert longest / 2 < min(usual) < longest < card.locator("svg").bounding_box()["height"]


def test_a_cluster_that_falls_apart(monkeypatch):
    monkeypatch.setenv("DASK_CONFIG", str(CONFIG))
    address = f"tcp://127.0.0.1:{(port := clusters.free_port())}"
    with (
        clusters.scheduler(port) as scheduler,
        clusters.worker(address) as first,
        clusters.worker(address) as second,
        Client(address, set_as_default=False, timeout=120) as client,
        browser.opened(url(client, "kmeans")) as tab,
    ):
        health, state = tab.locator("#health"), tab.locator("h1 + .state")
        expect(tab.locator("main")).to_have_text("Nothing has run on this cluster yet.")
        client.wait_for_workers(2, timeout=120)
        names = {pid: name for name, pid in client.run(lambda: psutil.Process().pid).items()}
        with reporting(client, timing=passed(names.values()), error=ConnectionError()) as fit:
            expect(state).to_have_text("running")

            psutil.Process(first.pid).suspend()
            expect(health).to_contain_text(f"Worker {names[first.pid]} has been silent for")
            expect(health).to_contain_text("Waiting for a worker that is silent")
            expect(health).to_contain_text(re.compile(r"These figures are ([5-9]|\d\d) s old"))
            expect(tab.locator("tr", has_text=names[first.pid])).to_contain_text("silent")
            expect(state).to_have_text("waiting")
            expect(tab).to_have_title("Fit 1: waiting · k-means")
            expect(figure(tab, "Time left").first).to_have_text("unknown")

            first.kill()
            expect(health).to_contain_text(f"Worker {names[first.pid]} was lost")
            expect(health).to_contain_text("Placing the rows again")
            fit.timed(passed([names[second.pid]]))
            expect(state).to_have_text("running")
            expect(health).to_contain_text(re.compile(r"was silent for \d+ s, from \d+ s into"))

            second.kill()
            expect(health).to_contain_text("Waiting for workers")

            for stop in (psutil.Process.suspend, psutil.Process.kill):
                psutil.Process(scheduler.pid).resume()
                expect(state).to_have_text("waiting")
                expect(tab.locator("#notice")).to_be_empty()
                stop(psutil.Process(scheduler.pid))
                expect(tab.locator("#notice")).to_contain_text("The scheduler has not answered")
                expect(tab.locator("nav .state, h1 + .state")).to_have_text(["unknown"] * 2)
                expect(health).not_to_have_text(health.text_content())  # the figures grow older


def test_the_reader_stays_where_they_are(bare):
    size = {"viewport": {"width": 1000, "height": 500}}
    with (
        reporting(bare, timing=crowd(0)) as fit,
        browser.opened(url(bare, "kmeans"), **size) as tab,
    ):
        table, link = tab.locator("div.scroll"), tab.locator("nav a[href='#1']")

        def advance(index):
            fit.timed(crowd(index))
            fit.epoch(epoch(index), COUNTS)
            expect(figure(tab, "Epoch").first).to_have_text(f"{index} / 300")

        def place():
            rows = table.locator("td:first-child").all_text_contents()
            return table.bounding_box(), table.evaluate("node => node.scrollTop"), rows

        link.focus()
        figure(tab, "Inertia").first.evaluate("node => getSelection().selectAllChildren(node)")
        table.evaluate("node => { node.scrollTop = 200; node.scrollIntoView() }")
        before = place()
        advance(2)
        with reporting(bare, k=9):
            expect(tab.locator("nav a")).to_have_count(2)
            advance(4)
            expect(tab.locator("h1")).to_contain_text("Fit 1")
            expect(link).to_be_focused()
            assert place() == before
            assert before[1] == 200
            assert tab.evaluate("getSelection().toString()") == "12.5"
            expect(tab.locator("#notice")).to_have_text("Selected text is not updated.")
            tab.evaluate("getSelection().empty()")
            expect(figure(tab, "Inertia").first).to_have_text("3.125")

            tab.locator("nav a[href='#2']").click()
            expect(tab.locator("h1")).to_contain_text("Fit 2")
            link.locator("small").last.hover()
            tab.mouse.down()
            fit.started(job(k=5))
            expect(link).to_contain_text("k = 5")
            tab.mouse.up()
            expect(tab.locator("h1")).to_contain_text("Fit 1")
        assert tab.console == []


def test_a_reload_shows_the_same_call(bare):
    report_fit(bare, k=11)
    with browser.opened(url(bare, "kmeans")) as tab:
        report_fit(bare)
        report_fit(bare)
        tab.reload()
        expect(tab.locator("nav a")).to_have_count(3)
        expect(tab.locator("h1")).to_have_text("Fit 1: 100 × 2, k = 11")


def test_a_start_and_a_single_epoch_have_readable_charts(bare):
    with reporting(bare) as fit, browser.opened(url(bare, "kmeans")) as tab:
        fit.started(job())
        for percent, inertia in ((8, 190_000), (24, 150_000)):
            fit.stage("Seeding: refining", percent, 100, inertia)
        expect(figure(tab, "Inertia")).to_have_text(["150K", "the start's estimate"])
        expect(tab.locator("[data-key='Inertia of the start'] circle")).to_have_count(2)
        expect(tab.locator("#health")).to_contain_text("Seeding: refining (24%)")

        fit.epoch(replace(epoch(), inertia=134_243.48), COUNTS)
        expect(tab.locator("section[data-key='Inertia'] text")).to_have_text(["130K", "140K", "1"])


def test_a_fit_that_the_scheduler_has_dropped_stays_in_view(bare):
    report_fit(bare, k=11)
    with browser.opened(url(bare, "kmeans")) as tab:
        for _ in range(board.MAX_CALLS):
            report_fit(bare)
        expect(tab.locator("#notice")).to_have_text("The scheduler does not have call 1.")
        expect(tab.locator("h1")).to_have_text("Fit 1: 100 × 2, k = 11")
        tab.goto(url(bare, "kmeans#99"))
        expect(tab.locator("main")).to_have_text("Choose a call from the list.")


# For each text: its contrast by WCAG's formula, its size on the screen, and whether it is cut off.
MEASURE = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((c) => c / 255).map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const [walker, found] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) {
    const [text, range] = [walker.currentNode, new Range()];
    const [node, behind] = [text.parentElement, []];
    range.selectNode(text);
    const box = range.getBoundingClientRect();
    if (!box.width) continue;
    for (let n = node; n; n = n.parentElement) behind.unshift(getComputedStyle(n).backgroundColor);
    const style = getComputedStyle(node);
    const ink = luminance([node instanceof SVGElement ? style.fill : style.color]);
    const paper = luminance(behind);
    const frame = node.closest("td, th, section, header, #notice")?.getBoundingClientRect();
    found.push({
      text: text.data,
      contrast: Math.max(ink / paper, paper / ink),
      size: parseFloat(style.fontSize) * (node.getScreenCTM?.().a ?? 1),
      cut: !!frame && (box.left < frame.left - 1 || box.right > frame.right + 1),
    });
  }
  return found;
}"""


def test_it_is_readable_on_a_phone_and_in_the_dark(bare):
    long = {"source": "s3://bucket/" + "embeddings" * 12, "n": 4 * 10**10, "n_all": 8 * 10**10}
    report_fit(bare, ValueError("x" * 300), crowd(0), **long)
    report_fit(bare, KeyboardInterrupt())
    with reporting(bare) as ending:
        ending.finished(FitResult(True, epoch(), 1.0, COUNTS))
    with reporting(bare, timing=crowd(1), **long) as fit, browser.opened("about:blank") as tab:
        for step in ("assign", "score", "a", "b", "c"):
            fit.timed(replace(crowd(2), step=step))
        fit.epoch(epoch(2), COUNTS)
        for number, state in ((1, "failed"), (4, "waiting")):
            tab.goto(url(bare, f"kmeans#{number}"))
            expect(tab.locator("h1 + .state")).to_have_text(state)
            for width, scheme in ((320, "dark"), (390, "light"), (700, "light"), (1280, "dark")):
                tab.set_viewport_size({"width": width, "height": 700})
                tab.emulate_media(color_scheme=scheme)
                texts = tab.evaluate(MEASURE)
                assert len(texts) > 200
                assert [t for t in texts if t["contrast"] < 4.5 or t["size"] < 12 or t["cut"]] == []
                overflow = "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
                assert set(tab.locator("html, .scroll").evaluate_all(overflow)) == {0}


@pytest.mark.parametrize(("added", "prefix"), PATHS.values(), ids=PATHS)
def test_below_a_path(added, prefix):
    with (
        bare_client(scheduler_kwargs={"http_prefix": prefix}) as client,
        proxy(client, added) as origin,
    ):
        report_fit(client)
        base = f"{origin}{added}{prefix}"
        # A client's link to the dashboard lacks the prefix.
        with browser.opened(f"{origin}{added}/kmeans/") as tab:
            expect(tab.locator("h1")).to_have_text("Fit 1: 100 × 2, k = 3")
            expect(tab.locator("body")).to_have_css("display", "grid")
            assert (tab.url, tab.console) == (f"{base}/kmeans#1", [])

            tab.get_by_role("link", name="Metrics").click()
            expect(tab.locator("body")).to_contain_text("dask_kmeans_inertia{")
            tab.go_back()
            tab.get_by_role("link", name="Dask dashboard").click()
            tab.get_by_role("link", name="Kmeans").click()
            expect(tab.locator("h1")).to_have_text("Fit 1: 100 × 2, k = 3")
            assert tab.url == f"{base}/kmeans#1"
