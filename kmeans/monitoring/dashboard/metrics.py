"""The page's figures as Prometheus gauges, which the scheduler's own `/metrics` then serves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kmeans.monitoring.dashboard.routes import Fits

# By scheduler. Dask serves one registry a process, and a metric may appear in it only once.
SOURCES: dict[str, Fits] = {}

_GAUGES = {
    "state": "1 for the state that the fit is in",
    "elapsed_seconds": "Wall time of the fit so far",
    "waiting": "1 for what holds the fit up",
    "age_seconds": "Time since a running fit last made progress",
    "seconds_left": "Upper limit on the time that the epochs and restarts still take",
    "rows": "Rows being clustered",
    "features": "Columns being clustered",
    "clusters": "k",
    "epoch": "Index of the newest epoch",
    "inertia": "Inertia of the newest epoch, or of the model once there is one",
    "rows_changed": "Rows whose label the newest epoch changed",
    "rows_per_second": "Rows over the newest epoch's wall time",
    "epoch_seconds": "Wall time of the newest epoch",
    "phase_seconds": "Wall time of the newest epoch, by phase",
    "cluster_rows": "Rows in the smallest, the middle and the largest cluster",
    "empty_clusters": "Clusters without a row",
    "workers": "Workers that took part in the newest epoch",
    "worker_busy_seconds": "Time that a worker spent on blocks in the newest epoch",
    "worker_rows": "Rows that a worker handled in the newest epoch",
    "checkpoint_epoch": "Index of the newest committed checkpoint",
}


def _samples(fit: dict[str, Any]) -> Iterator[tuple[str, dict[str, str], float | None]]:
    yield "state", {"state": fit["state"]}, 1
    yield "elapsed_seconds", {}, fit["seconds"]
    if awaited := fit["waiting_for"]:
        yield "waiting", {"on": awaited}, 1
    yield "age_seconds", {}, fit["age"] if fit["state"] == "running" else None
    yield "seconds_left", {}, fit["seconds_left"]
    yield "epoch", {}, fit["n_iter"]
    yield "inertia", {}, fit["inertia"]
    yield "rows_per_second", {}, fit["rows_per_second"]
    yield "checkpoint_epoch", {}, fit["saved"]
    if job := fit["job"]:
        yield "rows", {}, job["n"]
        yield "features", {}, job["d"]
        yield "clusters", {}, job["k"]
    if not fit["epochs"]:
        return
    newest, sizes = fit["epochs"][-1], fit["sizes"]
    yield "rows_changed", {}, newest["n_changed"]
    yield "epoch_seconds", {}, newest["seconds"]
    for phase, seconds in newest["phases"].items():
        yield "phase_seconds", {"phase": phase}, seconds
    for name, rank in (("largest", 0), ("middle", len(sizes) // 2), ("smallest", -1)):
        yield "cluster_rows", {"cluster": name}, sizes[rank]
    yield "empty_clusters", {}, fit["n_empty"]
    yield "workers", {}, fit["n_workers"]
    # Workers times recent fits would be too many series.
    for worker in fit["workers"] if fit["state"] == "running" else ():
        labels = {"worker": worker["name"], "device": worker["device"]}
        yield "worker_busy_seconds", labels, worker["seconds"]
        yield "worker_rows", labels, worker["rows"]


class _Fits(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"dask_kmeans_{name}", text) for name, text in _GAUGES.items()
        }
        for fits in list(SOURCES.values()):
            for fit in fits():
                for name, labels, value in _samples(fit):
                    if value is not None:
                        gauge = gauges[name]
                        gauge.add_sample(gauge.name, {"fit": fit["id"], **labels}, value)
        yield from gauges.values()


REGISTRY.register(_Fits())
