"""Examine each worker before it gets its first task, however late it joins."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client

from kmeans.engine.schedulers import messages
from kmeans.engine.schedulers.roster import Roster

logger = logging.getLogger("kmeans")

# A check that runs on a worker. It returns why that cannot do the job, or None.
Step = Callable[..., str | None]
Broadcast = Callable[[Callable[[], Any], Collection[str]], dict[str, Any]]
Life = tuple[str, str]  # a worker's address, and its folder, which is new after a restart

_TRIES = 3

_checked: WeakKeyDictionary[Client, set[Life]] = WeakKeyDictionary()  # those of our version
_listening: WeakKeyDictionary[Client, set[Life]] = WeakKeyDictionary()


class Admission:
    """One job's steps, and the workers that have passed each."""

    def __init__(self, client: Client, roster: Roster) -> None:
        self._roster = roster
        self._checked = _checked.setdefault(client, set())
        self._steps: dict[Step, set[Life]] = {messages.listen: _listening.setdefault(client, set())}
        self._lives: dict[str, Life] = {}
        self._unanswered: Counter[str] = Counter()
        self._has_begun = False

    @property
    def knows_nobody(self) -> bool:
        return not self._checked

    def require(self, step: Step) -> None:
        self._steps.setdefault(step, set())

    def examine(self, run: Broadcast) -> bool:
        """Take newcomers through one step, and bar those that fail. Return whether any came."""
        usable, workers = self._roster.threads, self._roster.workers
        self._lives = {w: (w, workers[w]["local_directory"]) for w in usable if w in workers}
        if new := self._not_among(self._checked):
            # A task from another version would kill the worker that tried to unpickle it.
            for worker, theirs in self._answers(run, partial(version, "dask-kmeans"), new).items():
                self._check_version(worker, theirs)
            return True
        self._has_begun |= bool(self._lives)
        for step, passed in self._steps.items():
            if new := self._not_among(passed):
                answers = self._answers(run, step, new)
                passed.update(self._lives[w] for w, reason in answers.items() if not reason)
                for worker in filter(answers.get, answers):
                    if not passed:
                        raise ValueError(f"No worker can do this job: {worker} {answers[worker]}.")
                    self._bar(worker, answers[worker])
                return True
        return False

    def _not_among(self, lives: set[Life]) -> set[str]:
        return {worker for worker, life in self._lives.items() if life not in lives}

    def _answers(self, run: Broadcast, call: Callable[[], Any], new: set[str]) -> dict[str, Any]:
        answers = run(call, new)
        for worker in new - answers.keys():
            self._unanswered[worker] += 1
            if self._unanswered[worker] % _TRIES == 0:
                self._bar(worker, "cannot be reached from the scheduler")
        return answers

    def _check_version(self, worker: str, theirs: object) -> None:
        if theirs == (own := version("dask-kmeans")):
            self._checked.add(self._lives[worker])
            return
        found = f"dask-kmeans {theirs}" if isinstance(theirs, str) else "no dask-kmeans"
        if not self._has_begun:
            raise RuntimeError(
                f"The worker {worker} has {found}, and this process {own}. "
                "Install the same version on every machine, and restart the workers."
            )
        self._bar(worker, f"has {found}, not {own}")

    def _bar(self, worker: str, reason: str) -> None:
        self._roster.barred[worker] = reason
        logger.warning("The worker %s is left out, as it %s.", worker, reason)
