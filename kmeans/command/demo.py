"""Repaint two photos in k colours, on a local Dask cluster."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import kmeans
from kmeans.command import connection
from kmeans.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", type=int, default=48, help="the number of colours (default: 48)")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("kmeans-demo"),
        metavar="DIR",
        help="the folder for the pictures (default: kmeans-demo)",
    )
    parser.add_argument(
        "--wait", action="store_true", help="keep the dashboard open until Enter is pressed"
    )
    connection.add_dashboard_address(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np
    from distributed import Client
    from PIL import Image
    from sklearn.datasets import load_sample_images

    from kmeans.command.local_cluster import local_cluster
    from kmeans.monitoring.dashboard import page_link
    from kmeans.preprocessing import checks

    sample = load_sample_images()
    photos = np.stack(sample.images)
    pixels = photos.reshape(-1, 3)
    checks.row_count(len(pixels), checks.whole_number("k", options.k, 1), None)
    options.out.mkdir(parents=True, exist_ok=True)

    new = local_cluster(dashboard_address=options.dashboard_address)
    with new as cluster, Client(cluster) as client:
        print(f"Dashboard: {client.dashboard_link}\nLive page: {page_link(client)}", flush=True)
        model = kmeans.fit(pixels, options.k, progress=True)
        repainted = model.centroids.round().astype(np.uint8)[model.predict(pixels)]
        print(
            f"Clustered {len(pixels):,} pixels into {counted(options.k, 'colour')} "
            f"in {counted(model.n_iter, 'epoch')}, on {counted(len(client.nthreads()), 'worker')} "
            f"with {' and '.join(model.devices)}."
        )
        for name, *pair in zip(
            sample.filenames, photos, repainted.reshape(photos.shape), strict=True
        ):
            file = options.out / f"{Path(name).stem}-{options.k}-colours.png"
            Image.fromarray(np.hstack(pair)).save(file)
            print(f"Wrote {file}", flush=True)
        if options.wait:
            print("Press Enter to close the cluster.", file=sys.stderr)
            sys.stdin.readline()
    return 0
