"""Maps of one band, and markers as their formats' libraries see them."""

import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import kmeans
from kmeans.reading import read, read_as
from tests import scenes
from tests.reading.common import rows_of, values_of
from tests.reading.test_raster_files import floats, netcdf, store

VALUES = np.random.default_rng(0).integers(1, 99, (3, 5, 6)).astype("i2")
BAND = VALUES[0].astype(float)


def on_axes(first, second):
    coords = {"j": ("j", np.arange(5.0), first), "i": ("i", np.arange(6.0), second)}
    return xr.DataArray(BAND, coords, name="height")


def on_axes_xy():
    return on_axes({"axis": "Y"}, {"axis": "X"})


MAPS = {
    "axes": lambda: netcdf(on_axes_xy()),
    "units": lambda: netcdf(on_axes({"units": "degrees_east"}, {"units": "degree_N"})),
    "hdf5": lambda: netcdf(on_axes_xy(), "map.h5"),
    "zarr": lambda: store(on_axes_xy()),
    "dataset": lambda: on_axes_xy().to_dataset().chunk(j=2),
    "names": lambda: xr.DataArray(BAND, dims=("Latitude", "Longitude")),
    "curved": lambda: xr.DataArray(
        BAND, {"lat": (("a", "b"), BAND), "lon": (("a", "b"), BAND)}, ("a", "b")
    ),
    "squeezed": lambda: rioxarray.open_rasterio(scenes.geotiff(VALUES[:1])).squeeze(),
}


@pytest.mark.parametrize("way", MAPS)
def test_a_map_of_one_band_is_its_pixels(way, small_chunks):
    points = read(source := MAPS[way]())
    assert_array_equal(values_of(points), BAND.reshape(-1, 1))
    assert_array_equal(values_of(read_as(source, points.schema)), BAND.reshape(-1, 1))
    labels = kmeans.Model.from_centroids([[0.0], [99.0]]).predict(source)
    assert_array_equal(labels, BAND > 49.5)


def test_what_is_no_map_keeps_its_rows():
    stations = {"lat": ("station", np.arange(5.0)), "lon": ("station", np.arange(5.0))}
    assert_array_equal(rows_of(xr.DataArray(BAND, stations, ("station", "time"))), BAND)
    for dims in ("x", "y"), ("time", "lon"):
        assert_array_equal(rows_of(xr.DataArray(BAND, dims=dims)), BAND)
    lines = read(on_axes_xy(), feature_dim="i")
    assert_array_equal(values_of(read_as(on_axes_xy(), lines.schema)), BAND)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_nodata_values_mask_what_gdal_masks(dtype):
    values = VALUES.astype(dtype)
    values[:, 0], values[0, 1] = [[0], [255], [0]], 0
    with rasterio.open(name := scenes.geotiff(values, nodata=None), "r+") as file:
        file.update_tags(NODATA_VALUES="0 255 0")
    with rasterio.open(name) as file:
        expected = file.read(masked=True).astype(float).filled(np.nan).reshape(3, -1).T
    assert np.isnan(expected).sum() == 18
    scene = rioxarray.open_rasterio(name)
    for source in name, scene:
        assert_array_equal(floats(source, feature_dim="band"), expected)
    assert_array_equal(floats(scene[::-1], feature_dim="band"), expected[:, ::-1])
    with pytest.raises(ValueError, match="NODATA_VALUES are for all the stored bands"):
        read(scene[:2], feature_dim="band")


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("f4", {"missing_value": np.float32(BAND[0, 0])}),
        ("i2", {"scale_factor": 0.01, "add_offset": 280.0}),
        ("i2", {"scale_factor": np.float32(0.01), "missing_value": VALUES[0, 0, 0]}),
        ("i4", {}),
        ("i2", {"valid_range": np.int16([10, 90])}),
        ("f8", {"valid_min": 10.0}),
    ],
)
def test_missing_cells_are_those_of_netcdf4(version, dtype, attrs):
    with netCDF4.Dataset("a.nc", "w", format=version) as file:
        file.createDimension("row", 7), file.createDimension("column", 6)
        file.createVariable("v", dtype, ("row", "column"))[:5] = BAND
        file["v"].setncatts(attrs)
    with netCDF4.Dataset("a.nc") as file:
        expected = file["v"][:].astype(float).filled(np.nan)
        assert np.isnan(expected[5:]).all()
        assert_allclose(floats(file["v"]), expected, rtol=1e-6)
    assert_allclose(floats("a.nc"), expected, rtol=1e-6)
    if not any(name.startswith("valid") for name in attrs):
        for decodes in True, False:
            with xr.open_dataset("a.nc", mask_and_scale=decodes) as dataset:
                assert_allclose(floats(dataset), expected, rtol=1e-6)
