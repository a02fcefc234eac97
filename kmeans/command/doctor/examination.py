"""The doctor's steps. Each asks all workers at once, so one that hangs delays only itself."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, TypeVar

from distributed import Client
from distributed.comm import get_address_host
from distributed.versions import get_versions
from toolz import groupby

from kmeans.command.doctor import probes
from kmeans.command.doctor.diagnosis import Diagnosis, Problem

# Tasks are pickled by one process and run by another, so these must be equal everywhere.
MUST_MATCH = ("python", "dask-kmeans", "dask", "distributed")
SHOULD_MATCH = ("numpy", "numba", "cloudpickle", "msgpack", "tornado")
_NOT_REPORTED_BY_DASK = ["dask-kmeans", "numba"]

_Answer = TypeVar("_Answer")


class Examination:
    """Runs every step, each for at most `timeout` seconds. `client` must not be the default one."""

    def __init__(
        self, client: Client, n_workers: int, timeout: float, announce: Callable[[str], None]
    ) -> None:
        self._client, self._timeout, self._announce = client, timeout, announce
        self._n_expected = n_workers
        self._diagnosis = Diagnosis(client.scheduler.address)
        self._step = ""
        self._workers: list[str] = []  # those that have answered every step so far

    async def run(self) -> Diagnosis:
        for name, step in (
            ("workers", self._find_workers),
            ("versions", self._compare_versions),
            ("hardware", self._describe_hardware),
            ("tiny fit", self._compare_bits),
            ("ping-pong", self._time_network),
        ):
            self._step = name
            self._announce(name)
            await step()
        return self._diagnosis

    async def _find_workers(self) -> None:
        deadline = time.monotonic() + self._timeout
        while answers := await self._ask({"scheduler": self._client.nthreads()}):
            self._workers = sorted(answers["scheduler"])
            if (found := len(self._workers)) >= self._n_expected:
                return
            if time.monotonic() > deadline:
                joined = f"only {found} of {self._n_expected} workers" if found else "no worker"
                self._problem(
                    "scheduler",
                    f"{joined} joined within {self._timeout:g} s. Start one with "
                    f"`dask worker {self._diagnosis.scheduler}`, or raise --timeout",
                )
                return
            await asyncio.sleep(0.1)

    async def _compare_versions(self) -> None:
        # Dask's own handler, which also answers where dask-kmeans is not installed.
        async def of_worker(worker: str) -> Any:
            message = {"op": "versions", "packages": _NOT_REPORTED_BY_DASK}
            return await self._client.scheduler.proxy(msg=message, worker=worker)

        answers = await self._ask(
            {
                "client": asyncio.to_thread(get_versions, _NOT_REPORTED_BY_DASK),
                "scheduler": self._client.scheduler.versions(packages=_NOT_REPORTED_BY_DASK),
                **{worker: of_worker(worker) for worker in self._workers},
            }
        )
        versions = self._diagnosis.versions
        for where, answer in answers.items():
            versions[where] = {n: answer["packages"].get(n) for n in MUST_MATCH + SHOULD_MATCH}
            versions[where]["python"] = ".".join(answer["packages"]["python"].split(".")[:2])
        for where, theirs in versions.items():
            for name, ours in versions.get("client", {}).items():
                if theirs[name] != ours:
                    found = f"is {theirs[name]}" if theirs[name] else "is missing"
                    report = self._problem if name in MUST_MATCH or not theirs[name] else self._warn
                    report(where, f"{name} {found}, but the client has {ours}. Install the same")
        self._workers = [w for w in self._workers if versions[w]["dask-kmeans"]]

    async def _describe_hardware(self) -> None:
        questions = {worker: self._run_on(worker, probes.hardware) for worker in self._workers}
        self._diagnosis.workers = await self._ask(questions)
        for worker, hardware in self._diagnosis.workers.items():
            if hardware.threads > hardware.cores:
                self._warn(
                    worker,
                    f"its {hardware.threads} threads share {hardware.cores} cores. "
                    "Lower its --nthreads",
                )

    async def _compare_bits(self) -> None:
        async def of_worker(worker: str) -> str:
            key = f"kmeans-doctor-{uuid.uuid4().hex}"
            future = self._client.submit(probes.tiny_fit, "auto", key=key, workers=[worker])
            try:
                return str(await future)
            finally:
                future.release()

        if not self._workers:
            return
        bits = self._diagnosis.bits = await self._ask(
            {
                "client": asyncio.to_thread(probes.tiny_fit, "cpu"),
                **{worker: of_worker(worker) for worker in self._workers},
            }
        )
        for usual, _ in Counter(bits.values()).most_common(1):  # on a tie, the client's
            for where, digest in bits.items():
                if digest != usual:
                    self._problem(
                        where,
                        f"its bits are {digest}, not {usual}. "
                        "Reinstall dask-kmeans there, and if they still differ leave it out",
                    )

    async def _time_network(self) -> None:
        for pairs in rounds(self._workers):
            questions = {
                f"{source} to {target}": self._run_on(
                    source, probes.ping_pong, target, self._timeout
                )
                for source, target in pairs
            }
            self._diagnosis.ping_pong += chain.from_iterable((await self._ask(questions)).values())

    async def _run_on(self, worker: str, probe: Callable[..., Any], *args: Any) -> Any:
        return (await self._client.run(probe, *args, workers=[worker]))[worker]

    async def _ask(self, questions: Mapping[str, Awaitable[_Answer]]) -> dict[str, _Answer]:
        """Await `questions`, and return the timely answers. A silent worker is not asked again."""
        limited = (asyncio.wait_for(question, self._timeout) for question in questions.values())
        outcomes = await asyncio.gather(*limited, return_exceptions=True)
        answers = {}
        for where, outcome in zip(questions, outcomes, strict=True):
            if isinstance(outcome, TimeoutError):
                self._problem(
                    where,
                    f"no answer within {self._timeout:g} s. "
                    "It hangs, is busy or cannot be reached: read its log, or raise --timeout",
                )
            elif isinstance(outcome, BaseException):
                self._problem(where, f"{type(outcome).__name__}: {outcome}")
            else:
                answers[where] = outcome
        self._workers = [w for w in self._workers if w in answers or w not in questions]
        if "scheduler" not in questions and any(isinstance(o, TimeoutError) for o in outcomes):
            await self._ask({"scheduler": self._client.nthreads()})  # it relays every question
        return answers

    def _problem(self, where: str, text: str) -> None:
        self._diagnosis.problems.append(Problem(self._step, where, text))

    def _warn(self, where: str, text: str) -> None:
        self._diagnosis.warnings.append(Problem(self._step, where, text))


def rounds(workers: Sequence[str]) -> list[list[tuple[str, str]]]:
    """The pairs to time: a ring through the workers, in up to three rounds of disjoint pairs.

    All pairs would take hours on a large cluster. Neighbours are on different hosts where possible.
    """
    if len(workers) < 2:
        return []
    hosts = groupby(get_address_host, workers).values()
    ring = [worker for layer in zip_longest(*hosts) for worker in layer if worker]
    pairs = list(zip(ring, ring[1:] + ring[:1], strict=True))
    if len(pairs) % 2:
        return [pairs[:-1:2], pairs[1::2], pairs[-1:]]
    return [pairs[::2], pairs[1::2]]
