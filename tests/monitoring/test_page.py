"""What a browser draws of the page /kmeans. `page_in_use` has the tests that take longer."""

import re
import signal
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

import kmeans
from kmeans.engine.timing import Load, Timing, Work
from tests import browser, clusters, emulator, reference
from tests.dashboards import (
    POINTS,
    bare_client,
    figures,
    gauges,
    paused_fit,
    report_fit,
    url,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
expect.set_options(timeout=120_000)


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


@pytest.mark.skipif(bool(emulator.missing()), reason=str(emulator.missing()))
def test_the_page_follows_a_fit_on_emulated_gpu_workers():
    options = {"init": "random", "max_iter": 4, "tol": 0}
    with clusters.local(2, 1) as client, browser.opened("about:blank") as tab:
        client.run(emulator.install)
        names = client.run(lambda dask_worker: dask_worker.name)
        with paused_fit(client, device="gpu", **options) as fitting:
            tab.goto(url(client, "kmeans"))
            expect(tab.locator("#health")).to_contain_text("Epoch 3 done")
            expect(tab.locator("h1 + .state")).to_have_text("running")
            for address, name in names.items():
                row = tab.locator(f"tr[data-key='{address}']")
                expect(row).to_contain_text(re.compile(rf"^{name} {address}gpu \(emulated.*2,000"))
            live = gauges(client, figures(client)["call"])
        model = fitting.result()
        expect(tab.locator("h1 + .state")).to_have_text("stopped")
        expect(tab.locator("article .note").first).to_contain_text(model.devices[0])
        assert figures(client)["call"]["inertia"] == model.inertia
        assert tab.console == []
    assert {key[1] for key in live if key[0] == "worker_rows"} == set(model.devices)
    assert reference.bits(model) == reference.bits(kmeans.fit(POINTS, 7, device="cpu", **options))


# The command, whose fit waits for a line of input, so that there is time to open its page.
HELD_COMMAND = """
import sys, kmeans.command, kmeans.fitting
fit = kmeans.fitting.fit_and_keep
kmeans.fitting.fit_and_keep = lambda *a, **k: (input(), fit(*a, **k))[1]
sys.exit(kmeans.command.main())
"""


@pytest.mark.parametrize("state", ["failed", "interrupted"])
def test_the_page_learns_how_a_command_ended_on_its_own_cluster(state, tmp_path):
    np.save(file := tmp_path / "points.npy", np.where(POINTS > 3, np.nan, POINTS))
    port = clusters.free_port()
    command = "fit", file, "-k", 2, "--out", tmp_path / "out", "--dashboard-address", port
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with clusters.process("-c", HELD_COMMAND, *command, **pipes) as child:
        link = next(line for line in child.stderr if line.startswith("Live page")).split()[-1]
        with browser.opened(link) as tab:
            expect(tab.locator("h1 + .state")).to_have_text("running")
            if state == "failed":
                print(file=child.stdin, flush=True)
            else:
                child.send_signal(signal.SIGTERM)
            expect(tab.locator("#notice")).to_contain_text("The cluster has been closed")
            expect(tab.locator("nav .state, h1 + .state")).to_have_text([state] * 2)
            assert ("NaN" in tab.locator("#health").text_content()) == (state == "failed")
        assert child.wait() == (2 if state == "failed" else 1)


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
