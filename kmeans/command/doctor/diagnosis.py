"""What the doctor learns. These fields are the keys of `kmeans doctor --json`."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    step: str
    where: str  # "client", "scheduler", a worker's address, or two of those
    text: str


@dataclass(frozen=True)
class Hardware:
    device: str
    instruction_set: str
    threads: int
    cores: int
    memory_limit: int | None
    gpu_memory: int | None


@dataclass(frozen=True)
class PingPong:
    """The speed of messages of one size between two workers. Latency is half a round trip."""

    source: str
    target: str
    n_bytes: int
    latency_seconds: float
    bytes_per_second: float


@dataclass
class Diagnosis:
    scheduler: str | None = None
    versions: dict[str, dict[str, str | None]] = field(default_factory=dict)
    workers: dict[str, Hardware] = field(default_factory=dict)
    bits: dict[str, str] = field(default_factory=dict)  # the digest of each process's tiny fit
    ping_pong: list[PingPong] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)  # a fit would still be right
    problems: list[Problem] = field(default_factory=list)
