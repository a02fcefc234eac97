"""GeoTIFF files, through GDAL, which also reads their side files."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from kmeans.reading import chunks
from kmeans.reading.arrays.markers import Markers, stacked, with_holes
from kmeans.reading.arrays.stored import Index, Stored, coordinate
from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile


def open_geotiff(file: InputFile) -> Stored:
    for module in "rasterio", "rioxarray":
        require(module, "geo", f"Reading {file.name}")
    with _opened(file) as scene:
        n_pages = len(scene.subdatasets)
        dtype = np.dtype(scene.dtypes[0].replace("complex_int16", "complex64"))
        # By the tag NODATA_VALUES, GDAL masks whole pixels and ignores each band's own value.
        has_border = _mask_kinds(scene) == {"per_dataset", "nodata"}
        fills = [None] * scene.count if has_border else scene.nodatavals
        bands = zip(fills, scene.scales, scene.offsets, strict=True)
        attrs = {
            "long_name": scene.descriptions,
            "georeference": _georeference(scene),
            "grid_mapping": "spatial_ref",
        }
        read = partial(_read, file, scene.shape, _span(scene, dtype))
        stored = Stored(
            file.name,
            (scene.count, *scene.shape),
            dtype,
            partial(read, False),
            (1, *scene.block_shapes[0]),
            dims=("band", "y", "x"),
            attrs=attrs,
            coords=_coordinates(scene),
            feature_dim="band",
            band_markers=tuple(
                Markers.of({"nodata": fill, "scale_factor": scale, "add_offset": offset}, dtype)
                for fill, scale, offset in bands
            ),
            alphas=_alphas(scene),
            read_masked=partial(read, True) if dtype.kind == "f" else None,
        )
    if n_pages > 1:
        raise ValueError(
            f"{file.name} holds {n_pages} images, a page each. Save one image with all the bands."
        )
    return stored


@contextmanager
def gdal() -> Iterator[Any]:
    """rasterio, whose failures within the block become an OSError with GDAL's own words."""
    import rasterio

    # A TIFF need not be a map. The filter is not undone, as that is not safe among threads.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    try:
        yield rasterio
    except rasterio.errors.RasterioError as error:
        raise OSError(str(error.__cause__ or error)) from error


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    if file.compression:
        raise ValueError(f"{file.name} is read in parts, so it must not be compressed. Unpack it.")
    opener = None if isinstance(file.fs, LocalFileSystem) else file.fs
    with (
        readable(file.name),
        gdal() as rasterio,
        rasterio.open(file.path, driver="GTiff", opener=opener) as scene,
    ):
        yield scene


def _mask_kinds(scene: Any) -> set[str]:
    return {flag.name for flag in scene.mask_flag_enums[0]}


def _alphas(scene: Any) -> tuple[int, ...]:
    """GDAL makes a mask of an alpha band only for some types and numbers of bands."""
    places = tuple(place for place, kind in enumerate(scene.colorinterp) if kind.name == "alpha")
    return places if len(places) < scene.count else ()


def _georeference(scene: Any) -> dict[str, Any]:
    """The arguments with which rasterio writes a file that lies where `scene` does."""
    control_points, their_crs = scene.gcps
    return {
        "crs": scene.crs or their_crs,
        "transform": None if scene.transform.is_identity else scene.transform,
        "gcps": control_points or None,
        "rpcs": scene.rpcs,
    }


def _coordinates(scene: Any) -> dict[str, Stored]:
    """The bands' numbers, the pixels' centres and the CRS, as rioxarray gives them."""
    import rioxarray  # noqa: F401 (it adds `.rio`)
    import xarray as xr

    grid, (height, width) = scene.transform, scene.shape
    coords = {"band": np.array(scene.indexes)}
    if grid.b == grid.d == 0:  # a rotated grid has no coordinate along either axis
        coords["y"] = grid.f + grid.e * (np.arange(height) + 0.5)
        coords["x"] = grid.c + grid.a * (np.arange(width) + 0.5)
    frame = xr.Dataset(coords=coords).rio.write_transform(grid)
    if scene.crs:
        frame = frame.rio.write_crs(scene.crs)
        frame = frame.rio.write_coordinate_system() if "x" in coords else frame
    return {
        str(name): coordinate(str(name) if each.ndim else None, each.to_numpy(), **each.attrs)
        for name, each in frame.coords.items()
    }


def _span(scene: Any, dtype: np.dtype) -> int:
    """The columns to read in one opening. GDAL holds every decoded tile until the closing."""
    height, width = scene.block_shapes[0]
    return int(width * chunks.rows_per_chunk(2 * height * width * scene.count * dtype.itemsize))


def _read(
    file: InputFile, shape: tuple[int, int], span: int, masks: bool, index: Index
) -> np.ndarray:
    bands, rows, columns = index
    starts = range(columns.start, columns.stop, span)
    windows = ((bands, rows, slice(start, min(start + span, columns.stop))) for start in starts)
    return np.asanyarray(
        stacked([_window(file, shape, masks, each) for each in windows], np.dstack)
    )


def _window(file: InputFile, shape: tuple[int, int], masks: bool, index: Index) -> np.ndarray:
    bands, rows, columns = index
    window = (rows.start, rows.stop), (columns.start, columns.stop)
    with _opened(file) as scene:
        if scene.shape != shape:
            raise ValueError("it has changed since it was opened")
        values = scene.read(scene.indexes[bands], window=window)
        kinds = _mask_kinds(scene)
        if kinds - {"nodata"} == {"per_dataset"}:
            values = with_holes(values, scene.read_masks(1, window=window) == 0)
        elif not kinds or (masks and kinds == {"nodata"}):  # a mask for each band
            values = with_holes(values, scene.read_masks(scene.indexes[bands], window=window) == 0)
        for place in _alphas(scene):
            values = with_holes(values, scene.read(place + 1, window=window) == 0)
    return np.asanyarray(values)
