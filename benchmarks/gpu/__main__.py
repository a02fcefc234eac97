"""Run the hardware tests, a fit that spills, and the benchmark, in under 8 minutes.

Each part has a process and a time limit of its own, so one that fails, crashes or hangs costs the
others nothing.
"""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gpu.contenders import CONTENDERS
from benchmarks.measuring import table
from kmeans.kernels.gpu import unavailable_reason

ROOT = Path(__file__).parents[2]
PASSED, ABSENT = "passed", "not installed"


@dataclass(frozen=True)
class Part:
    name: str
    arguments: Sequence[str]  # of Python
    seconds: float  # besides what earlier parts have left over
    optional_package: str | None = None


PYTEST = "-m", "pytest", "-q", "--tb=short", "-m", "gpu"
SPILLING = "tests/kernels/gpu/test_spilling.py"


def parts_for(folder: Path) -> list[Part]:
    """The benchmarks leave their times in `folder`."""
    timing = ("-m", "benchmarks.gpu.timing")
    return [
        Part("kernel tests", [*PYTEST, "-n4", "tests/kernels/gpu", f"--ignore={SPILLING}"], 80),
        Part("cluster tests", [*PYTEST, "tests/engine/test_layouts.py"], 60),
        Part("spilling", [*PYTEST, SPILLING], 30),
        Part("benchmark on a worker", ["-m", "benchmarks.gpu.cluster"], 45),
        Part("benchmark of whole calls", ["-m", "benchmarks.gpu.calls"], 50),
        *(
            Part(f"benchmark of {name}", [*timing, name, str(folder)], 42, package)
            for name, (package, _) in CONTENDERS.items()
        ),
    ]


def compare(folder: Path) -> None:
    """Print each peer's times over ours."""
    files = (folder / name for name in CONTENDERS)
    times = {file.name: json.loads(file.read_text()) for file in files if file.exists()}
    ours = times.pop("dask-kmeans", {})
    rows = (
        [workload, seconds, *(peer.get(workload, math.nan) / seconds for peer in times.values())]
        for workload, seconds in ours.items()
    )
    table("Each peer's time over ours", ["workload", "our seconds", *times], rows)


def outcome(part: Part, seconds: float) -> str:
    if part.optional_package and not find_spec(part.optional_package):
        return ABSENT
    command = [sys.executable, *part.arguments]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any workers that it started
    return f"FAILED: exit status {status}" if status else PASSED


def run(parts: Sequence[Part]) -> bool:
    """Run every part, and print how each ended. Returns whether none failed."""
    deadline, lines, outcomes = time.monotonic(), [], set()
    for part in parts:
        print(f"\n== {part.name}", flush=True)
        started, deadline = time.monotonic(), deadline + part.seconds
        outcomes.add(result := outcome(part, deadline - started))
        lines.append(f"{part.name:28}{time.monotonic() - started:4.0f} s  {result}")
    print("\n== summary", *lines, sep="\n")
    return outcomes <= {PASSED, ABSENT}


if __name__ == "__main__":
    if reason := unavailable_reason():  # the tests would all skip, and seem to pass
        sys.exit(f"This needs a GPU, but {reason}.")
    with TemporaryDirectory() as scratch:
        has_passed = run(parts_for(Path(scratch)))
        compare(Path(scratch))
    sys.exit(0 if has_passed else 1)
