"""Hold the input on the workers, so that a fit and the labelling after it share one reading."""

from __future__ import annotations

import argparse

from distributed import Client

from kmeans.engine.arrays import bytes_of_a_row, sparse_meta
from kmeans.engine.layout import SMALL_CHUNK_BYTES, Budget
from kmeans.engine.placement import gpu_users
from kmeans.engine.schedulers import scheduler_for
from kmeans.kernels.arrays import working_dtype
from kmeans.reading import Points


def hold_if_room(options: argparse.Namespace, client: Client, points: Points) -> None:
    """Persist `points`, unless the fit needs the memory. Dask reads a lost chunk again."""
    if options.persist is not False and _has_room(options, client, points):
        points.data = points.chunked = client.persist(points.chunked)
        if points.weights is not None:
            points.weights = client.persist(points.weights)


def _has_room(options: argparse.Namespace, client: Client, points: Points) -> bool:
    rows, scheduler = points.chunked, scheduler_for(client)
    if len(threads := scheduler.threads()) < len(client.nthreads()):
        return False  # Dask would put chunks on the workers that are left out, too
    n_threads = sum(threads.values())
    divides = options.metric == "cosine" or options.standardize
    is_free = options.missing == "error" and sparse_meta(rows) is None
    converts = options.missing == "mean" or (
        divides and not (is_free and all(gpu_users(scheduler, options.device)))
    )
    # The fit holds a copy of its own if it converts, leaves out, merges or cuts up the chunks.
    n_bytes = len(rows) * bytes_of_a_row(rows)
    recuts = rows.npartitions < n_threads or n_bytes < rows.npartitions * SMALL_CHUNK_BYTES
    copies = converts or options.missing == "skip" or options.max_samples or recuts
    if options.persist and not copies:
        return True
    spare = sum(max(each.spare, 0) for each in scheduler.memory().values())
    spare -= (n_bytes if copies else 0) + getattr(points.weights, "nbytes", 0)
    row_bytes = bytes_of_a_row(rows.astype(working_dtype(rows.dtype)) if converts else rows)
    return Budget.of(len(rows), row_bytes, spare, n_threads) == Budget()
