"""The page's figures as Prometheus gauges, which the scheduler's own `/metrics` then serves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kmeans.monitoring.dashboard.routes import Calls

# By scheduler. Dask serves one registry a process, and a metric may appear in it only once.
SOURCES: dict[str, Calls] = {}

_GAUGES = {
    "call": "1 for the name of the call",
    "state": "1 for the state that the call is in",
    "elapsed_seconds": "Wall time of the call so far",
    "waiting": "1 for what holds the call up",
    "troubles": "Times that a worker was lost, retired, retiring, paused or silent during the call",
    "age_seconds": "Time since a running call last made progress",
    "seconds_left": "Time that the call's parts, the fit's epochs or the stage may still take",
    "stage": "Share of the present stage that is done, or 0 if that is not known",
    "stage_seconds": "Wall time of the call so far, by stage",
    "parts": "Parts of the call, such as a sweep's values of k",
    "parts_done": "Parts that have ended",
    "rows": "Rows being clustered",
    "features": "Columns being clustered",
    "clusters": "k",
    "epoch": "Index of the newest epoch",
    "inertia": "Inertia of the start, of the newest epoch, or of the model once there is one",
    "rows_changed": "Rows whose label the newest epoch changed",
    "rows_per_second": "Rows over the newest epoch's wall time",
    "epoch_seconds": "Wall time of the newest epoch",
    "phase_seconds": "Wall time of the newest epoch, by phase",
    "cluster_rows": "Rows in the smallest, the middle and the largest cluster",
    "empty_clusters": "Clusters without a row",
    "workers": "Workers that took part in the newest epoch or other step",
    "worker_busy_seconds": "Time that a worker spent on that step",
    "worker_rows": "Rows that a worker handled in that step",
    "checkpoint_epoch": "Index of the newest committed checkpoint",
}


Samples = Iterator[tuple[str, dict[str, str], float | None]]  # gauges, labels and values


def _of_call(call: dict[str, Any]) -> Samples:
    yield "call", {"call": call["name"]}, 1
    yield "state", {"state": call["state"]}, 1
    yield "elapsed_seconds", {}, call["seconds"]
    yield "seconds_left", {}, call["seconds_left"]
    yield "workers", {}, call["n_workers"] or None
    if awaited := call["waiting_for"]:
        yield "waiting", {"on": awaited}, 1
    for state, count in call["n_troubles"].items():
        yield "troubles", {"state": state}, count
    for text, seconds in call["stages"].items():
        yield "stage_seconds", {"stage": text}, seconds
    if part := call["part"]:
        yield "parts", {}, part["total"]
        yield "parts_done", {}, part["done"]
    if call["state"] != "running":
        return
    stage = call["stage"]
    yield "stage", {"stage": stage["text"]}, stage["done"] / stage["total"] if stage["total"] else 0
    yield "age_seconds", {}, call["age"]
    # For recent calls too, these would be too many series.
    for worker in call["workers"] if call["n_workers"] else ():
        labels = {"worker": worker["address"], "name": worker["name"], "device": worker["device"]}
        yield "worker_busy_seconds", labels, worker["seconds"]
        yield "worker_rows", labels, worker["rows"]


def _of_newest_fit(fit: dict[str, Any]) -> Samples:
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
    yield "epoch_seconds", {}, newest["seconds"] + newest["delay"]
    for phase, seconds in newest["phases"].items():
        yield "phase_seconds", {"phase": phase}, seconds
    for name, rank in (("largest", 0), ("middle", len(sizes) // 2), ("smallest", -1)):
        yield "cluster_rows", {"cluster": name}, sizes[rank]
    yield "empty_clusters", {}, fit["n_empty"]


class _Calls(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"dask_kmeans_{name}", text) for name, text in _GAUGES.items()
        }
        for calls in list(SOURCES.values()):
            for call in calls():
                for name, labels, value in (*_of_call(call), *_of_newest_fit(call)):
                    if value is not None:
                        gauge = gauges[name]
                        gauge.add_sample(gauge.name, {"fit": call["id"], **labels}, value)
        yield from gauges.values()


REGISTRY.register(_Calls())
