"""Rasters and arrays in files: what a format says of its values counts, by every way to them."""

import gzip
import shutil
import sys
from functools import partial
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.enums import ColorInterp
from scipy.io import netcdf_file

from kmeans.reading import read, read_as
from tests import scenes
from tests.reading.common import POINTS, no_computing, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (format 3|V3) specification")

VALUES = scenes.bands()
PACKING = {"scale_factor": 0.001, "add_offset": 5.0}


def floats(source, **options):
    return np.ma.filled(rows_of(source, **options).astype(float), np.nan)


def netcdf(cube, name="cube.nc", engine="h5netcdf"):
    cube.to_netcdf(name, engine=engine)
    return name


def store(cube, zarr_format=3):
    cube.to_zarr("cube.zarr", zarr_format=zarr_format, consolidated=False)
    return "cube.zarr"


def remote(name):
    """A URL that the libraries can only read through fsspec."""
    return f"dir://{name}::file://{Path.cwd()}"


def linked(cube, by_way_of=None):
    with h5py.File("index.h5", "w") as index:
        index[by_way_of or "run/x"] = h5py.ExternalLink(netcdf(cube), "/sst")
        if by_way_of:
            index["x"] = h5py.SoftLink(by_way_of)
    return "index.h5"


WAYS = {
    "netcdf4": netcdf,
    "classic": lambda cube: netcdf(cube, engine="scipy"),
    "remote netcdf4": lambda cube: remote(netcdf(cube)),
    "remote classic": lambda cube: remote(netcdf(cube, engine="scipy")),
    "hdf5": lambda cube: netcdf(cube, "cube.h5"),
    "external link": linked,
    "soft link to one": lambda cube: linked(cube, "_"),
    "zarr2": lambda cube: store(cube, 2),
    "zarr3": store,
    "array in zarr2": lambda cube: store(cube, 2) + "/sst",
    "array in zarr3": lambda cube: store(cube) + "/sst",
    "zip": lambda cube: shutil.make_archive("cube.zarr", "zip", store(cube)),
    "zipped folder": lambda cube: shutil.make_archive("cube.zarr", "zip", ".", store(cube)),
    "undecoded": lambda cube: cube,
    "undecoded and lazy": lambda cube: cube["sst"].chunk(lat=4),
    "decoded": xr.decode_cf,
    "open h5py": lambda cube: h5py.File(netcdf(cube))["sst"],
    "open zarr": lambda cube: zarr.open_group(store(cube), mode="r")["sst"],
}


@pytest.mark.parametrize("way", WAYS)
def test_fill_scale_and_coordinates_by_every_way(way, small_chunks):
    cube = scenes.cube(VALUES, **PACKING)
    source = WAYS[way](cube)
    assert_allclose(floats(source, feature_dim="time"), scenes.true_rows(VALUES, 0.001, 5))
    points = read(source, feature_dim="time")
    xr.testing.assert_equal(points.grid.coords.to_dataset(), cube[["lat", "lon"]])
    assert points.columns[0].startswith("2020-01-01")


def netcdf4_variable(cube, *, masks=True, scales=True):
    variable = pytest.importorskip("netCDF4").Dataset(netcdf(cube, engine="scipy"))["sst"]
    variable.set_auto_mask(masks)
    variable.set_auto_scale(scales)
    return variable


def h5netcdf_variable(cube):
    variable = (file := h5netcdf.File(netcdf(cube)))["sst"]
    variable.kept_open = file  # its own reference is weak
    return variable


def scipy_variable(cube, **options):
    return netcdf_file(netcdf(cube, engine="scipy"), mmap=False, **options).variables["sst"]


VARIABLES = {
    "xarray": lambda cube: cube["sst"].variable,
    "xarray, decoded": lambda cube: xr.decode_cf(cube)["sst"].variable,
    "h5netcdf": h5netcdf_variable,
    "netCDF4": netcdf4_variable,
    "netCDF4, unmasked": partial(netcdf4_variable, masks=False),
    "netCDF4, raw": partial(netcdf4_variable, masks=False, scales=False),
    "scipy": scipy_variable,
    "scipy, decoding": partial(scipy_variable, maskandscale=True),
}


