"""What `fit_each` and `quantize` share: place the rows once, deal them to cells, and fit each.

Small cells are fitted side by side, each on one thread. A large one is fitted on all the workers.
"""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from kmeans.engine.arrays import sparse_meta, width_of
from kmeans.engine.deal import Deal, wave_bytes
from kmeans.engine.dealers import DealtRows
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.choice import following, scheduler_for
from kmeans.engine.timing import Timing
from kmeans.fitted import Fitted
from kmeans.fitting import checked_call, fit
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.cpu.fingerprint import fingerprint
from kmeans.kernels.interface import pass_work
from kmeans.kernels.sparse.rows import dense
from kmeans.many.cell_fit import CellFit
from kmeans.many.large_cells import lazy_cells
from kmeans.many.models import portable_locate
from kmeans.monitoring.listener import Listener
from kmeans.monitoring.listeners import listening
from kmeans.monitoring.profile import Profile
from kmeans.preprocessing import checks
from kmeans.preprocessing.inheritance import Default
from kmeans.preprocessing.inputs import Given
from kmeans.reading import Schema
from kmeans.storage.checkpoints.finished import FinishedFolder, FinishedLog
from kmeans.wording import Message

# An epoch's multiply-adds from which a fit gains by more threads, or by more workers.
_LARGE_ON_THREADS, _LARGE_ON_A_CLUSTER = 2**27, 2**32
_TINY = 2**22  # below so many, a fit is mostly Python
_LEAST_SHARE = 1.5  # of what each thread has to do; a larger cell would hold the others up
_FIXED_COST = 2000  # of a fit, in rows
_NOT_FOR_WORKERS = ("client", "progress", "sample_weight", "checkpoint", "callback")
_WITHOUT_EFFECT = (*_NOT_FOR_WORKERS, "device", "persist", "resume")


