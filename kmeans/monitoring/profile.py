"""Where a fit's time went."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kmeans.engine.timing import Load, Timing, added


@dataclass(frozen=True)
class Phase:
    """One kind of work, such as ``assign``.

    `seconds` is wall time, and `block_seconds` the sum over all the blocks' tasks.
    """

    calls: int
    seconds: float
    block_seconds: float = 0.0

    def __add__(self, other: Phase) -> Phase:
        return Phase(
            self.calls + other.calls,
            self.seconds + other.seconds,
            self.block_seconds + other.block_seconds,
        )


@dataclass(frozen=True, repr=False)
class Profile:
    """Time by phase and by worker. It prints as a table."""

    phases: Mapping[str, Phase] = field(default_factory=dict)
    workers: Mapping[str, Load] = field(default_factory=dict)

    @classmethod
    def of(cls, timing: Timing) -> Profile:
        busy = sum(load.seconds for load in timing.work.loads.values())
        return cls({timing.step: Phase(1, timing.seconds, busy)}, timing.work.loads)

    def __add__(self, other: Profile) -> Profile:
        return Profile(added(self.phases, other.phases), added(self.workers, other.workers))

    def followed_by(self, later: Profile) -> Profile:
        """Like `+`, but each block and row counts once, for the worker that had it last."""
        if not (self.phases or self.workers):
            return later
        has_rows = any(load.rows for load in later.workers.values())
        total, holders = self + later, later.workers if has_rows else self.workers or later.workers
        loads = {w: replace(load, seconds=total.workers[w].seconds) for w, load in holders.items()}
        return Profile(total.phases, loads)

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(sorted({load.device for load in self.workers.values()}))

    def __repr__(self) -> str:
        phases = text_table(
            ("phase", "calls", "wall s", "block s"),
            (
                (name, f"{phase.calls:,}", f"{phase.seconds:.3f}", f"{phase.block_seconds:.3f}")
                for name, phase in self.phases.items()
            ),
        )
        workers = text_table(
            ("worker", "device", "blocks", "busy s"),
            (
                (name, load.device, f"{load.blocks:,}", f"{load.seconds:.3f}")
                for name, load in sorted(self.workers.items())
            ),
        )
        return f"{phases}\n\n{workers}"


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    lines = [header, *rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
