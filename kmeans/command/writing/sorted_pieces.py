"""A block's labels in order of cluster, as an Arrow file from which some clusters can be read.

The footer counts each cluster's rows, and all batches but the last have the same length.
So a reader fetches only the batches that it needs, from an object store too.
"""

from __future__ import annotations

import io

import numpy as np
import pyarrow as pa

from kmeans.storage.locations import Location

BATCH_ROWS = 2**12


def encode(table: pa.Table) -> bytes:
    table, sink = table.sort_by("cluster"), io.BytesIO()  # it is stable
    runs = np.array(np.unique(table["cluster"], return_counts=True), np.int64)
    with pa.ipc.new_file(sink, table.schema, metadata={b"runs": runs.tobytes()}) as file:
        for start in range(0, len(table), BATCH_ROWS):
            file.write_batch(pa.concat_batches(table.slice(start, BATCH_ROWS).to_batches()))
    return sink.getvalue()


def bytes_by_cluster(piece: Location) -> dict[int, int]:
    with piece.open() as stream:
        clusters, counts = _runs(pa.ipc.open_file(stream))
        sizes = counts * stream.seek(0, io.SEEK_END) // counts.sum()
    return dict(zip(clusters.tolist(), sizes.tolist(), strict=True))


def rows_of(wanted: tuple[int, int], piece: Location) -> pa.Table:
    """The `piece`'s rows of the clusters from the first of `wanted` up to the second."""
    with piece.open() as stream:
        clusters, counts = _runs(file := pa.ipc.open_file(stream))
        start, stop = np.append(0, counts.cumsum())[np.searchsorted(clusters, wanted)].tolist()
        numbers = range(start // BATCH_ROWS, -(-stop // BATCH_ROWS))
        batches = pa.Table.from_batches(map(file.get_batch, numbers), file.schema)
    # A slice would keep its whole batches in memory.
    return batches.take(np.arange(stop - start) + start % BATCH_ROWS)


def _runs(file: pa.ipc.RecordBatchFileReader) -> np.ndarray:
    """The piece's clusters, and below them the rows of each."""
    return np.frombuffer(file.metadata[b"runs"], np.int64).reshape(2, -1)