class ManyFits:
    """One call's workers, listeners, checkpoints and placed rows. It takes `fit`'s keywords."""

    def __init__(
        self, name: str, k: int, keywords: Mapping[str, Any], refused: Sequence[str] = ()
    ) -> None:
        for keyword in keywords:
            if keyword not in (fit.__kwdefaults__ or {}) or keyword in ("callback", *refused):
                raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
        self.settings, self.call = checked_call(k, keywords)
        self.scheduler = scheduler_for(self.call.client)
        self.profile = Profile()
        checks.switch("progress", self.call.progress, "auto")
        checks.switch("persist", self.call.persist, "auto")
        checks.device(self.call.device, self.scheduler)
        self._name = name
        self._log: FinishedLog | None = None
        self._folder = None
        if self.call.checkpoint is not None:
            self._folder = FinishedFolder(self.call.checkpoint)
            stored = self._folder.newest_identity() if self.call.resume else {}
            if self.call.random_state is None and stored:
                self.settings = replace(self.settings, seed=stored["random_state"])

    def listening(self, source: str | None = None) -> AbstractContextManager[Listener]:
        return listening(self._name, self.call.progress, self.scheduler.client, source)

    @contextmanager
    def started(self, given: Given) -> Iterator[None]:
        """Settle on the workers, which are those of any persisted rows."""
        self._given = given
        with (
            following(self.scheduler, given.rows, given.weights) as self.scheduler,
            self.listening(getattr(given.points.source, "name", None)) as self.listener,
            self.scheduler.span("kmeans"),
            ExitStack() as self._stack,
        ):
            self.listener.stage("Reading the points")
            yield

    def place(self, sources: Sequence[DeviceArray]) -> PassRunner:
        """The runner of the rows and their extras, of which any weights come first."""
        device, persist = self.call.device, self.call.persist
        runner = PassRunner(sources, self.scheduler, device, self.settings.k, persist, self._record)
        self.runner = self._stack.enter_context(runner)
        self.room = wave_bytes(runner)
        return runner

    def resume(self, **others: Any) -> None:
        """Open any checkpoints. `others` decide the result, besides the rows and the keywords."""
        if self._folder is None:
            return
        rows, defaults = self.runner.sources[0], fit.__kwdefaults__ or {}
        # A default is stored as None, which is what earlier files have for a later keyword.
        identity = {
            keyword: None
            if identified(value) == identified(defaults[keyword])
            else identified(value)
            for keyword, value in vars(self.call).items()
            if keyword not in _WITHOUT_EFFECT
        }
        identity |= {"call": self._name, "k": self.settings.k, "random_state": self.settings.seed}
        identity |= {name: identified(value) for name, value in others.items()}
        if self.call.resume:
            self._folder.check(identity)
        of_points, of_extras = self.runner.run("scan", _fingerprints).tolist()
        identity |= {"rows": len(rows), "columns": rows.shape[1], "working dtype": rows.dtype.name}
        identity |= {"points": of_points, "extras": of_extras}
        self._log = self._stack.enter_context(FinishedLog(self._folder, identity, self.call.resume))

    def fitter(self, schema: Schema, **changed: Any) -> CellFit:
        """The fit of a cell with this `schema`, by the call's keywords but for the `changed`."""
        call = SimpleNamespace(**vars(self.call) | dict.fromkeys(_NOT_FOR_WORKERS) | changed)
        call.random_state = self.settings.seed
        locate = portable_locate(self._given.points, self.scheduler.client)
        return CellFit(self.settings, call, schema, locate, self._given.weights is not None)

    def fit(
        self,
        deal: Deal,
        fitter: CellFit,
        like: DeviceArray,
        noun: str,
        describe: Callable[[int], str],
        first: int = 0,
        total: int | None = None,
    ) -> list[Fitted | None]:
        """Fit each cell of the `deal`, whose rows are `like` these. Errors `describe` the cell.

        The cells are the call's parts from the `first` on, of a `total` of so many.
        """
        fits: list[Fitted | None] = [None] * len(deal.sizes)
        is_due = deal.sizes > 0
        total = total or int(is_due.sum())
        done = first

        def take(cell: int, result: Fitted | Exception | None, is_new: bool = True) -> None:
            nonlocal done
            if isinstance(result, Exception):
                raise ValueError(Message(f"In {describe(cell)}: ", *result.args[:1])) from None
            if result:
                if self._log and is_new:
                    self._log.add(first + cell, result)
                if is_new or not self.profile.workers:  # else no device might be on record
                    self.profile += result.profile
                fits[cell] = replace(result, profile=_NO_PROFILE, _schema=fitter.schema)
            is_due[cell] = False
            done += 1
            self.listener.part(noun, done, total)
            if done < total:
                self.listener.stage("Fitting", done, total)

        self.listener.part(noun, done, total)
        stored = self._log.stored if self._log else {}
        for cell in range(len(fits)):
            if first + cell in stored:
                take(cell, stored.pop(first + cell), is_new=False)
        is_large = self._are_large(deal, np.where(is_due, deal.sizes, 0), width_of(like))
        if (small := np.flatnonzero(is_due & ~is_large)).size:
            self.listener.stage("Fitting", done, total)
            mean_work = pass_work(int(deal.sizes[small].mean()), self.settings.k, width_of(like))
            costs = deal.sizes + _FIXED_COST
            deal.each("fit", fitter, take, small, costs, holds_gil=mean_work < _TINY)
        for cell, fit_large in self._large(deal, fitter, like, np.flatnonzero(is_large)):
            folder = self._log and self._log.folder_for(first + cell)
            try:
                result = fit_large(self.scheduler, self.listener, folder)
            except ValueError as error:
                result = error
            take(cell, result)
        return fits

    def _are_large(self, deal: Deal, sizes: np.ndarray, width: int) -> np.ndarray:
        works = sizes * float(pass_work(1, self.settings.k, width))
        work_per_thread = works.sum() / sum(self.scheduler.threads().values())
        least = _LARGE_ON_A_CLUSTER if self.scheduler.client else _LARGE_ON_THREADS
        are_slow = works >= max(least, _LEAST_SHARE * work_per_thread)
        return np.asarray(are_slow | (sizes > deal.most_rows))

    def _large(
        self, deal: Deal, fitter: CellFit, like: DeviceArray, cells: np.ndarray
    ) -> Iterator[tuple[int, Callable[..., Any]]]:
        """Each cell and its fit. This process gathers those that it works on and has room for."""
        n_threads = sum(self.scheduler.threads().values())
        room = 0 if self.scheduler.client else deal.most_rows * n_threads
        is_gathered = deal.sizes[cells] <= room
        for cell in cells[is_gathered].tolist():
            gathered: dict[int, DealtRows] = {}
            deal.each("gather", _as_dealt, gathered.__setitem__, np.array([cell]))
            yield cell, partial(fitter.of_dealt, gathered.pop(cell))
        for cell, rows, extras in lazy_cells(deal, self.runner, cells[~is_gathered], like):
            yield cell, partial(fitter.of, rows, extras)

    def _record(self, timing: Timing) -> None:
        self.profile += Profile.of(timing)
        self.listener.timed(timing)


_NO_PROFILE = Profile()


def _as_dealt(cell: int, dealt: DealtRows, thread: object) -> DealtRows:
    return dealt


def empty_like(rows: DeviceArray) -> DeviceArray:
    """None of the `rows`, on the host."""
    if (meta := sparse_meta(rows)) is None:
        return np.empty((0, rows.shape[1]), rows.dtype)
    return type(meta).none(meta.dtype, meta.filled, rows.shape[1])


def identified(value: Any) -> Any:
    """An argument in JSON's types. Centroids stand as their digest."""
    if isinstance(value, Default):
        return value.value
    if value is None or isinstance(value, str | numbers.Number | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Fitted):
        value = [value._prepared_centroids, value.offsets, *vars(value._preparation).values()]
    if isinstance(value, list | tuple):
        content = repr(list(map(identified, value))).encode()
    else:
        content = np.asarray(dense(value), np.float64).tobytes()
    return hashlib.sha256(content).hexdigest()[:12]


def _fingerprints(visit: Visit) -> np.ndarray:
    """Of the rows as they are given, and of their extras. The sums wrap around."""
    hashes = np.zeros(2, np.uint64)
    for place, array in enumerate([visit.given, visit.given_weights]):
        if np.ma.is_masked(array):
            array = np.ma.filled(np.ma.asarray(array, np.float64), np.nan)
        hashes[place] = 0 if array is None else fingerprint(array, visit.first_given)
    return hashes
