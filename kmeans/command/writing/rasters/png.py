"""A raster's labels as a PNG. A photo is painted in its centroids' colours."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.command.writing.folder import SIGNATURE
from kmeans.command.writing.rasters.pictures import as_picture, distinct_colours
from kmeans.command.writing.rasters.strips import StripWriter
from kmeans.model import Model
from kmeans.reading.arrays.photos import BANDS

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
        from PIL import Image, PngImagePlugin

        k, colours = len(model.counts), _centroid_colours(model, points)
        is_in_colour = colours is not None and len(points.columns or ()) == 3
        profile = points.attrs["icc_profile"] if is_in_colour else None
        palette = np.zeros((k + 1, 4), np.uint8)  # the last, for skipped pixels, is transparent
        palette[:k, :3], palette[:k, 3] = distinct_colours(k) if colours is None else colours, 255
        lazy = as_picture(results["cluster"], points, "png").data
        labels = (lazy % (k + 1)).astype(np.min_scalar_type(k)).compute(scheduler="synchronous")
        palette = palette if labels.max() == k else palette[:k, :3]
        if len(palette) > 256:
            image = Image.fromarray(palette[labels])
        else:
            image = Image.fromarray(labels.astype(np.uint8, copy=False))
            image.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
        (notes := PngImagePlugin.PngInfo()).add_text("Software", SIGNATURE)
        image.save(path, "PNG", pnginfo=notes, icc_profile=profile)


def _centroid_colours(model: Model, points: RasterPoints) -> np.ndarray | None:
    """`(k, 3)` or `(k, 1)` bytes, if the centroids are colours. By cosine they are only hues."""
    white, names = points.attrs.get("white"), list(points.columns or ())
    bands = BANDS.get(len(names), ())
    if not white or model.metric == "cosine" or set(names) != set(bands):
        return None
    colours = model.centroids[:, [names.index(band) for band in bands]] * (255 / white)
    return np.rint(colours).clip(0, 255).astype(np.uint8)
