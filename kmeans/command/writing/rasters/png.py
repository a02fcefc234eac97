"""A raster's labels as a PNG. A photo is painted in its centroids' colours."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.command.writing.folder import SIGNATURE
from kmeans.command.writing.rasters.strips import StripWriter
from kmeans.model import Model
from kmeans.report.pictures import as_picture, centroid_colours, distinct_colours, painted

if TYPE_CHECKING:
    import xarray as xr

    from kmeans.reading.arrays.rasters import RasterPoints


class Png(StripWriter):
    """Its pixels are the labels, as indices into a palette, while that has room for them."""

    name = "labels.png"

    @classmethod
    def check(cls, points: Any) -> None:
        from PIL import Image

        size, most = (
            as_picture(points.grid, points, "png").size,
            2 * (Image.MAX_IMAGE_PIXELS or np.inf),
        )
        if size > most:
            raise ValueError(
                f"--labels png is made in memory, for up to {most:,} pixels, and these are "
                f"{size:,}. Choose geotiff."
            )

    def write(self, path: Path, results: xr.Dataset, model: Model, points: RasterPoints) -> None:
        from PIL import PngImagePlugin

        k, colours = len(model.counts), centroid_colours(model, points)
        is_in_colour = colours is not None and len(points.columns or ()) == 3
        profile = points.attrs["icc_profile"] if is_in_colour else None
        lazy = as_picture(results["cluster"], points, "png").data
        labels = (lazy % (k + 1)).astype(np.min_scalar_type(k)).compute(scheduler="synchronous")
        image = painted(labels, distinct_colours(k) if colours is None else colours)
        (notes := PngImagePlugin.PngInfo()).add_text("Software", SIGNATURE)
        image.save(path, "PNG", pnginfo=notes, icc_profile=profile)
