"""The live page at `/kmeans` on the dashboard's port, and the same figures for Prometheus.

The client keeps a bounded `record` of its call, which the `reporter` sends now and then to the
scheduler's `board`. That adds the workers' `health`. `routes` and `metrics` read the board.

As a scheduler's preload, this module puts the page there before the first call does.
"""

from kmeans.monitoring.dashboard.board import Board, dask_setup
from kmeans.monitoring.dashboard.reporter import Dashboard, page_link

__all__ = ["Board", "Dashboard", "dask_setup", "page_link"]
