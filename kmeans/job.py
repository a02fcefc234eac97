"""What `fit`, `sweep` and `update` share: place the points, run the algorithms, sum up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.lloyd import State
from kmeans.algorithms.restarts import Progress, restarts
from kmeans.algorithms.settings import Settings
from kmeans.algorithms.sizes.sizing import within_bounds
from kmeans.algorithms.start_errors import StartErrors
from kmeans.engine.arrays import sparse_meta
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement.plan import Persist
from kmeans.engine.points import PointSet
from kmeans.engine.schedulers.choice import following, scheduler_for
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Timing
from kmeans.fitted import Fitted, mean_error
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.devices import Device
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.partials import Score
from kmeans.kernels.scan import check_magnitude
from kmeans.monitoring.listener import FitInfo, FitResult, Listener
from kmeans.monitoring.listeners import apart, listening
from kmeans.monitoring.profile import Profile
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given
from kmeans.preprocessing.preparing import Prepared, naming_defects
from kmeans.preprocessing.subsampling import HeavyRows, Subsample, score_all
from kmeans.storage.checkpoints.checkpointing import Checkpointing
from kmeans.storage.checkpoints.format import Name
from kmeans.wording import counted, warn

if TYPE_CHECKING:
    from distributed import Client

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
    """One call's workers, listeners and placed points. With `is_direct`, this thread works.

    If there is a `keeper`, the rows stay placed until that is closed, for further passes.
    """

    def __init__(
        self,
        client: Client | None,
        device: Device,
        progress: object,
        persist: object,
        is_direct: bool = False,
        keeper: ExitStack | None = None,
    ) -> None:
        self._progress = checks.switch("progress", progress, "auto")
        self._persist: Persist = checks.switch("persist", persist, "auto")
        self._scheduler = Threads(1) if is_direct else scheduler_for(client)
        self._device: Device = "cpu" if is_direct else device
        self._keeper = keeper
        checks.device(self._device, self._scheduler)
        self.profile = Profile()  # since the last model

    def listening(self, call: str, source: str | None = None) -> AbstractContextManager[Listener]:
        """The listeners of the whole `call`, which may begin before `started` and end after it."""
        return listening(call, self._progress, self._scheduler.client, source)

    @contextmanager
    def started(
        self,
        given: Given,
        settings: Settings,
        max_samples: float | None = None,
        fingerprinted: bool = False,
        least_rows: int | None = None,
        by_weight: bool = False,
    ) -> Iterator[PointSet]:
        """Place the points, or `max_samples` of them, for fits of up to `settings.k` clusters.

        With `by_weight`, such a sample seeks out the heavy rows.
        """
        self._given = given
        self._settings = settings
        k, source = least_rows or settings.k, getattr(given.points.source, "name", None)
        with (
            following(self._scheduler, given.rows, given.weights) as self._scheduler,
            self.listening("fit", source) as self.listener,
            self._scheduler.span("kmeans"),
            ExitStack() as stack,
        ):
            if sparse_meta(given.rows) is not None:
                checks.room_for_centroids(
                    settings.k, given.rows.shape[1], given.dtype, self._scheduler
                )
            self._starts = StartErrors(self.listener.stage)
            self.listener.stage("Reading the points")
            may_sample = max_samples is not None
            # A sample has the first claim to the memory.
            runner = self._runner(given.sources(k, self._scheduler), not may_sample)
            self.all_rows = (self._keeper or stack).enter_context(runner)
            self._prepared = Prepared.of(given, runner, k, marks_rows=may_sample)
            if settings.limits:
                settings.limits.bounds(self._prepared.n_rows, settings.k)  # raises before the work
            self._sample = stack.enter_context(ExitStack())
            if may_sample:
                runner = self._sampled(max_samples, by_weight)
            with self._naming_defects():
                on_sphere = given.preparation.metric == "cosine"
                self._points = PointSet.of(runner, on_sphere, fingerprinted)
            self._devices = runner.devices
            yield self._points

    def adapted(self, settings: Settings) -> Settings:
        """`settings` for the placed rows: centroids in their space, and bounds for their number."""
        if settings.limits:
            bounds = settings.limits.bounds(self._prepared.n_rows, settings.k)
            if self._points.n < self._prepared.n_rows:
                rate = self._even.size / self._even.n
                bounds = bounds.for_sample(self._points.n, rate, settings.k)
            settings = replace(settings, bounds=bounds)
        if settings.fixed is not None:
            preparation = self._prepared.preparation
            fixed = checks.prepared_centroids("fixed", settings.fixed, preparation, keeps_unit=True)
            settings = replace(settings, fixed=fixed)
        if isinstance(settings.init, str):
            return settings
        init = self._prepared.start(settings.init)
        check_magnitude("init", float(np.abs(init).max(initial=0)), self._points.n, self._points.d)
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
            on_stage = self._starts.stage
            steps = restarts(points, settings, progress, on_stage, listener.restarted, ahead)
            while later := self._in_span(steps, progress):
                progress = later
                self._starts.reached(progress.state)
                if checkpointing:
                    checkpointing.save(progress)
                if self.tell(progress.state, callback):
                    break
            assert progress is not None
            return progress.outcome(points, settings, listener.stage)

    def fitted(self, state: State, weights: np.ndarray | None = None) -> Fitted:
        """A model's fields for a scored `state`, whose clusters' `weights` an update knows.

        Its profile is the time since the model before it.
        """
        points, prepared, settings = self._points, self._prepared, self._settings
        if settings.limits:
            points, state = self._within_bounds(state)
        score = state.score
        if points.n < prepared.n_rows:
            with self._turning_to_all_rows():
                score, exact = score_all(self.all_rows, state.centroids, points.arithmetic)
        elif weights is None and points.is_weighted:
            exact = points.cluster_weights(state.choosers)
        assert score is not None
        inertia = as_float(score.inertia) * points.inertia_unit
        if weights is None:
            weights = np.array(list(map(as_float, exact))) if points.is_weighted else score.counts
            weights = weights * points.arithmetic.weight_unit
            self._note_empty_clusters(score)
            result = FitResult(state.converged, state.history[-1], inertia, score.counts)
            self.listener.finished(result)
        profile, self.profile = self.profile, Profile()
        return Fitted(
            centroids=self._restored(state.centroids),
            counts=score.counts,
            weights=weights,
            inertia=inertia,
            converged=state.converged,
            random_state=self._settings.seed,
            history=state.history,
            profile=profile,
            n_skipped=prepared.n_skipped,
            summary=self._given.points.summary,
            offsets=state.offsets,
            n_fixed=settings.n_fixed,
            _schema=self._given.points.schema,
            _preparation=prepared.preparation,
            _prepared_centroids=state.centroids,
            _fitted_error=mean_error(inertia, weights),
            _is_weighted=points.is_weighted,
            _start_errors=self._starts.of(state),
        )

    def announce(self, settings: Settings, checkpointing: Checkpointing | None = None) -> None:
        """Tell the listeners what is about to run."""
        info = FitInfo(
            n=self._points.n,
            d=self._points.d,
            k=settings.k,
            max_iter=settings.max_iter,
            devices=tuple(sorted(set(self._devices.values()))),
            scheduler=self._scheduler.name,
            checkpoint=checkpointing.shown if checkpointing else None,
            n_all=self._prepared.n_rows,
            n_init=settings.n_init,
        )
        self.listener.started(info)

    def _runner(self, sources: list[DeviceArray], may_hold: bool) -> PassRunner:
        k, persist = self._settings.k, self._persist if may_hold else False
        return PassRunner(sources, self._scheduler, self._device, k, persist, self._record)

    def _sampled(self, max_samples: float | None, by_weight: bool) -> PassRunner:
        """The runner of the rows that are fitted."""
        n, kept = self._prepared.n_rows, self._prepared.kept
        size = checks.sample_count(max_samples, n, self._settings.k) or n
        if size == n:
            self.all_rows.require(persist=self._persist)
            return self.all_rows
        (rows, *weights), seed = self.all_rows.sources, self._settings.seed
        heavy = HeavyRows()
        if by_weight:
            of_kept = Subsample(n, n, seed).of(weights[0], kept) if kept else weights[0]
            with self._runner([of_kept], may_hold=False) as runner:
                heavy = HeavyRows.of(runner, size, seed)
        subsample = Subsample(n, size, seed, heavy)
        self._even = subsample.even
        sources = [subsample.of(rows, kept), *(subsample.weights(each, kept) for each in weights)]
        runner = self._sample.enter_context(self._runner(sources, may_hold=True))
        runner.convert(self.all_rows.options.conversion)
        return runner

    def _within_bounds(self, state: State) -> tuple[PointSet, State]:
        """All the rows, and the state whose sizes hold on those."""
        points = self._points
        if points.n < self._prepared.n_rows:
            with self._turning_to_all_rows(holds=True):
                points = PointSet.of(self.all_rows, points.on_sphere)
            state = replace(state, score=None)
        self.listener.stage("Settling the sizes")
        return points, within_bounds(points, state, self._settings, points is self._points)

    def _turning_to_all_rows(self, holds: bool = False) -> AbstractContextManager[None]:
        """Free the sample, for a pass over all the rows. If more follow, the workers hold them."""
        self._sample.close()
        self.listener.stage("Scoring all the rows")
        if holds or self._keeper:
            self.all_rows.require(persist=self._persist)
        return self._naming_defects()

    def _restored(self, centroids: np.ndarray) -> np.ndarray:
        """`centroids` in the original units. Undoing a scale rounds, so fixed ones are as given."""
        preparation, fixed = self._prepared.preparation, self._settings.fixed
        restored = preparation.restored(centroids)
        if fixed is None or preparation.scale is None:
            return restored
        return np.concatenate([fixed, restored[len(fixed) :]])

    def _note_empty_clusters(self, score: Score) -> None:
        _warn_of_empty_clusters(score, self._settings.n_fixed, self._points.arithmetic.magnitude)

    def _naming_defects(self) -> AbstractContextManager[None]:
        return naming_defects(self._given, self.all_rows, self._prepared.preparation)

    def _in_span(self, steps: Iterator[Progress], last: Progress | None) -> Progress | None:
        """The next step, whose tasks the dashboard groups under the fit's phase."""
        with self._scheduler.span("epochs" if last and isinstance(last.state, State) else "seed"):
            return next(steps, None)

    def tell(self, state: object, callback: Callable[[Epoch], object] | None = None) -> bool:
        """Tell the listeners and the callback of an epoch. Return whether to stop there."""
        if not isinstance(state, State):
            return False
        if state.counts is None:
            self.listener.seeded()
            return False
        self.listener.epoch(state.history[-1], state.counts)
        if callback is None:
            return False
        centroids = self._restored(state.centroids)
        with apart():
            return bool(callback(replace(state.history[-1], centroids=centroids)))

    def _saved(self, name: Name, seconds: float) -> None:
        self._record(Timing("checkpoint", seconds))
        if name.is_epoch:
            self.listener.saved(name.number)

    def _record(self, timing: Timing) -> None:
        self.profile += Profile.of(timing)
        self.listener.timed(timing)


def _warn_of_empty_clusters(score: Score, n_fixed: int, magnitude: float) -> None:
    k, filled = len(score.counts), int(score.occupied.sum())
    if score.occupied[n_fixed:].all() or score.inertia:
        return
    from sklearn.exceptions import ConvergenceWarning

    remedy = "Choose a smaller k."
    if 0 < magnitude < 1e-140:
        remedy = "Squares of such small differences vanish in float64: scale the points up."
    warn(
        f"Only {counted(filled, 'distinct row')} of positive weight "
        f"{'was' if filled == 1 else 'were'} found for k={k}, "
        f"so {k - filled} of the clusters stay empty. {remedy}",
        ConvergenceWarning,
    )
