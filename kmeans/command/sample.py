"""Choose equally many rows from each cluster of a saved model."""

from __future__ import annotations

import argparse
import io
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from kmeans.command import connection, flags, startup
from kmeans.command.writing.folder import SUMMARY
from kmeans.storage.locations import Location
from kmeans.wording import counted

if TYPE_CHECKING:
    import numpy as np

_EXAMPLES = """\
  kmeans sample kmeans-out 'shards/*.parquet' --size 100000 --keep id --without duplicates-out
  kmeans sample kmeans-out/model.npz customers.csv --per-cluster 5 --pick nearest --labels csv
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "kmeans sample MODEL INPUT... (--size N | --per-cluster N) [flags]"
    flags.add_model(parser)
    flags.add_inputs(parser, _EXAMPLES)
    flags.add_keywords(parser, "sampling", [*flags.SAMPLING, "random_state", *flags.RUNNING])
    flags.add_keywords(parser, "reading", flags.READING)
    flags.add_outputs(parser, labels=False, table=True)
    connection.add_arguments(parser)
    parser.set_defaults(pick="random", random_state=0, device="auto", progress=True)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from kmeans.command import summary
    from kmeans.command.writing import chosen_rows
    from kmeans.curation.balancing import Quota, balanced_sample
    from kmeans.engine.schedulers.choice import scheduler_for

    model, name = startup.given_model(options), chosen_rows.entry("sample", options)
    listed = startup.location(options.without, options) if options.without else None
    seed = flags.given(options, ["random_state"])["random_state"]
    without = None if listed is None else _rows_in(listed)
    quota = Quota.of(options.size, options.per_cluster, options.pick, seed, without)
    folder = startup.output_folder(options, [name], "sample*")
    with startup.started(options, folder) as workspace:
        points, k = startup.points_for(model, options), len(model.centroids)
        if listed is not None:
            _require_as_many_rows(listed, len(points.data))
        client = workspace.client_for(points, k)
        labeller = model._labeller(points, options.device, client)
        sample = balanced_sample(points, labeller, quota, options.progress)
        parts = points.parts_at(sample.rows, sample.results)
        chosen_rows.write(name, parts, workspace.stage, scheduler_for(client))
        counts = np.bincount(sample.results["cluster"], minlength=k)
        result = {
            "n_rows": sample.n_rows,
            "n_eligible": int(sample.counts.sum()),
            "size": len(sample.rows),
            "k": k,
            "counts": counts.tolist(),
            "pick": quota.pick,
            "random_state": quota.seed,
            "devices": sample.devices,
            "outputs": folder.names,
        }
        workspace.summarize(result)

    if options.json:
        print(json.dumps(result))
        return 0
    n_eligible, n_spent = int(sample.counts.sum()), np.count_nonzero(counts == sample.counts)
    n_left_out = sample.n_rows - n_eligible
    print(
        f"Chose {len(sample.rows):,} of {counted(n_eligible, 'row')}"
        + (f" ({n_left_out:,} more left out)" if n_left_out else "")
        + f" on {' and '.join(sample.devices)}: up to {counts.max():,} from each of "
        + counted(k, "cluster")
        + (f", of which {n_spent:,} had no more." if n_spent else ".")
    )
    print(summary.wrote(folder, folder.names))
    return 0


def _rows_in(listed: Location) -> np.ndarray:
    """The column `row` of a table, or of the one that `kmeans duplicates` wrote in this folder."""
    import numpy as np
    import pandas as pd

    inner = (listed / "duplicates", listed / "duplicates.csv") if listed.is_folder() else ()
    table = next((each for each in inner if each.exists()), listed)
    files = [table / name for name in table.entries()] if table.is_folder() else [table]
    try:
        frames = [
            pd.read_csv(io.BytesIO(file.read()), usecols=["row"], dtype="int64")
            if file.name.endswith(".csv")
            else pd.read_parquet(io.BytesIO(file.read()), columns=["row"])
            for file in files
        ]
        return np.concatenate([frame["row"].to_numpy() for frame in frames])
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(
            f"--without {listed} has no table with row numbers in a column 'row'. "
            "Name the output folder of kmeans duplicates, or such a Parquet or CSV file."
        ) from error


def _require_as_many_rows(listed: Location, n_rows: int) -> None:
    """Rows go by their numbers, which mean nothing for other inputs."""
    n_searched = n_rows
    with suppress(OSError, ValueError, KeyError, TypeError):  # there is no summary of ours
        n_searched = json.loads((listed / SUMMARY).read())["n_rows"]
    if n_searched != n_rows:
        raise ValueError(
            f"--without {listed} is about {counted(n_searched, 'row')}, but the input has "
            f"{n_rows:,}. Give both commands the same files, in the same order."
        )
