"""Suggest a k, or say why none stands out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

_STANDARD_ERRORS = 3
_GAPS = (
    "clusters with gaps between them (clearly fewer rows at their borders than at their centres)"
)


@dataclass(frozen=True)
class Scores:
    """One k's row in a sweep's table."""

    inertia: float
    calinski_harabasz: float
    davies_bouldin: float
    silhouette: float
    separation: float


def suggest(scores: Mapping[int, Scores]) -> tuple[int | None, str]:
    """The k, and the rule in words. Every score has a best k even on noise, so gaps come first."""
    if len(scores) == 1:
        return None, f"Only k={min(scores)} was tried. A suggestion needs a range of k to compare."
    scored = [k for k, of_k in scores.items() if not math.isnan(of_k.calinski_harabasz)]
    parted = [k for k in scored if scores[k].separation > _STANDARD_ERRORS]
    if not parted:
        peak = max(scored, key=lambda k: scores[k].calinski_harabasz, default=None)
        hint = "" if peak is None else f" The Calinski-Harabasz score peaks at k={peak}."
        return None, f"No k stands out: none of those tried gives {_GAPS}.{hint}"
    best = max(parted, key=lambda k: scores[k].calinski_harabasz)
    reason = f"k={best} has the highest Calinski-Harabasz score of those that give {_GAPS}"
    if best == max(scores) and scores[best].inertia > 0:
        return None, f"No k stands out: {reason}, but it is the largest tried. Try larger ones."
    if best == min(scores) > 2:
        return None, f"No k stands out: {reason}, but it is the smallest tried. Try smaller ones."
    return best, f"{reason}."
