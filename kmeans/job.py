"""What `fit`, `sweep` and `update` share: place the points, run the algorithms, sum up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.lloyd import State
from kmeans.algorithms.restarts import Progress, restarts
from kmeans.algorithms.settings import Settings
from kmeans.engine.arrays import sparse_meta
from kmeans.engine.placement import Placement
from kmeans.engine.points import PointSet
from kmeans.engine.schedulers import Threads, following, scheduler_for
from kmeans.engine.timing import Timing
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.scan import check_magnitude
from kmeans.monitoring.listener import FitInfo, FitResult
from kmeans.monitoring.listeners import listening
from kmeans.monitoring.profile import Profile
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given, Prepared
from kmeans.preprocessing.subsampling import Subsample, score_all
from kmeans.storage.checkpoints.checkpointing import Checkpointing
from kmeans.storage.checkpoints.format import Name
from kmeans.wording import counted, warn

_UNSAVED_EPOCHS = 8  # that workers may run at a stretch, if they take under half a second


def checked_settings(
    k: int, max_iter: Any, tol: Any, random_state: Any, effort: Any, n_init: Any = 1
) -> Settings:
    return Settings(
        k=k,
        seed=checks.seed(random_state),
        max_iter=checks.whole_number("max_iter", max_iter, 1),
        tol=checks.tolerance(tol),
        n_init=checks.whole_number("n_init", n_init, 1),
        effort=checks.non_negative("effort", effort),
    )


class Job:
    """One call's workers, listeners and placed points. With `is_direct`, this thread works."""

    def __init__(
        self, client: Any, device: Any, progress: Any, persist: Any, is_direct: bool = False
    ) -> None:
        self._progress = checks.switch("progress", progress, "auto")
        self._persist = checks.switch("persist", persist, "auto")
        self._scheduler = Threads(1) if is_direct else scheduler_for(client)
        self._device: Any = "cpu" if is_direct else device
        checks.device(self._device, self._scheduler)
        self.profile = self._recent = Profile()  # since the last model, and the last epoch

    @contextmanager
    def started(
        self,
        given: Given,
        settings: Settings,
        max_samples: Any = None,
        fingerprinted: bool = False,
        least_rows: int | None = None,
    ) -> Iterator[PointSet]:
        """Place the points, or `max_samples` of them, for fits of up to `settings.k` clusters."""
        k, seed = settings.k, settings.seed
        self._seed, self._schema, self._summary = seed, given.points.schema, given.points.summary
        self._last_k, source = k, getattr(given.points.source, "name", None)
        with (
            following(self._scheduler, given.rows, given.weights) as scheduler,
            listening(self._progress, scheduler.client, source) as self.listener,
            scheduler.span("kmeans"),
        ):
            self._scheduler = scheduler
            if sparse_meta(given.rows) is not None:
                checks.room_for_centroids(k, given.rows.shape[1], given.dtype, scheduler)
            self.listener.stage("Reading the points")
            prepared = Prepared(given, least_rows or k, scheduler, self._device, self._persist)
            self._prepared = prepared
            arrays, n, persist = prepared.arrays, len(prepared.rows), prepared.persist
            if (size := checks.sample_count(max_samples, n, k) or n) < n:
                arrays, persist = list(map(Subsample(n, size, seed).of, arrays)), self._persist
            with self._place(arrays, k, persist) as self._placement:
                on_sphere = prepared.preparation.metric == "cosine"
                with prepared.naming_defects():
                    self._points = PointSet.of(self._placement, on_sphere, fingerprinted)
                yield self._points

    def adapted(self, settings: Settings) -> Settings:
        """`settings` for the placed rows: `init` in their space, and their share of the cap."""
        if settings.cap and self._points.n < len(self._prepared.rows):
            share = settings.cap * self._points.n / len(self._prepared.rows)
            # Leave room for chance, but stay well above the mean size.
            cap = max(share - 3 * math.sqrt(share), (share + self._points.n / settings.k) / 2)
            settings = replace(settings, cap=max(1, int(cap)))
        init = self._prepared.start(settings.init)
        if not isinstance(init, str):
            check_magnitude("init", float(np.abs(init).max()), self._points.n, self._points.d)
        return replace(settings, init=init)

    def run(
        self,
        settings: Settings,
        callback: Callable[[Epoch], object] | None = None,
        checkpointing: Checkpointing | None = None,
    ) -> State:
        """The best state that one fit reaches, scored."""
        points, listener, progress = self._points, self.listener, None
        self.announce(settings, checkpointing)
        ahead = 0 if callback else _UNSAVED_EPOCHS if checkpointing else math.inf

        with ExitStack() as stack:
            if checkpointing:
                opened = checkpointing.opened(points, settings.max_iter, self._saved)
                progress = stack.enter_context(opened)
            steps = restarts(points, settings, progress, listener.stage, listener.restarted, ahead)
            while later := self._in_span(steps, progress):
                progress = later
                if checkpointing:
                    checkpointing.save(progress)
                if self.tell(progress.state, callback):
                    break
            assert progress is not None
            return progress.outcome(points, settings.cap)

    def fields(self, state: State, weights: np.ndarray | None = None) -> dict[str, Any]:
        """The `Model`'s fields for a scored `state`, whose clusters' `weights` an update knows.

        Its profile is the time since the model before it.
        """
        is_fit, is_weighted = weights is None, self._prepared.weights is not None
        points, prepared, score, k = self._points, self._prepared, state.score, len(state.centroids)
        if points.n < len(prepared.rows):
            self._placement.close()
            self.listener.stage("Scoring all the rows")
            everything = self._place(prepared.arrays, k, persist=False)
            with prepared.naming_defects(), everything:
                score, exact = score_all(everything, state.centroids, points.arithmetic)
        elif is_fit and is_weighted:
            exact = points.cluster_weights(state.centroids)
        assert score is not None
        if weights is None:
            weights = np.array(list(map(as_float, exact))) if is_weighted else score.counts
            weights = weights * points.arithmetic.weight_unit
        if is_fit and (filled := int(score.occupied.sum())) < k and score.inertia == 0:
            from sklearn.exceptions import ConvergenceWarning

            remedy = "Choose a smaller k."
            if 0 < points.arithmetic.magnitude < 1e-140:
                remedy = "Squares of such small differences vanish in float64: scale the points up."
            warn(
                f"Only {counted(filled, 'distinct row')} of positive weight "
                f"{'was' if filled == 1 else 'were'} found for k={k}, "
                f"so {k - filled} of the clusters stay empty. {remedy}",
                ConvergenceWarning,
            )
        inertia = as_float(score.inertia) * points.inertia_unit
        fields = {
            "centroids": prepared.preparation.restored(state.centroids),
            "counts": score.counts,
            "weights": weights,
            "inertia": inertia,
            "converged": state.converged,
            "random_state": self._seed,
            "history": state.history,
            "profile": self.profile,
            "n_skipped": prepared.n_skipped,
            "summary": self._summary,
            "_is_weighted": is_weighted,
            "_schema": self._schema,
            "_preparation": prepared.preparation,
            "_prepared_centroids": state.centroids,
        }
        self.listener.finished(FitResult(state.converged, state.history[-1], inertia, score.counts))
        self.profile = Profile()
        return fields

    def announce(self, settings: Settings, checkpointing: Checkpointing | None = None) -> None:
        """Tell the listeners what is about to run."""
        info = FitInfo(
            n=self._points.n,
            d=self._points.d,
            k=settings.k,
            max_iter=settings.max_iter,
            devices=tuple(sorted(set(self._placement.devices.values()))),
            scheduler=self._scheduler.name,
            checkpoint=checkpointing.shown if checkpointing else None,
            n_all=len(self._prepared.rows),
            n_init=settings.n_init,
            last_k=self._last_k,
        )
        self.listener.started(info)

    def _place(self, arrays: list[Any], k: int, persist: Any) -> Placement:
        settings = self._scheduler, self._device, k, persist, self._record
        return Placement(arrays, *settings, pending=self._prepared.pending)

    def _in_span(self, steps: Iterator[Progress], last: Progress | None) -> Progress | None:
        """The next step, whose tasks the dashboard groups under the fit's phase."""
        with self._scheduler.span("epochs" if last and isinstance(last.state, State) else "seed"):
            return next(steps, None)

    def tell(self, state: object, callback: Callable[[Epoch], object] | None = None) -> bool:
        """Tell the listeners and the callback of an epoch. Return whether to stop there."""
        recent, self._recent = self._recent, Profile()
        if not isinstance(state, State):
            return False
        if state.counts is None:
            self.listener.seeded()
            return False
        self.listener.epoch(state.history[-1], state.counts, recent)
        if callback is None:
            return False
        centroids = self._prepared.preparation.restored(state.centroids)
        return bool(callback(replace(state.history[-1], centroids=centroids)))

    def _saved(self, name: Name, seconds: float) -> None:
        self._record(Timing("checkpoint", seconds))
        if name.is_epoch:
            self.listener.saved(name.number)

    def _record(self, timing: Timing) -> None:
        profile = Profile.of(timing)
        self.profile, self._recent = self.profile + profile, self._recent.followed_by(profile)
        if any(load.rows for load in profile.workers.values()):
            self.listener.passed(profile.workers.keys())
