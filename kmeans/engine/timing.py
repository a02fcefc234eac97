"""Who did a pass's work, and how long it took."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Load:
    """The blocks that one worker handled, their rows, and the time that it spent on them."""

    device: str
    blocks: int
    rows: int
    seconds: float

    def __add__(self, other: Load) -> Load:
        return Load(
            other.device,
            self.blocks + other.blocks,
            self.rows + other.rows,
            self.seconds + other.seconds,
        )


@dataclass(frozen=True)
class Work:
    """What is known of some blocks' part in a pass, besides its result."""

    loads: Mapping[str, Load] = field(default_factory=dict)  # by worker
    n_uploaded: int = 0  # blocks that their GPU had no room to keep
    probe: int = 0  # a hash of the rows, which shows a source that changes

    def __add__(self, other: Work) -> Work:
        loads = added(self.loads, other.loads)
        return Work(loads, self.n_uploaded + other.n_uploaded, self.probe + other.probe)


@dataclass(frozen=True)
class Timing:
    """One pass, or another step of a fit, and its wall time."""

    step: str
    seconds: float
    work: Work = field(default_factory=Work)


def added(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    """Both mappings' entries, added up where they share a key."""
    total = dict(left)
    for key, entry in right.items():
        total[key] = total[key] + entry if key in total else entry
    return total
