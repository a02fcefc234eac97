"""Place the points for passes that label them with a model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from kmeans.engine.counting import with_known_size
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.hints import Hints
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.placement.plan import Persist
from kmeans.engine.schedulers.choice import following
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.arrays import DeviceArray
from kmeans.monitoring.listener import Listener
from kmeans.preprocessing import checks


@contextmanager
def placed(
    given: DeviceArray, labeller: Labeller, persist: Persist, listener: Listener
) -> Iterator[PassRunner]:
    """A runner of the rows as they are `given`, with no conversion."""
    with following(labeller.scheduler or Threads(1), given) as scheduler:
        rows, k = with_known_size(given, scheduler), len(labeller.centroids)
        checks.row_count(len(rows), 1, None)
        with (
            scheduler.span("kmeans"),
            PassRunner([rows], scheduler, labeller.device, k, persist, listener.timed) as runner,
        ):
            runner.require(may_be_large=False)  # blocks, or a number for each row, go to the host
            yield runner


def ranked(labeller: Labeller, n: int, visit: Visit) -> tuple[np.ndarray, np.ndarray]:
    """`Labeller.nearest_in` for such a runner's block. The converted rows are not kept."""
    converted = replace(visit, conversion=labeller.conversion(visit.given), hints=Hints())
    return labeller.nearest_in(converted, n)


def outside(numbers: np.ndarray, visit: Visit) -> np.ndarray:
    """A mask of the block's rows that are not among the ascending `numbers`."""
    first, mask = visit.first_given, np.ones(len(visit.given), bool)
    mask[numbers[slice(*numbers.searchsorted([first, first + len(mask)]))] - first] = False
    return mask
