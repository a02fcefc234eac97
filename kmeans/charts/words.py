"""The words that describe each cluster of documents, from the centroids alone."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

N_WORDS = 8
_FEWEST_WORDS = 13  # fewer features can be shown side by side


def are_documents(centroids: np.ndarray) -> bool:
    """Whether they are mostly zeros, or like TF-IDF: never negative, and no longer than 1."""
    some = centroids[:10]
    if some.shape[1] < _FEWEST_WORDS:
        return False
    if 2 * np.count_nonzero(some) < some.size:
        return True
    return bool(some.min() >= 0 and some.max() <= 1 and np.square(some).sum(axis=1).max() < 1.001)


def telling_words(
    centroids: np.ndarray, counts: np.ndarray, clusters: Iterable[int]
) -> dict[int, list[int]]:
    """For each of the `clusters`, the features that weigh most beyond their weight in the others.

    The heaviest alone would be "the" and "of" in every cluster.
    """
    sizes = np.maximum(counts, 1).astype(np.float64)
    total, words = np.einsum("i,ij->j", sizes, centroids), {}
    for cluster in clusters:
        present = np.flatnonzero(centroids[cluster])
        own, size = centroids[cluster, present], sizes[cluster]
        others = (total[present] - size * own) / max(sizes.sum() - size, 1)
        excess = np.abs(own) - np.abs(others)
        best = np.argsort(-excess, kind="stable")[:N_WORDS]
        words[cluster] = present[best[excess[best] > 0] if excess.max(initial=0) > 0 else best]
    return {cluster: features.tolist() for cluster, features in words.items()}