@pytest.mark.parametrize("way", VARIABLES)
def test_any_librarys_variable_has_its_markers(way):
    cube, expected = scenes.cube(VALUES, **PACKING), scenes.true_rows(VALUES, 0.001, 5)
    assert_allclose(floats(VARIABLES[way](cube), feature_dim="time"), expected)


@pytest.mark.parametrize("way", [*VARIABLES, "a list of rows"])
def test_any_librarys_matrix_has_its_markers(way):
    matrix = VARIABLES.get(way, lambda cube: list(cube["sst"]))(
        scenes.cube(VALUES, **PACKING).isel(time=1)
    )
    for _ in range(2):  # reading leaves the variable as it was
        assert_allclose(floats(matrix), scenes.true_rows(VALUES, 0.001, 5)[:, 1].reshape(9, 11))
    assert getattr(matrix, "scale", "raw" not in way) == ("raw" not in way)


def test_an_open_file_is_told_to_give_its_path():
    name = scenes.geotiff(VALUES)
    for opener in rasterio.open, open:
        with opener(name) as opened, pytest.raises(TypeError, match="give the file's path"):
            read(opened)


@pytest.mark.parametrize("name", ["packed.h5", "packed.zarr"])
def test_each_shard_of_a_plain_array_has_its_own_markers(name):
    for index, scale in enumerate([0.5, 2.0]):
        values, attrs = VALUES[index], {"scale_factor": scale, "_FillValue": scenes.FILL}
        if name.endswith(".h5"):
            with h5py.File(f"{index}{name}", "w") as file:
                file.create_dataset("x", data=values).attrs.update(attrs)
        else:
            zarr.create_array(f"{index}{name}", data=values, attributes=attrs)
    expected = np.where(VALUES == scenes.FILL, np.nan, VALUES)
    assert_array_equal(floats(f"?{name}"), np.vstack([expected[0] / 2, expected[1] * 2]))


def test_variables_as_bands_have_their_own_markers():
    first, second = scenes.cube(VALUES, **PACKING)["sst"][1], scenes.cube(VALUES)["sst"][2]
    both = xr.Dataset({"a": first.drop_vars("time"), "b": second.drop_vars("time")})
    expected = scenes.true_rows(VALUES[1:], np.reshape([0.001, 1], (2, 1, 1))) + np.array([5, 0])
    for source in both, netcdf(both), store(both):
        assert_allclose(floats(source, feature_dim="variable"), expected)
        with pytest.raises(ValueError, match=r"several arrays: 'a', 'b'.*If each is a band"):
            read(source)


@pytest.mark.parametrize(
    "way",
    [str, remote, rioxarray.open_rasterio, lambda name: xr.open_dataset(name, engine="rasterio")],
)
@pytest.mark.parametrize("scales", [(1, 1, 1), (0.5, 0.5, 0.5)])
def test_geotiff(way, scales, small_chunks):
    source = way(scenes.geotiff(VALUES, set_afterwards={"scales": scales}))
    assert_array_equal(floats(source, feature_dim="band"), scenes.true_rows(VALUES, scales[0]))


def test_a_tiled_geotiff_is_read_a_few_tiles_at_a_time(small_chunks):
    values = scenes.bands(18, 40)
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "lzw"}
    with rasterio.open(scenes.geotiff(values, nodata=None, **tiles), "r+") as file:
        file.write_mask(values[1] != scenes.FILL)
    expected = np.where(values[1] == scenes.FILL, scenes.FILL, values)
    assert_array_equal(floats("scene.tif"), scenes.true_rows(expected))


def test_a_geotiffs_bands_have_names_and_scales_of_their_own():
    own = {"descriptions": ("red", "nir", "swir"), "scales": (1, 2, 4), "offsets": (0, 0, -1)}
    name = scenes.geotiff(VALUES, set_afterwards=own)
    expected = scenes.true_rows(VALUES) * [1, 2, 4] + [0, 0, -1]
    with no_computing():
        schema = read(name, columns=["swir", "red"]).schema
    assert_array_equal(floats(name, columns=[3, 1]), expected[:, [2, 0]])
    for source in name, rioxarray.open_rasterio(name):
        assert_array_equal(read_as(source, schema).array, expected[:, [2, 0]])


