"""One checkpoint as an `.npz` file, and its name. docs/contributing/engine.md describes both."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kmeans.algorithms.lloyd import State
from kmeans.algorithms.restarts import Progress
from kmeans.algorithms.seeding.refinement import Refinement
from kmeans.algorithms.seeding.steps import Stepping
from kmeans.kernels.partials import Score
from kmeans.kernels.running import Running
from kmeans.storage import npz

FORMAT_VERSION = 2  # a checkpoint without offsets stays in version 1

# Everything that decides a fit's epochs, under the names that users know. The values are JSON's.
Identity: TypeAlias = Mapping[str, Any]

_NAME = re.compile(r"(?:restart-(\d+)-)?(epoch|refine)-(\d+)-([0-9a-f]{12})\.npz")


class Name(NamedTuple):
    """Names sort in the order of a fit. The digest keeps different fits' files apart."""

    restart: int
    is_epoch: bool
    number: int
    digest: str

    @classmethod
    def parse(cls, text: str) -> Name | None:
        match = _NAME.fullmatch(text)
        return match and cls(int(match[1] or 0), match[2] == "epoch", int(match[3]), match[4])

    def __str__(self) -> str:
        restart = f"restart-{self.restart}-" if self.restart else ""
        kind = "epoch" if self.is_epoch else "refine"
        return f"{restart}{kind}-{self.number:06}-{self.digest}.npz"


def digest(identity: Identity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Checkpoint:
    """Which fit it is, and how far it has got."""

    identity: Identity
    progress: Progress

    @property
    def name(self) -> Name:
        state = self.progress.state
        if isinstance(state, State):
            number = len(state.history)
        else:
            number = state.rounds if isinstance(state, Stepping) else state.breaths
        return Name(self.progress.restart, isinstance(state, State), number, digest(self.identity))

    @property
    def is_held_back(self) -> bool:
        """Whether a cap kept the centroids in place only because `max_iter` made this the end."""
        state = self.progress.state
        if not isinstance(state, State) or state.converged:
            return False
        return len(state.history) == self.identity["max_iter"] and state.history[-1].shift == 0

    @property
    def n_bytes(self) -> int:
        """Roughly the file's size: a state holds its centroids, and the previous ones or axes."""
        state = self.progress.state
        clusters = state.running if isinstance(state, Stepping) else state
        assert clusters is not None
        return 2 * int(clusters.centroids.nbytes) * (2 if self.progress.best else 1)

    def encode(self) -> bytes:
        state, best = self.progress.state, self.progress.best
        arrays = {"identity": json.dumps(self.identity), "restart": self.progress.restart}
        if isinstance(state, State):
            arrays |= _state_arrays(state, "")
        elif isinstance(state, Stepping):
            assert state.running is not None
            arrays |= {**state.running._asdict(), "rounds": state.rounds, "percent": state.percent}
        else:
            arrays |= {
                "centroids": state.centroids,
                "refinement": json.dumps({**vars(state), "centroids": None}),
            }
        arrays |= _state_arrays(best, "best_") if best else {}
        return npz.encode(2 if arrays.keys() & {"offsets", "best_offsets"} else 1, arrays)

    @classmethod
    def decode(cls, content: bytes, name: str) -> Checkpoint:
        return npz.decode(content, name, FORMAT_VERSION, cls._parse)

    @classmethod
    def _parse(cls, arrays: Mapping[str, np.ndarray]) -> Checkpoint:
        state: State | Refinement | Stepping
        if "rounds" in arrays:
            running = Running(*(arrays[name] for name in Running._fields))
            state = Stepping(running, int(arrays["rounds"]), int(arrays["percent"]))
        elif "refinement" in arrays:
            fields = json.loads(arrays["refinement"].item())
            is_partial = fields.pop("cells", 0)  # only some regions have centroids: no use to steps
            fields["centroids"] = arrays["centroids"]
            state = Stepping() if is_partial else Refinement(**fields)
        else:
            state = _state(arrays, "")
        best = _state(arrays, "best_") if "best_centroids" in arrays else None
        progress = Progress(int(arrays["restart"]), state, best)
        return cls(json.loads(arrays["identity"].item()), progress)


def _state_arrays(state: State, prefix: str) -> dict[str, Any]:
    arrays: dict[str, Any] = {
        "centroids": state.centroids,
        "previous": state.previous,
        "converged": state.converged,
        "offsets": state.offsets,
    }
    if score := state.score:
        arrays |= {"counts": score.counts, "occupied": score.occupied, "total": hex(score.inertia)}
    arrays |= npz.history_arrays(state.history)
    return {prefix + key: value for key, value in arrays.items() if value is not None}


def _state(arrays: Mapping[str, np.ndarray], prefix: str) -> State:
    score = None
    if prefix + "total" in arrays:
        total = int(arrays[prefix + "total"].item(), 16)
        score = Score(arrays[prefix + "counts"], arrays[prefix + "occupied"], total)
    return State(
        centroids=arrays[prefix + "centroids"],
        previous=arrays.get(prefix + "previous"),
        history=npz.history_from(arrays, prefix),
        converged=bool(arrays[prefix + "converged"]),
        score=score,
        offsets=arrays.get(prefix + "offsets"),
    )
