"""The command on rasters: labels on the input's grid, in files that GDAL and xarray read."""

import errno
import io
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.control import GroundControlPoint

import kmeans
from kmeans.command import main
from kmeans.command.writing.rasters import strips
from kmeans.reading import chunks
from tests import scenes

VALUES = scenes.bands(20, 17)
QUICK = "--init random --max-iter 2 --missing skip"


@pytest.fixture
def command(client, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 800)  # several strips, of unequal heights

    def run(line, status=0):
        found = main([*line.split(), "--scheduler", client.scheduler.address, "--out", "out"])
        said = capsys.readouterr().err
        assert found == status, said
        # One that names a worker or the scheduler is about how busy the machine is.
        assert not [each for each in said.splitlines() if "warning" in each and "tcp:" not in each]
        return said

    return run


def saved_model(source, k=3, **options):
    points = kmeans.read(source, **options)
    model = kmeans.fit(points, k, init="random", max_iter=2, missing="skip")
    model.save("model.npz")
    return model


def labels_of(model, values=VALUES):
    """Found from plain rows, so by none of the rasters' code."""
    rows = scenes.true_rows(values)
    nearest = ((rows[:, None] - model.centroids) ** 2).sum(axis=2).argmin(axis=1)
    return np.where(np.isnan(rows).any(axis=1), -1, nearest).reshape(values.shape[1:])


def in_gdal(name):
    with rasterio.open(name) as file:
        return file.read(1, masked=True).astype(int).filled(-1), file.crs, file.transform


def entries():
    return {entry.name for entry in Path("out").iterdir()}


@pytest.mark.parametrize(("k", "nodata"), [(3, 255), (256, 65535)])
def test_a_geotiff_gives_a_geotiff(command, k, nodata):
    rotated = Affine(24, 18, 440_000, 18, -24, 4_420_000)
    command(f"fit {scenes.geotiff(VALUES, transform=rotated)} -k {k} {QUICK}")
    labels, *place = in_gdal("out/labels.tif")
    assert_array_equal(labels, labels_of(kmeans.load("out/model.npz")))
    assert place == [scenes.CRS, rotated]
    with rasterio.open("out/labels.tif") as file:
        assert file.nodata == nodata
        assert len(set(map(file.colormap(1).get, range(k)))) == k


def test_control_points_carry_over(command):
    corners = [GroundControlPoint(y, x, 30 * x, -30 * y) for y in (0, 20) for x in (0, 17)]
    saved_model(scenes.geotiff(VALUES, transform=None, gcps=corners))
    command("predict model.npz scene.tif")
    with rasterio.open("out/labels.tif") as file:
        assert [(p.row, p.x) for p in file.gcps[0]] == [(p.row, p.x) for p in corners]
        assert file.gcps[1] == scenes.CRS


def test_gdal_reads_every_form_and_each_replaces_the_last(command):
    expected = labels_of(saved_model(scenes.geotiff(VALUES)))
    for form, entry, name in [
        ("geotiff", "labels.tif", "{}"),
        ("netcdf", "labels.nc", "NETCDF:{}:cluster"),
        ("zarr", "labels.zarr", "ZARR:{}:/cluster"),
        ("geotiff", "labels.tif", "{}"),
    ]:
        command(f"predict model.npz scene.tif --labels {form} --overwrite")
        assert entries() == {entry}
        labels, *place = in_gdal(name.format(f"out/{entry}"))
        assert_array_equal(labels, expected)
        assert place == [scenes.CRS, scenes.TRANSFORM]
        with rasterio.open(name.format(f"out/{entry}")) as file:
            file.stats()  # as a viewer does, which leaves a side file

    scenes.geotiff(VALUES[:1], "out/labels.tif")  # now it is the user's own
    command("predict model.npz scene.tif --labels png")
    command("predict model.npz scene.tif --labels csv --overwrite")
    assert entries() == {"labels.csv", "labels.tif"}


def test_netcdf_gives_netcdf_with_every_coordinate(command):
    cube = scenes.cube(VALUES).expand_dims(member=["a", "b"])
    cube.coords["area"] = ("lat", "lon"), VALUES[0] / 2
    cube.coords["issued"] = "member", xr.date_range("2019-01-01", periods=2)
    cube.to_netcdf("cube.nc", engine="h5netcdf")
    command(f"fit cube.nc -k 3 --feature-dim time {QUICK}")
    model = kmeans.load("out/model.npz")
    with xr.open_dataset("out/labels.nc", engine="h5netcdf", mask_and_scale=False) as written:
        xr.testing.assert_equal(written, model.assign(cube))
        assert_array_equal(written["cluster"][1], labels_of(model))
        assert written["cluster"].attrs["_FillValue"] == -1
        assert len(set(written["cluster"].attrs["flag_colors"].split())) == 3
    assert "(member: 2, lat: 20, lon: 17)" in command(
        "predict out cube.nc --labels geotiff --overwrite", status=2
    )


