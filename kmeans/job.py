"""Run the algorithms on placed points, with checkpoints, listeners and the user's callback."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.lloyd import State
from kmeans.algorithms.restarts import Progress, restarts
from kmeans.algorithms.settings import Settings
from kmeans.engine.points import DaskPoints
from kmeans.kernels.scan import check_magnitude
from kmeans.monitoring.listener import Job, Listener
from kmeans.monitoring.profile import Phase, Profile
from kmeans.storage.checkpoints.folder import Folder
from kmeans.storage.checkpoints.format import Identity, Name
from kmeans.storage.checkpoints.writer import Writer
from kmeans.wording import mention

logger = logging.getLogger("kmeans")


@dataclass(frozen=True)
class Checkpointing:
    folder: Folder
    resume: bool
    settings: Identity  # what is known of the fit's identity before any point is read

    @classmethod
    def of(cls, folder: Folder, resume: bool, settings: Settings, **others: Any) -> Checkpointing:
        """`others` are further keywords of `fit` that decide the result.

        Stored runs are found by a digest of this, so a new keyword must be left out at its default.
        """
        init = settings.init
        identity = {
            "k": settings.k,
            "init": init if isinstance(init, str) else "an array",
            "start": None if isinstance(init, str) else hashlib.sha256(init.data).hexdigest(),
            "tol": settings.tol,
            "random_state": settings.seed,
            "n_init": settings.n_init,
            "effort": settings.effort,
            # One run can be taken further, but earlier restarts would have gone further too.
            "max_iter": settings.max_iter if settings.n_init > 1 else None,
            **others,
        }
        if resume:
            folder.check(identity)
        return cls(folder, resume, identity)

    def identity(self, points: DaskPoints) -> Identity:
        of_points, of_weights = points.fingerprints
        shape = {"rows": points.n, "columns": points.d, "working dtype": points.dtype.name}
        return {**self.settings, **shape, "points": of_points, "sample_weight": of_weights}


def run(
    points: DaskPoints,
    settings: Settings,
    listener: Listener,
    callback: Callable[[Epoch], object] | None = None,
    checkpointing: Checkpointing | None = None,
) -> State:
    """The best state that the fit reaches, scored."""
    blocks = points.blocks
    if not isinstance(settings.init, str):
        check_magnitude("init", float(np.abs(settings.init).max()), points.n, points.d)
    where = (
        blocks.profile.devices,
        blocks.scheduler.name,
        checkpointing.folder.shown if checkpointing else None,
    )
    listener.started(Job(points.n, points.d, settings.k, settings.max_iter, *where))

    with ExitStack() as stack:
        progress, writer = _resumed(checkpointing, points, settings, listener)
        if writer:
            stack.enter_context(writer)
        steps = restarts(points, settings, progress, listener.stage)
        for progress in _in_spans(steps, progress, points):  # noqa: B020
            if writer:
                writer.save(progress)
            state, recent, blocks.recent = progress.state, blocks.recent, Profile()
            if isinstance(state, State) and state.counts is not None:
                listener.epoch(state.history[-1], state.counts, recent)
                if callback and callback(replace(state.history[-1], centroids=state.centroids)):
                    break
        assert progress is not None
        return progress.outcome(points)


def _resumed(
    checkpointing: Checkpointing | None, points: DaskPoints, settings: Settings, listener: Listener
) -> tuple[Progress | None, Writer | None]:
    if checkpointing is None:
        return None, None
    folder, identity = checkpointing.folder, checkpointing.identity(points)
    stored, obsolete = None, []
    if not checkpointing.resume:
        if obsolete := folder.names():
            logger.warning(
                mention("Starting over, as {resume=False}: replacing what is in {}", folder.shown)
            )
    elif stored := folder.resume(identity, settings.max_iter):
        logger.info("Resuming from %s/%s", folder.shown, Name.of(stored.progress, identity))

    def on_saved(name: Name, seconds: float) -> None:
        points.blocks.record(Profile({"checkpoint": Phase(1, seconds)}))
        if name.is_epoch:
            listener.saved(name.number)

    return stored.progress if stored else None, Writer(folder, identity, obsolete, on_saved)


def _in_spans(
    steps: Iterator[Progress], last: Progress | None, points: DaskPoints
) -> Iterator[Progress]:
    """Take each step inside a dashboard span that is named for it."""
    while True:
        state = last and last.state
        name = f"epoch {len(state.history) + 1}" if isinstance(state, State) else "seed"
        with points.blocks.scheduler.span(name):
            last = next(steps, None)
        if last is None:
            return
        yield last