@pytest.mark.parametrize("decodes", [False, True])
@pytest.mark.parametrize("scales", [(2, 2, 2), (1, 2, 4)])
def test_a_scene_that_is_split_into_a_dataset_keeps_its_markers(scales, decodes):
    name = scenes.geotiff(VALUES, set_afterwards={"scales": scales})
    bands = rioxarray.open_rasterio(name, mask_and_scale=decodes).to_dataset("band")
    expected = scenes.true_rows(VALUES) * scales
    assert_array_equal(floats(bands, feature_dim="variable"), expected)
    assert_array_equal(floats(bands, feature_dim="variable", columns=[3, 1]), expected[:, [2, 0]])
    assert_array_equal(floats(bands, variable="2"), expected[:, 1:2])
    assert read(bands, feature_dim="variable").grid.rio.crs == scenes.CRS


def test_scales_that_no_band_can_be_matched_to_are_refused():
    scene = rioxarray.open_rasterio(scenes.geotiff(VALUES, set_afterwards={"scales": (1, 2, 4)}))
    named = scene.assign_coords(band=["red", "nir", "swir"])
    datasets = named.to_dataset("band"), xr.Dataset({"a": scene, "b": scene})
    for source, dim in (named, "band"), *((each, "variable") for each in datasets):
        with pytest.raises(ValueError, match="mask_and_scale=True"):
            read(source, feature_dim=dim)


@pytest.mark.parametrize(
    ("dtype", "pixel", "tag"),
    [
        ("f4", np.finfo("f4").min, -3.40282e38),
        ("f4", np.finfo("f4").max, 3.40282e38),
        ("f8", np.finfo("f4").min, -3.4028235e38),
        ("f8", np.float32(1e20), 1e20),
    ],
)
def test_a_rounded_nodata_tag_masks_what_gdal_masks(dtype, pixel, tag):
    values = np.where(VALUES == scenes.FILL, pixel, VALUES).astype(dtype)
    name = scenes.geotiff(values, nodata=tag)
    with rasterio.open(name) as file:
        assert_array_equal(file.read_masks() == 0, VALUES == scenes.FILL)
    assert_array_equal(floats(name), scenes.true_rows(VALUES))
    assert_array_equal(floats(name, nodata=np.nan), values.reshape(3, -1).T)
    if dtype == "f4":
        scene = rioxarray.open_rasterio(name)
        assert_array_equal(floats(scene, feature_dim="band"), scenes.true_rows(VALUES))


@pytest.mark.parametrize(
    ("dtype", "count", "nodata"), [("u2", 2, None), ("i2", 3, None), ("f4", 1, None), ("u1", 3, 0)]
)
def test_an_alpha_band_counts_where_gdal_makes_no_mask_of_it(dtype, count, nodata):
    colours, alpha = (VALUES[:count] % 99 + 1).astype(dtype), VALUES[1] != scenes.FILL
    kinds = [ColorInterp.gray, *[ColorInterp.undefined] * (count - 1), ColorInterp.alpha]
    profile = {"transform": scenes.TRANSFORM, "dtype": colours.dtype, "nodata": nodata}
    with rasterio.open("warped.tif", "w", "GTiff", 11, 9, count + 1, **profile) as file:
        file.colorinterp = kinds  # which GDAL heeds only before the pixels
        file.write(np.vstack([colours, [alpha]]))
    assert_array_equal(floats("warped.tif"), np.where(alpha, colours, np.nan).reshape(count, -1).T)


def test_an_explicit_nodata_needs_all_the_features():
    rows = floats(scenes.geotiff(VALUES), nodata=scenes.FILL)
    assert np.isnan(rows).all(axis=1).tolist() == [True] * 11 + [False] * 88
    assert rows[4 * 11 + 4, 1] == scenes.FILL


def test_a_geotiffs_alpha_or_mask_marks_pixels_and_is_no_feature():
    colours, alpha = VALUES.astype("u1"), np.where(VALUES[1] == scenes.FILL, 0, 255).astype("u1")
    scenes.geotiff(
        np.vstack([colours, [alpha]]), "alpha.tif", nodata=None, photometric="rgb", alpha="yes"
    )
    with rasterio.open(scenes.geotiff(colours, "mask.tif", nodata=None), "r+") as file:
        file.write_mask(alpha)
    for name in "alpha.tif", "mask.tif":
        assert_array_equal(floats(name), np.where(alpha, colours, np.nan).reshape(3, -1).T)


