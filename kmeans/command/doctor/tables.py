"""The doctor's diagnosis as text tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from dask.utils import format_bytes
from toolz import groupby

from kmeans.command.doctor.diagnosis import Diagnosis, PingPong, Problem
from kmeans.monitoring.profile import text_table


def as_text(diagnosis: Diagnosis) -> str:
    return "\n\n".join(_sections(diagnosis))


def _sections(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.scheduler:
        yield f"Scheduler: {diagnosis.scheduler}"
    if diagnosis.versions:
        yield _versions(diagnosis)
    if diagnosis.workers:
        yield _workers(diagnosis)
    if len(diagnosis.bits) > 1 and len(set(diagnosis.bits.values())) == 1:
        yield f"The tiny fit has the same bits in all {len(diagnosis.bits)} processes that ran it."
    if diagnosis.ping_pong:
        yield _ping_pong(diagnosis.ping_pong)
    elif diagnosis.workers:
        yield "No ping-pong table: it takes two workers that answer each other."
    lines = [_line("Warning", warning) for warning in diagnosis.warnings]
    lines += [_line("PROBLEM", problem) for problem in diagnosis.problems]
    verdict = "The cluster is not ready." if diagnosis.problems else "The cluster is ready."
    yield "\n".join([*lines, verdict])


def _line(kind: str, problem: Problem) -> str:
    return f"{kind} in {problem.step}, {problem.where}: {problem.text.rstrip('.')}."


def _versions(diagnosis: Diagnosis) -> str:
    """The table of versions, with one row for all the workers that are alike."""

    def kind(where: str) -> tuple[str | None, ...]:
        return where if "://" not in where else None, *diagnosis.versions[where].values()

    rows = [
        (alike[0] if len(alike) == 1 else f"{len(alike)} workers", *(v or "-" for v in versions))
        for (_, *versions), alike in groupby(kind, diagnosis.versions).items()
    ]
    return text_table(("Versions", *next(iter(diagnosis.versions.values()))), rows)


def _workers(diagnosis: Diagnosis) -> str:
    rows = [
        (
            worker,
            each.device + (f", {format_bytes(each.gpu_memory)}" if each.gpu_memory else ""),
            each.instruction_set,
            str(each.threads),
            format_bytes(each.memory_limit) if each.memory_limit else "no limit",
            diagnosis.bits.get(worker, "-"),
        )
        for worker, each in diagnosis.workers.items()
    ]
    return text_table(("Worker", "device", "instructions", "threads", "memory", "tiny fit"), rows)


def _ping_pong(timings: Sequence[PingPong]) -> str:
    rows = []
    for n_bytes, alike in groupby(lambda timing: timing.n_bytes, timings).items():
        slowest = max(alike, key=lambda timing: timing.latency_seconds)
        row = [format_bytes(n_bytes)]
        for seconds in (median(t.latency_seconds for t in alike), slowest.latency_seconds):
            row += [f"{seconds * 1e3:,.2f} ms", f"{n_bytes / seconds / 1e6:,.1f} MB/s"]
        rows.append(row)
    table = text_table(
        ("Ping-pong", "median latency", "bandwidth", "worst latency", "bandwidth"), rows
    )
    return f"{table}\nOf {len(alike)} pairs, the slowest is {slowest.source} to {slowest.target}."
