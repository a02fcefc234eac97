import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from kmeans.reading import read, read_as
from tests.reading.common import Echo, no_computing, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (format 3|V3) specification")


@pytest.fixture
def raster():
    """Two days of three bands, with a no-data border, and one pixel that is 0 in one band."""
    values = np.random.default_rng(0).integers(1, 999, (2, 3, 9, 11), dtype="u2")
    values[..., 0, :] = values[..., -1] = values[0, 0, 4, 4] = 0
    coords = {
        "band": ["red", "green", "blue"],
        "y": np.arange(9) * -30.0,
        "lat": (("y", "x"), np.arange(99.0).reshape(9, 11)),
        "crs": 4326,
    }
    return xr.DataArray(values, coords, ("day", "band", "y", "x"), "image", {"_FillValue": 0})


def pixels(raster):
    rows = raster.transpose(..., "band").to_numpy().reshape(-1, raster.sizes["band"])
    return np.ma.MaskedArray(rows, rows == 0)


def saved(raster, **options):
    encoding = {"image": {"chunks": (1, 1, 2, 4)}}
    raster.to_dataset().to_zarr("scene.zarr", encoding=encoding, **options)
    return "scene.zarr"


FORMS = {
    "memory": lambda raster: raster,
    "dataset": lambda raster: raster.to_dataset(),
    "tiles": lambda raster: raster.chunk(band=1, y=4, x=5),
    "zarr2": lambda raster: saved(raster, zarr_format=2),
    "zarr3": lambda raster: saved(raster, zarr_format=3),
}


@pytest.mark.parametrize("form", FORMS)
def test_pixels_in_and_labels_out(raster, form, small_chunks):
    source = FORMS[form](raster)
    with no_computing():
        points = read(source, feature_dim="band")
        whole = read(source, feature_dim="band", nodata=np.nan)
        table, wide = points.table(*Echo().nearest(whole.data)), points.distances_like(whole.data)
    rows = points.array.compute()
    assert rows.dtype == "u2"
    assert rows.tolist() == pixels(raster).tolist()
    assert max(points.array.chunks[0]) * 6 <= 256
    assert points.columns == ("red", "green", "blue")
    assert points.locate(99 + 13, 2).startswith("pixel (day=1, y=1, x=2) of ")
    assert points.locate(0, 2).endswith("band 'blue'")

    assert isinstance(table.cluster.data, da.Array) == (points.values is None)
    xr.testing.assert_equal(table.cluster, raster.sel(band="red", drop=True))
    xr.testing.assert_equal(table.distance, raster.sel(band="green", drop=True))
    assert (table.cluster.dtype, table.cluster.attrs["_FillValue"]) == ("i4", -1)
    assert wide.dims == ("day", "y", "x", "cluster")
    assert_array_equal(wide, raster.transpose(..., "band"))


def test_labels_in_any_chunks_can_be_written(raster, small_chunks):
    points = read(raster.chunk(y=4), feature_dim="band")
    labels = da.arange(198, dtype="i4", chunks=50)
    points.table(labels[:, None], labels[:, None] / 2).to_zarr("labels.zarr")
    written = xr.open_zarr("labels.zarr", mask_and_scale=False)
    assert_array_equal(written.cluster, np.arange(198).reshape(2, 9, 11))
    assert written.cluster.attrs["_FillValue"] == -1


def test_the_feature_dimension_is_never_guessed(raster):
    with pytest.raises(ValueError, match=r"day: 2, band: 3, y: 9, x: 11.*feature_dim"):
        read(raster)
    with pytest.raises(ValueError, match="none is 'bands'"):
        read(raster, feature_dim="bands")
    assert read(raster, feature_dim=1).schema.feature_dim == "band"
    assert read(raster[0, 0]).array.shape == (99, 1)
    assert read(raster[0, :, 0]).array.shape == (3, 11)


def test_a_schema_reads_another_scene_the_same_way(raster):
    schema = read(raster, feature_dim="band", exclude="green").schema
    other = raster.sel(band=["blue", "green", "red"]).transpose("day", "y", "x", "band")
    expected = pixels(raster.sel(band=["red", "blue"]))
    assert read_as(other.drop_attrs(), schema).values.tolist() == expected.tolist()
    with pytest.raises(ValueError, match="no band 'red', which the model asks for"):
        read_as(raster[:, 1:], schema)


def test_a_scenes_own_fill_value_yields_only_to_the_users(raster):
    other = raster.where(raster > 0, 1000).assign_attrs(_FillValue=1000)
    assert read_as(other, read(raster, feature_dim="band").schema).schema.nodata == 1000
    assert read_as(other, read(raster, feature_dim="band", nodata=7).schema).schema.nodata == 7


def test_packed_values_are_read_in_their_true_units(raster):
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    scene = (raster / 2).where(raster > 0).drop_attrs().to_dataset()
    scene.to_zarr("packed.zarr", encoding={"image": packing})
    expected = scene.image.transpose(..., "band").to_numpy().reshape(-1, 3)
    assert_array_equal(rows_of("packed.zarr", feature_dim="band"), expected)


@pytest.mark.parametrize("order", "CF")
def test_an_array_file_can_be_a_raster(raster, order, small_chunks):
    np.save("cube.npy", np.asarray(raster, order=order))
    with h5py.File("cube.h5", "w") as file:
        file["cube"] = raster.to_numpy()
    expected = pixels(raster)
    expected.mask &= expected.mask.all(axis=1, keepdims=True)
    for name in "cube.npy", "cube.h5":
        assert rows_of(name, feature_dim=1, nodata=0).tolist() == expected.tolist()
        with pytest.raises(ValueError, match="feature_dim"):
            read(name)
