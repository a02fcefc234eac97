"""`kmeans fit` on a file that is larger than its memory limit: peak memory, and epoch speed.

python -m benchmarks.streaming
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

PIECE_BYTES = 2**26
MEMORY_GOAL = 1.5  # times the limit
SPEED_GOAL = 0.5  # of the lower of the read speed and the in-memory speed


def write_points(file, n_bytes, d):
    """Overlapping float32 blobs, which take many epochs to settle."""
    random, n, step = np.random.default_rng(0), n_bytes // (4 * d), PIECE_BYTES // (4 * d)
    centres = random.standard_normal((256, d), np.float32) / 2
    with file.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (n, d)}
        np.lib.format.write_array_header_1_0(stream, header)
        for start in range(0, n, step):
            rows = random.standard_normal((min(step, n - start), d), np.float32)
            (rows + centres[random.integers(len(centres), size=len(rows))]).tofile(stream)


def read_speed(file):
    """Bytes a second with a reader on each core, from the page cache as far as the file fits."""
    size = file.stat().st_size

    def read(core):
        buffer = bytearray(PIECE_BYTES)
        with file.open("rb", buffering=0) as stream:
            for start in range(core * PIECE_BYTES, size, CPU_COUNT * PIECE_BYTES):
                stream.seek(start)
                stream.readinto(buffer)

    def seconds():
        began = time.perf_counter()
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            list(pool.map(read, range(CPU_COUNT)))
        return time.perf_counter() - began

    return size / statistics.median(seconds() for _ in range(3))


def private_memory(process):
    total = 0
    with suppress(psutil.Error):  # it has just ended
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().uss
    return total


def measured(name, file, out, *flags):
    """A subcommand's summary, and the peak of its processes' private memory."""
    command = [sys.executable, "-m", "kmeans", name, file, "--out", out, "--no-progress", *flags]
    peak = 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            began = time.perf_counter()
            peak = max(peak, private_memory(process))
            time.sleep(max(0.05, 20 * (time.perf_counter() - began)))  # looking slows the fit
    if process.returncode:
        raise SystemExit(f"kmeans {name} ended with status {process.returncode}")
    return json.loads((out / "summary.json").read_text()), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=parse_bytes, default="4GB")
    parser.add_argument("--memory-limit", type=parse_bytes, default="1GB")
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("-k", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--folder", help="for the file and the outputs (default: a temporary one)")
    options = parser.parse_args()

    fit = partial(measured, "fit")
    flags = "-k", options.k, "--max-iter", options.epochs, "--tol", 0
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder, file = Path(name), Path(name) / "points.npy"
        write_points(file, options.size, options.features)
        reading = read_speed(file)
        runs = {
            "streamed": fit(file, folder / "a", *flags, "--memory-limit", options.memory_limit),
            "in memory": fit(file, folder / "b", *flags, "--persist"),
        }
        same_bits = len({(folder / out / "centroids.npy").read_bytes() for out in "ab"}) == 1

    print(f"\n{options.size / 1e9:g} GB, {options.features} features, k={options.k}, ", end="")
    print(f"{CPU_COUNT} cores, {' and '.join(runs['streamed'][0]['devices'])}")
    print(f"{'':10}  {'private GB':>10}  {'epoch GB/s':>10}  {'whole s':>8}")
    speeds = {}
    for name, (summary, peak) in runs.items():
        speeds[name] = options.size / statistics.mean(e["seconds"] for e in summary["history"])
        print(
            f"{name:10}  {peak / 1e9:10.2f}  {speeds[name] / 1e9:10.2f}  {summary['seconds']:8.1f}"
        )
    print(f"{'reading':10}  {'':10}  {reading / 1e9:10.2f}")
    for name, (summary, _) in runs.items():
        phases = (f"{phase} {of['seconds']:.1f}" for phase, of in summary["phases"].items())
        print(f"Seconds {name}: {', '.join(phases)}")

    memory = runs["streamed"][1] / options.memory_limit
    speed = speeds["streamed"] / min(reading, speeds["in memory"])
    print(f"Memory: {memory:.2f} times the limit (goal: at most {MEMORY_GOAL})")
    print(f"Speed: {speed:.2f} of the lower of the other two (goal: at least {SPEED_GOAL})")
    print(f"Same centroids: {'yes' if same_bits else 'NO'}")
    return 0 if same_bits and memory <= MEMORY_GOAL and speed >= SPEED_GOAL else 1


if __name__ == "__main__":
    raise SystemExit(main())
