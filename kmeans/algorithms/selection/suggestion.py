"""Suggest a k, with the strength of the evidence, or say why none stands out.

Every classical score has a best k even on noise, so the rule asks for more. Gaps between the
clusters are strong evidence, but it takes many rows to show them. Short of that, clusters that are
tight are weak evidence, unless their borders are crowded. One test alone would not do: an even
cloud has borders as dense as its centres, and a skewed one can be cut into tight pieces.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Evidence: TypeAlias = Literal["strong", "weak"]

THRESHOLD = 3  # in standard errors, for both the separation and the tightness
_LEAST_LEFT = 1e-9  # of an inertia, below which it is rounding
_GAPS = "gaps between the clusters"
_FEW_VALUES = "Gaps between a column's few values do not count, nor does a k that rests on them."


@dataclass(frozen=True)
class Scores:
    """One k's row in a sweep's table."""

    inertia: float
    calinski_harabasz: float
    davies_bouldin: float
    silhouette: float
    separation: float


class Suggestion(NamedTuple):
    k: int | None
    rule: str
    evidence: Evidence | None = None


def suggest(
    scores: Mapping[int, Scores],
    tightness: Callable[[int], float],
    idle_shares: Callable[[list[int]], list[float]] = lambda ks: [0.0] * len(ks),
) -> Suggestion:
    """`tightness` is asked for one k at most, and only if none has gaps.

    `idle_shares` gives, for the ks that have gaps, the share of their inertia that is in discrete
    columns which none of them follows. That part never falls, and so would favour a small k.
    """
    if len(scores) == 1:
        only = f"Only k={min(scores)} was tried. A suggestion needs a range of k to compare."
        return Suggestion(None, only)
    scored = [k for k, of_k in scores.items() if not math.isnan(of_k.calinski_harabasz)]
    judged = [k for k in scored if not math.isnan(scores[k].separation)]
    parted = [k for k in judged if scores[k].separation > THRESHOLD]
    none = f"No k stands out: none of those tried has {_GAPS} (a separation above {THRESHOLD})."
    peak = "The Calinski-Harabasz score peaks"
    if len(judged) < len(scored):
        none += f" {_FEW_VALUES}"
        peak = "Among the others, the Calinski-Harabasz score peaks"
    if not judged:
        return Suggestion(None, none)
    best = max(parted or judged, key=lambda k: scores[k].calinski_harabasz)
    plain = best
    if len(parted) > 1:
        left = {
            k: max(1 - idle, _LEAST_LEFT)
            for k, idle in zip(parted, idle_shares(parted), strict=True)
        }
        best = max(parted, key=lambda k: scores[k].calinski_harabasz / left[k])
    separation = scores[best].separation
    reason = f"k={best} has the highest Calinski-Harabasz score"
    if not parted and len(judged) < len(scored):
        reason += " of those with a separation"
    grounds = f"its separation is {_figure(separation)}, and the threshold for gaps is {THRESHOLD}."

    if parted:
        reason += f" of those with {_GAPS}"
        if best != plain:
            reason += ", without the columns of few values that the clusters do not follow"
    elif (tight := tightness(best)) > THRESHOLD and separation > 0:
        grounds += (
            " Still, the separation is above 0, and the clusters are tighter than the pieces of one"
            f" cloud: their tightness is {_figure(tight)}, and its threshold is {THRESHOLD}."
        )
    else:
        return Suggestion(
            None,
            f"{none} {peak} at k={best}, where the separation is"
            f" {_figure(separation)} and the tightness {_figure(tight)}. Even weak evidence takes a"
            f" separation above 0 and a tightness above {THRESHOLD}.",
        )

    if best == max(scores) and scores[best].inertia > 0:
        edge = "largest tried. Try larger ones."
    elif best == min(scores) > 2:
        edge = "smallest tried. Try smaller ones."
    else:
        evidence: Evidence = "strong" if parted else "weak"
        return Suggestion(best, f"{reason}. The evidence is {evidence}: {grounds}", evidence)
    return Suggestion(None, f"No k stands out: {reason}, but it is the {edge}")


def _figure(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:.2f}"
