"""The cheapest way to share rows among clusters, so that every size is within its bounds.

This is Bertsekas's auction with ε-scaling. Each cluster has a *price*, and each row is in one whose
cost plus price is within ε of its least. A cluster with too many rows raises its price until some
leave. The prices then serve as offsets.

Bounds become exact capacities by way of *fillers*: made-up rows, which can be only in one cluster
or in an extra one, the sink.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import called, inlined, kernel

_SCALING = 6  # ε shrinks by this factor
_LEAST_STEP = 2.0**-47  # of the prices; a smaller ε could be lost to rounding
_BIDS_A_ROW = 4  # more show that ε is too small to begin with


class TransportProblem(NamedTuple):
    """Rows that may each join a few clusters, and how many each cluster is to have."""

    labels: np.ndarray  # (n, m) the candidates
    costs: np.ndarray  # (n, m); infinite for a place that has none
    copies: np.ndarray  # (n,) how many equal rows each stands for
    least: np.ndarray  # (k,)
    most: np.ndarray  # (k,)
    centre: np.ndarray  # (k,) prices, from which the solution's may be `reach` away
    reach: float


class Solution(NamedTuple):
    prices: np.ndarray  # (k,), the lowest 0
    flows: np.ndarray  # (n, m) how many of a row's copies are in each of its candidates
    is_cut_short: bool  # some size is out of bounds, as its price could go no further


class Arcs(NamedTuple):
    """The candidates of all the rows, `m` in a row."""

    m: int
    labels: np.ndarray
    costs: np.ndarray
    flows: np.ndarray


class Heaps(NamedTuple):
    """For each cluster, a binary heap of its entries that have a flow."""

    starts: np.ndarray
    sizes: np.ndarray
    entries: np.ndarray
    bids: np.ndarray  # the price at which the row leaves. Others' prices rise, so it may be low


class Market(NamedTuple):
    """The k clusters, and last the sink."""

    prices: np.ndarray
    excess: np.ndarray  # rows above the capacity
    waiting: np.ndarray  # a ring of the clusters that have an excess
    heaps: Heaps


def transport(problem: TransportProblem, step: float, tolerance: float) -> Solution:
    """Flows in which no row would gain more than `tolerance` by moving, as far as floats tell.

    `step` is the first ε. It is best a part of the gap between a row's two cheapest clusters.
    """
    (n, m), k = problem.labels.shape, len(problem.centre)
    prices = np.append(problem.centre, _sink_price(problem))
    *fillers, capacities = _fillers(problem, prices[k])
    labels, costs, copies = map(np.concatenate, zip(problem[:3], fillers, strict=True))
    costs -= costs.min(axis=1, keepdims=True)  # a far row's large costs would swallow ε

    flows = np.zeros(labels.shape, np.int64)
    flows[:, 0] = copies
    excess = -capacities
    np.add.at(excess, labels[:, 0], copies)
    entries = Arcs(m, labels.astype(np.int32).ravel(), costs.ravel(), flows.ravel())
    room = np.bincount(entries.labels, minlength=k + 1)
    slots = np.empty(flows.size, np.int32), np.empty(flows.size)
    heaps = Heaps(np.cumsum(room) - room, np.zeros_like(room), *slots)
    market = Market(prices, excess, np.empty(k + 2, np.int64), heaps)

    def bid(step: float, most_bids: int = 2**62) -> bool:
        prices[:] -= prices.min()
        return bool(_auction(entries, market, max(step, _LEAST_STEP * prices.max()), most_bids))

    while not bid(step, _BIDS_A_ROW * len(labels)) and step < problem.reach:
        step *= _SCALING * _SCALING
    while step > max(tolerance, _LEAST_STEP * prices.max()) or excess.any():
        bid(step := max(step / _SCALING, tolerance))
    is_cut_short = flows[-2 * k : -k, 1].any() or flows[-k:, 0].any()
    return Solution(prices[:k] - prices[:k].min(), flows[:n], bool(is_cut_short))


def _sink_price(problem: TransportProblem) -> float:
    """The price above which clusters must be full, if all the rows are to have a place."""
    dearest, room = np.argsort(-problem.centre, kind="stable"), problem.most - problem.least
    last = np.cumsum(room[dearest]).searchsorted(problem.copies.sum() - problem.least.sum())
    return float(problem.centre[dearest[last]])


def _fillers(problem: TransportProblem, level: float) -> tuple[np.ndarray, ...]:
    """Their labels, costs and copies, and the capacities. Each cluster has three kinds.

    The first takes up the room between its bounds, unless it is dearer than the sink. The second
    makes way for an excess, at the highest price in reach. The third fills a lack, at the lowest.
    """
    k, m, n = len(problem.centre), problem.labels.shape[1], int(problem.copies.sum())
    labels, costs = np.full((3 * k, m), k), np.full((3 * k, m), math.inf)
    labels[:, 0], costs[:, 0] = np.tile(np.arange(k), 3), 0
    above = problem.centre - level
    costs[:, 1] = np.concatenate([np.zeros(k), above + problem.reach, above - problem.reach])
    plenty = n + int(np.abs([problem.least, problem.most]).max())
    copies = np.concatenate([problem.most - problem.least, np.full(2 * k, plenty)])
    capacities = problem.most + plenty
    return labels, costs, copies, np.append(capacities, n + copies.sum() - capacities.sum())


@kernel
def _auction(entries: Arcs, market: Market, step: float, most_bids: int) -> bool:
    """Bid with an ε of `step` until no cluster has an excess. Return whether that came about."""
    _begin(entries, market, step)
    prices, excess, waiting, heaps = market
    first = last = n_bids = 0
    for cluster in range(len(prices)):
        if excess[cluster] > 0:
            waiting[last] = cluster
            last += 1

    while first != last and n_bids < most_bids:
        cluster, first = waiting[first], (first + 1) % len(waiting)
        while excess[cluster] > 0:
            entry, bid = _pop(heaps, cluster)
            prices[cluster] = max(prices[cluster], bid)
            other, total = _best_other(entries, prices, entry)
            if total + step / 2 <= entries.costs[entry] + prices[cluster]:
                target, is_new = entries.labels[other], entries.flows[other] == 0
                was_waiting = excess[target] > 0
                _move(entries, excess, entry, other, min(excess[cluster], entries.flows[entry]))
                if is_new:
                    _bid(entries, heaps, other, _best_other(entries, prices, other)[1] + step)
                if excess[target] > 0 and not was_waiting:
                    waiting[last], last = target, (last + 1) % len(waiting)
            if entries.flows[entry]:
                _bid(entries, heaps, entry, total + step)
            n_bids += 1
    return first == last


@called
def _begin(entries: Arcs, market: Market, step: float) -> None:
    """Move the rows that would gain more than `step`, and let all bid anew."""
    prices, excess, _, heaps = market
    for cluster in range(len(prices)):
        heaps.sizes[cluster] = 0
    for entry in range(len(entries.flows)):
        if entries.flows[entry]:
            other, total = _best_other(entries, prices, entry)
            if total + step >= entries.costs[entry] + prices[entries.labels[entry]]:
                _bid(entries, heaps, entry, total + step)
                continue
            is_passed_over = other < entry and entries.flows[other] == 0
            _move(entries, excess, entry, other, entries.flows[entry])
            if is_passed_over:
                _bid(entries, heaps, other, _best_other(entries, prices, other)[1] + step)


@inlined
def _best_other(entries: Arcs, prices: np.ndarray, entry: int) -> Any:
    """The row's cheapest other entry, and its cost plus price."""
    first = np.int64(np.uint32(entry) // np.uint32(entries.m)) * entries.m
    best, least = int(first), np.inf
    for other in range(first, first + entries.m):
        total = entries.costs[other] + prices[entries.labels[other]]
        is_better = (total < least) & (other != entry)
        best, least = (other, total) if is_better else (best, least)
    return best, least


@inlined
def _move(entries: Arcs, excess: np.ndarray, entry: int, other: int, amount: int) -> None:
    entries.flows[entry] -= amount
    entries.flows[other] += amount
    excess[entries.labels[entry]] -= amount
    excess[entries.labels[other]] += amount


@inlined
def _bid(entries: Arcs, heaps: Heaps, entry: int, total: float) -> None:
    """Put an entry in its cluster's heap, to stay until its cost plus price comes to `total`."""
    cluster = entries.labels[entry]
    _sift_up(
        heaps, heaps.starts[cluster], heaps.sizes[cluster], entry, total - entries.costs[entry]
    )
    heaps.sizes[cluster] += 1


@inlined
def _pop(heaps: Heaps, cluster: int) -> Any:
    """Take out the entry with the lowest bid, and return both."""
    heaps.sizes[cluster] -= 1
    start, size, place = heaps.starts[cluster], heaps.sizes[cluster], np.int64(0)
    lowest = np.int64(heaps.entries[start]), heaps.bids[start]
    while 2 * place + 1 < size:
        left = 2 * place + 1
        goes_right = (left + 1 < size) & (heaps.bids[start + left + 1] < heaps.bids[start + left])
        child = left + np.int64(goes_right)
        _copy(heaps, start + child, start + place)
        place = child
    _sift_up(heaps, start, place, heaps.entries[start + size], heaps.bids[start + size])
    return lowest


@inlined
def _sift_up(heaps: Heaps, start: int, place: int, entry: int, bid: float) -> None:
    while place and bid < heaps.bids[start + (place - 1) // 2]:
        _copy(heaps, start + (place - 1) // 2, start + place)
        place = (place - 1) // 2
    heaps.entries[start + place] = entry
    heaps.bids[start + place] = bid


@inlined
def _copy(heaps: Heaps, source: int, target: int) -> None:
    heaps.entries[target] = heaps.entries[source]
    heaps.bids[target] = heaps.bids[source]
