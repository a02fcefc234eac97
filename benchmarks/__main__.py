"""Measure speed, memory and quality, and print Markdown tables. Run nothing else meanwhile."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    costs,
    inputs,
    large_k,
    many,
    on_workers,
    peers,
    quality,
    race,
    scale,
    serving,
    sizes,
    small,
    sparse,
    suggestions,
)
from benchmarks.measuring import isolated
from kmeans.command.warm import use_every_kernel
from kmeans.kernels.devices import kernels_for

MAIN = (race.race, peers.fit, peers.cluster, scale.memory, costs.startup)
OTHERS = (peers.shapes, peers.predict, costs.rates, costs.scheduling, costs.survival, scale.growth)
USES = (inputs.inputs, race.reads, sparse.sparse, serving.serving, small.small, costs.command)
ENGINE = (on_workers.overhead, on_workers.seeding)
LARGE_K = (large_k.nearest, large_k.huge, large_k.million, large_k.cap, large_k.recall)
MANY = (many.groups, many.codebooks)
SIZES = (sizes.equal, sizes.bounded)
QUALITY = (quality.optima, quality.sweep, suggestions.suggestions)
PARTS = {
    part.__name__: part
    for part in (*MAIN, *OTHERS, *USES, *ENGINE, *LARGE_K, *SIZES, *MANY, *QUALITY)
}
PACKAGES = (
    "dask numba scikit-learn scikit-learn-intelex faiss-cpu superkmeans rabitqlib dask-ml bkmeans"
)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:12}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help="by default the first five; or all")
    parser.add_argument("--chart", type=Path, help="draw the race's chart in this file")
    parser.add_argument("--sipu", type=Path, help="a folder with s1.data.gz and the other sets")
    options = parser.parse_args()
    names = list(PARTS) if options.parts == ["all"] else options.parts
    if unknown := set(names) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")

    print(f"{os.cpu_count()} cores, {kernels_for('auto').name}, Python {platform.python_version()}")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES.split()))
    isolated(use_every_kernel)  # or a call that compiled one could be the only one timed
    for part in [PARTS[name] for name in names] or MAIN:
        part(options)


if __name__ == "__main__":
    main()
