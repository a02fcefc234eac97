"""PNG and JPEG files, as a viewer shows them: upright, in colours, and with transparent holes."""

from __future__ import annotations

import io
import threading
import uuid
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kmeans.reading.arrays.geotiff import gdal
from kmeans.reading.arrays.markers import with_holes
from kmeans.reading.arrays.stored import Index, Stored, coordinate
from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile

BANDS = {1: ("grey",), 3: ("red", "green", "blue")}

_ORIENTATION = 0x0112  # EXIF's tag
_decoding = threading.Lock()


def open_photo(file: InputFile) -> Stored:
    opening = uuid.uuid4()  # the file may have changed since an earlier one
    pixels, _, profile = _decoded(file, opening)
    return Stored(
        file.name,
        pixels.shape,
        pixels.dtype,
        partial(_read, file, opening, pixels.shape),
        dims=("y", "x", "band"),
        attrs={"white": np.iinfo(pixels.dtype).max, "icc_profile": profile},
        coords={"band": coordinate("band", BANDS[pixels.shape[2]])},
        feature_dim="band",
    )


def _read(file: InputFile, opening: uuid.UUID, shape: tuple[int, ...], index: Index) -> np.ndarray:
    with _decoding:
        pixels, alpha, _ = _decoded(file, opening)
    if pixels.shape != shape:
        raise ValueError(f"{file.name} has changed since it was opened. Read it again.")
    values = pixels[index].copy()
    return values if alpha is None else np.asanyarray(with_holes(values, alpha[index[:2]] == 0))


@lru_cache(maxsize=1)  # neither format can be decoded in parts, so the chunks share one decoding
def _decoded(file: InputFile, opening: uuid.UUID) -> tuple[np.ndarray, Any, bytes | None]:
    """The `(y, x, band)` colours, the `(y, x, 1)` alpha or None, and the colour profile."""
    from PIL import Image

    with readable(file.name), file.open() as stream:
        content = stream.read()
        try:
            image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
        except Image.UnidentifiedImageError:
            raise ValueError("it is neither PNG nor JPEG") from None
        except Image.DecompressionBombError:
            image = None
        else:
            planes, alpha = _planes(image, content, file.name)
    if image is None:
        raise ValueError(
            f"{file.name} has too many pixels to decode at once. Convert it to GeoTIFF, which is "
            "read in strips."
        )
    if image.format == "PNG" and getattr(image, "is_animated", False):
        raise ValueError(f"{file.name} is an animation. Save one frame of it.")
    upright = partial(_upright, orientation=image.getexif().get(_ORIENTATION, 1))
    return (
        np.dstack(list(map(upright, planes))),
        None if alpha is None else upright(alpha)[..., None],
        None if image.mode == "CMYK" else image.info.get("icc_profile"),
    )


def _planes(image: Any, content: bytes, name: str) -> tuple[Any, np.ndarray | None]:
    """The `(band, y, x)` colours as they are stored, and the alpha if there is one."""
    if image.format == "PNG" and content[24] == 16:  # the header's bits a sample
        if image.mode.startswith("I"):
            grey, clear = np.asarray(image, np.uint16), image.info.get("transparency")
            return [grey], None if clear is None else (grey != clear).view(np.uint8)
        require("rasterio", "geo", f"{name}, in 16-bit colour,")  # Pillow would keep 8 bits
        with gdal() as rasterio, rasterio.open(io.BytesIO(content), driver="PNG") as png:
            return png.read(png.indexes[: 3 if png.count > 2 else 1]), png.dataset_mask()
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    has_alpha = image.has_transparency_data
    planes = np.moveaxis(np.atleast_3d(image.convert(mode + "A" * has_alpha)), -1, 0)
    return (planes[:-1], planes[-1]) if has_alpha else (planes, None)


def _upright(plane: np.ndarray, orientation: int) -> np.ndarray:
    from PIL import Image, ImageOps

    image = Image.fromarray(plane)
    image.getexif()[_ORIENTATION] = orientation
    return np.asarray(ImageOps.exif_transpose(image))
