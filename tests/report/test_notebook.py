"""A fit in a real Jupyter kernel: what it sends to the notebook, and how a browser shows that."""

import sys
import tempfile
from pathlib import Path

import pytest
from jupyter_client import KernelManager

from tests import browser
from tests.report.common import MARKUP, TOPICS, text_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run():
    """Run a cell, and return its outputs' contents by their kind."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patches:
        patches.setenv("IPYTHONDIR", folder)
        # A socket's path must be short, which pytest's own folders are not.
        files = {"ip": f"{folder}/socket", "connection_file": f"{folder}/kernel.json"}
        manager = KernelManager(transport="ipc", **files)
        manager.kernel_spec.argv[0] = sys.executable
        manager.start_kernel(cwd=Path(__file__).parents[2])
        kernel = manager.client()

        def run(cell):
            messages = []
            reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=240)
            assert reply["content"]["status"] == "ok", reply["content"]
            outputs = {}
            for message in messages:
                outputs.setdefault(message["msg_type"], []).append(message["content"])
            return outputs

        try:
            kernel.start_channels()
            kernel.wait_for_ready(120)
            run("import kmeans; from tests.report import common")
            yield run
        finally:
            kernel.stop_channels()
            manager.shutdown_kernel(now=True)


def view_of(outputs):
    (result,) = outputs["execute_result"]
    assert result["data"]["text/plain"].startswith("Model(k=")
    return result["data"]["text/html"]


def test_a_fit_shows_its_progress_and_then_its_view(run, tmp_path):
    table = f"common.customers().rename(columns={{'visits': {MARKUP!r}}})"
    outputs = run(f"kmeans.fit({table}, 6, init='random', standardize=True)")
    assert "Epoch" in str([outputs["display_data"], outputs.get("update_display_data")])
    assert not [each for each in outputs.get("stream", []) if each["name"] == "stderr"]

    (tmp_path / "view.html").write_text('<meta charset="utf-8">' + view_of(outputs), "utf-8")
    page = browser.render((tmp_path / "view.html").as_uri())
    assert page.console + page.find("script") + page.find("img") + page.find("style") == []
    assert "600 rows × 3 features in 6 clusters" in page.text
    assert "<img src=x>" in page.text
    assert [svg["aria-label"] for svg in page.find("svg")] == ["Cluster sizes", "Convergence"]


def test_a_model_of_documents_shows_words_of_every_topic(run):
    shown = text_of(view_of(run("common.model_of_topics(common.documents())")))
    words = set(shown.replace(",", "").split())
    assert [len(words.intersection(topic)) for topic in TOPICS] == [8] * 8