def test_a_photo_is_read_as_a_viewer_shows_it(small_chunks):
    colours = np.moveaxis(VALUES, 0, -1).astype("u1")
    (exif := Image.Exif())[0x0112] = 6  # the camera was held upright
    Image.fromarray(colours).save("turned.jpg", exif=exif)
    assert_array_equal(rows_of("turned.jpg"), np.rot90(Image.open("turned.jpg"), -1).reshape(-1, 3))

    (indexed := Image.fromarray(colours).quantize(5)).save("indexed.png", transparency=2)
    expected = np.where(np.array(indexed)[..., None] == 2, np.nan, indexed.convert("RGB"))
    assert_array_equal(floats("indexed.png"), expected.reshape(-1, 3))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("count", [1, 3])
def test_a_png_keeps_its_16_bits(count):
    values = VALUES[:count].astype("u2")
    with rasterio.open("deep.png", "w", "PNG", 11, 9, count, dtype="uint16") as file:
        file.write(values)
    assert_array_equal(rows_of("deep.png"), values.reshape(count, -1).T)


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("fbin", "f4"), ("f16bin", "f2"), ("u8bin", "u1"), ("i8bin", "i1")]
)
def test_fbin_and_its_kin(suffix, dtype, small_chunks):
    values = VALUES[2, 1:].astype(dtype)
    content = np.array(values.shape, "<u4").tobytes() + values.tobytes()
    Path(f"base.{suffix}").write_bytes(content)
    Path(f"base.{suffix}.gz").write_bytes(gzip.compress(content))
    for name in f"base.{suffix}", f"base.{suffix}.gz":
        assert_array_equal(rows_of(name), values, strict=True)


def test_an_external_link_is_followed_from_any_folder():
    Path("data").mkdir()
    with h5py.File("data/values.h5", "w") as values, h5py.File("data/index.h5", "w") as index:
        values["x"] = POINTS
        index["run/points"] = h5py.ExternalLink("values.h5", "/x")
    assert_array_equal(rows_of("data/index.h5"), POINTS)
    assert_array_equal(rows_of("data/index.h5", variable="run/points"), POINTS)
    Path("data/values.h5").unlink()
    with pytest.raises(ValueError, match=r"has its values in values\.h5, which cannot be reached"):
        read("data/index.h5")


def test_a_linked_variable_keeps_its_grid_mapping_and_yields_to_the_files_own_array():
    name = linked(scenes.cube(VALUES).rio.write_crs(4326))
    assert read(name, feature_dim="time").grid.rio.crs == 4326
    with h5py.File(name, "r+") as index:
        index["own"] = POINTS
    assert_array_equal(rows_of(name), POINTS)


def test_dimension_scales_alone_make_no_raster_of_a_matrix():
    matrix = xr.DataArray(POINTS, {"row": range(40), "feature": list("abc")}, name="x")
    name = netcdf(matrix, "matrix.h5")
    assert read(name).schema.feature_dim is None  # so its labels are a table
    assert_array_equal(rows_of(name, columns=["c", "a"]), POINTS[:, [2, 0]])


def saved_photo(name):
    Image.fromarray(np.moveaxis(scenes.bands(40, 40), 0, -1).astype("u1")).save(name)


def saved_fbin(name):
    Path(name).write_bytes(np.uint32(POINTS.shape).tobytes() + POINTS.astype("f4").tobytes())


SAVERS = {
    "a.tif": lambda name: scenes.geotiff(scenes.bands(40, 40), name),
    "a.nc": lambda name: netcdf(scenes.cube(VALUES).isel(time=0), name),
    "a.cdf": lambda name: netcdf(scenes.cube(scenes.bands(40, 40)).isel(time=0), name, "scipy"),
    "a.png": saved_photo,
    "a.jpg": saved_photo,
    "a.fbin": saved_fbin,
}


@pytest.mark.parametrize("share", [0, 0.01, 0.7])
@pytest.mark.parametrize("name", SAVERS)
def test_a_file_that_is_cut_short_is_named(name, share):
    SAVERS[name](name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(ValueError, match=f"^{name} .*truncated"):
        rows_of(name)


@pytest.mark.parametrize(("name", "module"), [("a.tif", "rasterio"), ("a.nc", "h5netcdf")])
def test_a_missing_extra_is_named(name, module, monkeypatch):
    SAVERS[name](name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"needs {module}.*pip install .*\[geo\]"):
        read(name)
