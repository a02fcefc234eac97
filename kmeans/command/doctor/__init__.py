"""Check a cluster before a long job: versions, devices, bits and network."""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import ExitStack
from dataclasses import asdict

from kmeans.command import connection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="SECONDS",
        help="the limit for each step; the first fit also compiles the kernels (default: 120)",
    )
    parser.add_argument(
        "--workers",
        type=int,
        default=1,
        metavar="N",
        help="wait up to --timeout for this many workers, and fail without them (default: 1)",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as one object")
    connection.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from kmeans.command.doctor.diagnosis import Diagnosis, Problem
    from kmeans.command.doctor.examination import Examination
    from kmeans.command.doctor.tables import as_text

    if not 0 < options.timeout < math.inf:
        raise ValueError(f"--timeout must be a positive number of seconds, not {options.timeout}.")
    if options.workers < 1:
        raise ValueError(f"--workers must be at least 1, not {options.workers}.")

    def announce(step: str) -> None:
        print(f"Checking: {step}", file=sys.stderr, flush=True)

    announce("connection")
    with ExitStack() as stack:
        # Nothing compiles here, so a wrong address need not take the whole default limit.
        seconds = min(options.timeout, 30)
        try:
            client = stack.enter_context(
                connection.connect(options, timeout=seconds, set_as_default=False)
            )
        except (OSError, RuntimeError) as error:
            diagnosis = Diagnosis(problems=[Problem("connection", "scheduler", str(error))])
        else:
            examination = Examination(client, options.workers, options.timeout, announce)
            diagnosis = client.sync(examination.run)
        # Before closing, which a scheduler that hangs would hold up.
        is_healthy = not diagnosis.problems
        as_json = json.dumps({"ok": is_healthy, **asdict(diagnosis)})
        print(as_json if options.json else as_text(diagnosis), flush=True)
    return 0 if is_healthy else 1
