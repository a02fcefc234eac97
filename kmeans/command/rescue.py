"""A finished model outlives a failure to write its outputs."""

from __future__ import annotations

import shlex
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kmeans.command import messages
from kmeans.storage.locations import Location


@contextmanager
def keeping(out: Location) -> Iterator[list[Any]]:
    """A list for the models, which are saved under new names if the block does not end well.

    By then the unfinished outputs are gone, so even a disk that they filled may have room.
    """
    finished: list[Any] = []
    try:
        yield finished
    except BaseException:
        for model in finished:
            messages.say(_kept(model, out))
        raise


def _kept(model: Any, out: Location) -> str:
    k = len(getattr(model, "_first", model).centroids)  # many fits go by their first
    for folder in out, Location.of(tempfile.gettempdir()):
        file = folder / f"kept-model-k{k}-{uuid.uuid4().hex[:8]}.npz"
        try:
            folder.make_folder()
            model.save(file)
        except OSError:
            continue
        return (
            f"The fit of k={k} had finished, and its model is kept. For the labels, run: "
            f"kmeans predict {shlex.quote(str(file))} INPUT --out DIR"
        )
    return f"The fit of k={k} had finished, but could be saved neither in {out} nor in {folder}."
