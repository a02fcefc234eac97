import json
import pickle
import subprocess
import sys
from dataclasses import asdict

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from kmeans.reading import Schema, read, read_as, read_weighted
from tests.reading.common import POINTS, no_computing, rows_of, table_for


def test_an_array_is_not_copied(small_chunks):
    points = read(POINTS)
    assert points.values is points.data is POINTS
    assert points.columns is None
    assert points.array.numblocks == (4, 1)
    assert all(np.shares_memory(block, POINTS) for block in points.array.dask.values())
    assert_array_equal(points.array, POINTS)
    assert points.locate(3, 1) == "row 3, column 1"
    assert read(points) is points


def test_a_list_of_rows_is_an_array():
    assert_array_equal(read([[1, 2], [3, 4]]).values, [[1, 2], [3, 4]])


def test_arrays_load_no_table_library():
    script = """
import sys, numpy, dask.array
by_dask = set(sys.modules)  # some releases load xarray and pandas themselves
from kmeans.reading import read
read(numpy.ones((2, 2))).array
assert not {"pandas", "pyarrow", "xarray", "zarr", "h5py"} & (set(sys.modules) - by_dask)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_dask_array_stays_lazy_in_whole_rows():
    with no_computing():
        points = read(da.from_array(POINTS, (7, 2)))
        table = table_for(points)
    assert points.values is None
    assert points.array.chunks[1] == (3,)
    assert list(table.columns) == ["row", "cluster", "distance"]
    assert_array_equal(table.compute()[["row", "distance"]], np.c_[range(40), POINTS[:, 1]])


@pytest.mark.parametrize("form", ["array", "raster", "frame"])
def test_naming_a_place_carries_no_rows(form):
    lazy = da.from_array(np.random.default_rng(0).random((10_000, 3)))
    given, place = {
        "array": (lazy, "row 3, column 1"),
        "raster": (xr.DataArray(lazy, dims=("x", "band")), "pixel (x=3) of the DataArray, band 1"),
        "frame": (dd.from_dask_array(lazy, ["a", "b", "c"]), "row 3, column 'b'"),
    }[form]
    carried = pickle.dumps(read(given).locate)
    assert len(carried) < 1000
    assert pickle.loads(carried)(3, 1) == place


def test_rows_are_numbered_across_unknown_chunks():
    lazy = da.from_array(POINTS, (7, 3))
    points = read(lazy[lazy[:, 0] > 0])
    kept = POINTS[POINTS[:, 0] > 0]
    table = table_for(points).compute()
    assert_array_equal(table[["row", "distance"]], np.c_[range(len(kept)), kept[:, 1]])


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_only_a_row_that_is_all_nodata_is_missing(dtype, wrap):
    given = np.array([[0, 0], [0, 1], [2, 3]], dtype)
    rows = rows_of(wrap(given), nodata=0)
    assert rows.dtype == dtype
    assert np.ma.masked_invalid(rows).tolist() == [[None, None], [0, 1], [2, 3]]
    assert given[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "schema", [Schema(2, ("a", "b"), feature_dim="band", nodata=-1), Schema(9, list_column="e")]
)
def test_a_schema_survives_json(schema):
    assert Schema.from_dict(json.loads(json.dumps(asdict(schema)))) == schema


def test_an_array_is_matched_by_position():
    assert read_as(POINTS, Schema(3, ("a", "b", "c"))).values is POINTS
    with pytest.raises(ValueError, match="3 columns, but the model was fitted on 2"):
        read_as(POINTS, Schema(2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": "id"}, ValueError, "keep does not apply to an array"),
        ({"delimiter": ";"}, ValueError, "delimiter does not apply"),
        ({"delimiter": "::"}, ValueError, "one ASCII character"),
        ({"decimal": "x"}, ValueError, "decimal must be"),
        ({"header": 0}, TypeError, "header must be True or False"),
        ({"skip_rows": -1}, ValueError, "at least 0"),
        ({"nodata": "none"}, TypeError, "nodata must be a number"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        read(POINTS, **options)


def test_an_array_has_no_weight_column():
    with pytest.raises(ValueError, match="not a table"):
        read_weighted(POINTS, "w")
