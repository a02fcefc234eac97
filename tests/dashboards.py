"""Schedulers with the page, fits that report to them, and ways to read what they show."""

import http.client
import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
from distributed import Client, LocalCluster
from prometheus_client.parser import text_string_to_metric_families

import kmeans
from kmeans.algorithms.epoch import Epoch
from kmeans.engine.timing import Load, Timing, Work
from kmeans.monitoring.dashboard import Dashboard
from kmeans.monitoring.listener import FitInfo
from tests import clusters

POINTS = np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32)
PASS = Timing("assign", 0.25, Work({"worker": Load("cpu", 1, 100, 0.2)}))
COUNTS = np.array([0, 70, 30])
# The path that a proxy adds, and the scheduler's own prefix.
PATHS = {
    "dashboard prefix": ("", "/team/a"),
    "jupyter-server-proxy": ("/user/name/proxy/8787", ""),
    "ingress that strips a path": ("/clusters/kmeans", "/team"),
}


def job(k=3, **others):
    return replace(FitInfo(100, 2, k, 300, ("cpu",), "a cluster", None, 100, 1), **others)


def epoch(index=1, seconds=0.5):
    return Epoch(index, 12.5 / index, 1.0, 100 // index, seconds)


def passed(workers):
    """A pass in which each of these workers had rows."""
    return Timing("assign", 0.25, Work({worker: Load("cpu", 1, 50, 0.1) for worker in workers}))


def url(client, path):
    return client.dashboard_link.removesuffix("status") + path


def read(link):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(link, timeout=60) as response:
        return response.read().decode()


def get(client, path):
    return read(url(client, path))


def figures(client, query=""):
    return json.loads(get(client, f"kmeans.json{query}"))


def shows(client, **expected):
    """Wait until the first call has these figures, and return all of them."""
    seen = {}

    def plugins(dask_scheduler):
        return list(dask_scheduler.plugins)

    def matches():
        seen.update(figures(client)["call"] or {})
        return all(name in seen and seen[name] == value for name, value in expected.items())

    clusters.eventually(lambda: "kmeans-dashboard" in client.run_on_scheduler(plugins), 120)
    clusters.eventually(matches, 120)
    return seen


def gauges(client, fit):
    return {
        (sample.name.removeprefix("dask_kmeans_"), *list(labels.values())): sample.value
        for family in text_string_to_metric_families(get(client, "metrics"))
        for sample in family.samples
        if (labels := dict(sorted(sample.labels.items()))).pop("fit", None) == fit["id"]
    }


@contextmanager
def bare_client(**options):
    """A new scheduler with no workers, which listeners do not need."""
    with (
        LocalCluster(n_workers=0, **clusters.LOOPBACK, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def reporting(client, source=None, timing=PASS, error=None, **options):
    """The listener of a made-up fit, which is past its first epoch and ends with the block."""
    dashboard = Dashboard(client, "fit")
    try:
        dashboard.reading(source)
        dashboard.started(job(**options))
        dashboard.timed(timing)
        dashboard.epoch(epoch(), COUNTS)
        dashboard.saved(1)
        yield dashboard
    finally:
        dashboard.closed(error)


def report_fit(client, error=None, timing=PASS, source=None, **options):
    with reporting(client, source, timing, error, **options):
        pass


@contextmanager
def paused_fit(client, **options):
    """A real fit that waits after its third epoch until the block ends, and its later result."""
    has_paused, may_go_on = threading.Event(), threading.Event()

    def pause(epoch):
        if epoch.index == 3:
            has_paused.set()
            may_go_on.wait()

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(kmeans.fit, POINTS, 7, client=client, callback=pause, **options)
        try:
            clusters.eventually(lambda: has_paused.is_set() or fitting.done(), 120)
            assert has_paused.is_set(), fitting.result()
            yield fitting
        finally:
            may_go_on.set()


@contextmanager
def proxy(client, path):
    """The origin of a proxy that serves the dashboard below `path` alone, and rewrites nothing."""
    target = urlsplit(client.dashboard_link).netloc

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{path}/"):
                return self.send_error(404)
            connection = http.client.HTTPConnection(target, timeout=60)
            connection.request("GET", self.path.removeprefix(path))
            with connection.getresponse() as response:
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())
            return connection.close()

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
