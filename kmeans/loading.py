"""`load`: read whichever kind of result was saved."""

from __future__ import annotations

from typing import Any

from kmeans.model import Model
from kmeans.storage import many_files, model_file
from kmeans.storage.locations import PathOrUrl, StorageOptions


def load(path: PathOrUrl, storage_options: StorageOptions = None) -> Any:
    """Read a `Model`, `Models` or `Quantizer` that this release or an earlier one has saved.

    `path` may be an fsspec URL, whose file system takes the `storage_options`.
    """
    stored = many_files.decode(*model_file.content_at(path, storage_options))
    # Their modules import pandas, which a model can do without.
    if isinstance(stored, many_files.GroupFits):
        from kmeans.many.models import Models

        return Models(stored)
    if isinstance(stored, many_files.CodebookFits):
        from kmeans.many.quantizer import Quantizer

        return Quantizer(stored)
    return Model._of(stored)