def test_a_grid_mapping_that_no_array_names_reaches_gdal(command):
    cube = scenes.cube(VALUES)
    cube.coords["spatial_ref"] = (), 0, {"crs_wkt": rasterio.CRS.from_epsg(4269).to_wkt()}
    cube.to_netcdf("cube.nc", engine="h5netcdf")
    command(f"fit cube.nc -k 3 --feature-dim time {QUICK}")
    assert in_gdal("NETCDF:out/labels.nc:cluster")[1].to_epsg() == 4269


def test_a_zarr_stores_attributes_reach_netcdf(command):
    cube = scenes.cube(VALUES)
    cube["lat"].attrs.update(grid={"is_regular": True}, limits=[40, 45])
    cube.to_zarr("cube.zarr", consolidated=False)
    command(f"fit cube.zarr -k 3 --feature-dim time --labels netcdf {QUICK}")
    attrs = xr.load_dataset("out/labels.nc", engine="h5netcdf")["lat"].attrs
    assert (attrs["grid"], list(attrs["limits"])) == ('{"is_regular": true}', [40, 45])


@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
def test_a_cube_gives_a_map_with_north_up(command, order):
    cube = scenes.cube(VALUES).expand_dims(depth=[5.0]).transpose("depth", "time", *order)
    cube.to_netcdf("cube.nc", engine="h5netcdf")
    expected = labels_of(saved_model("cube.nc", feature_dim="time"))[::-1]
    command("predict model.npz cube.nc --labels geotiff")
    labels, _, transform = in_gdal("out/labels.tif")
    assert_array_equal(labels, expected)
    assert_allclose(transform, Affine(0.5, 0, 9.75, 0, -0.25, 44.875))
    command("predict model.npz cube.nc --labels png --overwrite")
    assert_array_equal(Image.open("out/labels.png"), expected % 4)


def test_an_uneven_grid_is_refused_before_the_fit(command):
    cube = scenes.cube(VALUES).assign_coords(lat=np.geomspace(1, 50, 20))
    cube.to_netcdf("cube.nc", engine="h5netcdf")
    said = command("fit cube.nc -k 3 --feature-dim time --labels geotiff", status=2)
    assert "evenly spaced numbers along 'lat'" in said
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "mode", "k", "flags"),
    [
        ("photo.jpg", "RGB", 4, ""),
        ("photo.png", "L", 4, ""),
        ("photo.png", "RGBA", 4, "--standardize --columns blue,red,green"),
        ("photo.png", "RGBA", 256, ""),
    ],
)
def test_a_photo_is_painted_in_its_centroids_colours(command, name, mode, k, flags):
    alpha = np.where(VALUES[1] == scenes.FILL, 0, 255)
    Image.fromarray(np.dstack([*VALUES, alpha]).astype("u1")).convert(mode).save(name)
    command(f"fit {name} -k {k} {QUICK} {flags}")
    model, painted = (
        kmeans.load("out/model.npz"),
        np.array(Image.open("out/labels.png").convert(mode)),
    )
    labels = model.predict(name).to_numpy()
    colours = np.rint(model.centroids)[:, [1, 2, 0] if flags else slice(None)]
    assert_array_equal(np.atleast_3d(painted)[labels >= 0][:, :3], colours[labels[labels >= 0]])
    if mode == "RGBA":
        assert_array_equal(painted[..., 3], alpha)


@pytest.mark.parametrize("room", [100, 1900])
@pytest.mark.parametrize("form", ["geotiff", "netcdf"])
def test_a_file_that_cannot_grow_is_an_error(command, monkeypatch, form, room):
    class SmallDisk(io.FileIO):
        def write(self, content):
            if self.tell() >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content[: room - self.tell()])

    class OnIt(strips._QuietFile, SmallDisk):
        pass

    saved_model(scenes.geotiff(VALUES))
    monkeypatch.setattr(strips, "_QuietFile", OnIt)
    said = command(f"predict model.npz scene.tif --labels {form}", status=1)
    assert "The outputs in out cannot grow (No space left on device)" in said
    assert not Path("out").exists()


@pytest.mark.parametrize(("form", "module"), [("geotiff", "rasterio"), ("netcdf", "h5netcdf")])
def test_a_missing_extra_is_named_before_the_fit(command, monkeypatch, form, module):
    np.save("cube.npy", VALUES)
    monkeypatch.setitem(sys.modules, module, None)
    said = command(f"fit cube.npy -k 3 --feature-dim 0 --labels {form}", status=1)
    assert "[geo]" in said.splitlines()[-1]
    assert not Path("out").exists()
