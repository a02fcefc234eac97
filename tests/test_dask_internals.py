"""One test for each private part of Dask that the package uses, to name it when it changes."""

import contextvars
import re
import urllib.request

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.task_spec import Task
from distributed import span, system
from tornado.web import RedirectHandler

from kmeans import dask_internals as internals
from tests import ROOT, clusters


@pytest.fixture(scope="module")
def own_client():
    with clusters.in_this_process(1, 1) as client:
        yield client


def test_memory_limit():
    assert internals.memory_limit() == system.MEMORY_LIMIT


def test_meta():
    assert internals.meta_of(da.zeros((3, 2), dtype="u1")).dtype == "u1"
    assert list(internals.meta_of(dd.from_pandas(pd.DataFrame({"a": [1]})))["a"]) == []


def test_convert_legacy_graph():
    nodes = internals.nodes_of({"a": 1, "b": (abs, "a")})
    assert isinstance(nodes["b"], Task)
    assert nodes["b"].dependencies == {"a"}


def test_shuffle_barrier():
    frame = dd.from_pandas(pd.DataFrame({"a": [1, 2]}), npartitions=2)
    graph = frame.shuffle("a", shuffle_method="p2p").optimize().dask
    assert sum(map(internals.is_shuffle_barrier, graph)) == 1


def test_nested_get():
    ((first, second),) = internals.nested_like([["a", "b"]], {"a": 1, "b": 2})
    assert (first, second) == (1, 2)


def test_concatenate3():
    rows = internals.stacked_chunks([np.ma.masked_equal([[1, 2]], 2), np.array([[3, 4]])])
    assert rows.tolist() == [[1, None], [3, 4]]


def test_context_aware_thread_pool_executor():
    variable = contextvars.ContextVar("variable")
    variable.set(7)
    with internals.thread_pool(1) as pool:
        assert pool.submit(variable.get).result() == 7


def test_the_span_annotation():
    with span("outer") as outer_id, internals.shared_span("inner"):
        annotation = dask.get_annotations()["span"]
    assert annotation == {"name": ("outer", "inner"), "ids": (outer_id, f"{outer_id}/inner")}


def test_serialize_numpy_maskedarray():
    header, _ = internals.serialized_masked_array(np.ma.masked_equal([1, 2], 2), None)
    assert header["fill-value"] == (False, 2)  # not pickled


def test_heartbeat_interval():
    assert 0 < internals.heartbeat_seconds(1) < internals.heartbeat_seconds(1000)


@pytest.mark.cluster
def test_adaptive():
    with clusters.in_this_process(0, 1) as client:
        assert not internals.is_adaptive(client.cluster)
        client.cluster.adapt(maximum=0)
        assert internals.is_adaptive(client.cluster)


@pytest.mark.cluster
def test_a_clients_id_holds_its_process(own_client, monkeypatch):
    assert not internals.is_inherited(own_client)
    with monkeypatch.context() as patches:
        other = internals.os.getpid() + 1
        patches.setattr(internals, "os", type("os", (), {"getpid": lambda: other}))
        assert internals.is_inherited(own_client)


@pytest.mark.cluster
def test_handlers(own_client):
    (worker,) = own_client.cluster.workers.values()
    internals.add_handler(worker, "doubled", lambda value: 2 * value)
    assert own_client.sync(own_client.rpc(worker.address).doubled, value=2) == 4


@pytest.mark.cluster
def test_http_application_and_template_variables(own_client):
    scheduler = own_client.cluster.scheduler
    assert internals.add_to_navigation(scheduler, "added") == ""
    internals.add_routes(scheduler, [("/added", RedirectHandler, {"url": "status"})])
    with urllib.request.urlopen(own_client.dashboard_link.replace("status", "added")) as page:
        assert b'href="added"' in page.read()


def test_no_other_module_uses_private_parts():
    private = re.compile(r"\b(dask|distributed)\._|\._meta\b|\"_meta\"|\.handlers\[|numba\.c\w+\.")
    files = (file for file in (ROOT / "kmeans").rglob("*.py") if "_internals" not in file.name)
    assert [file.name for file in files if private.search(file.read_text())] == []
