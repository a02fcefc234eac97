import logging
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal

from kmeans.reading import read, read_as, read_weighted
from tests.reading.common import POINTS, Echo, no_computing, rows_of


@pytest.fixture
def frame():
    columns = {
        "code": [f"{i:03}" for i in range(40)],
        **dict(zip("xyz", POINTS.T, strict=True)),
        "day": pd.date_range("2024-01-01", periods=40),
        "group": pd.Categorical([1, 2] * 20),
    }
    return pd.DataFrame(columns, pd.Index(range(100, 180, 2), name="key"))


@pytest.fixture(params=["pandas", "dask"])
def form(request):
    return (lambda frame: dd.from_pandas(frame, 3)) if request.param == "dask" else lambda f: f


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


def test_it_says_which_columns_it_used(frame, form, caplog):
    with caplog.at_level(logging.INFO, "kmeans"):
        points = read(form(frame))
    assert_array_equal(points.array.compute(), POINTS)
    assert points.columns == ("x", "y", "z")
    assert points.summary.startswith("Using columns 'x', 'y', 'z' of the ")
    assert "'code' (ids or codes, kept); 'day' (dates); 'group' (categories)" in points.summary
    assert caplog.messages == [points.summary]
    assert points.summary in repr(points)


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({"columns": ["z", "x"]}, ("z", "x")),
        ({"columns": "y"}, ("y",)),
        ({"exclude": "y"}, ("x", "z")),
        ({"keep": ["x"]}, ("y", "z")),
        ({"keep": "all"}, ("x", "y", "z")),
    ],
)
def test_choosing_columns(frame, form, options, columns):
    points = read(form(frame), **options)
    assert points.columns == columns
    assert_array_equal(points.array.compute(), frame[list(columns)].to_numpy(float))


def test_bad_choices(frame):
    with pytest.raises(ValueError, match=r"no column 'days', which keep asks for\. Is it 'day'"):
        read(frame, keep="days")
    with pytest.raises(TypeError, match=r"'wave' .* does not hold a number"):
        read(frame.assign(wave=1j), columns=["x", "wave"])
    with pytest.raises(ValueError, match="no numeric column"):
        read(frame[["code", "day"]])
    with pytest.raises(ValueError, match="more than one column named 'x'"):
        read(frame[["x", "x"]])


def test_weights_are_not_a_feature(frame, form):
    for source in form(frame), read(form(frame), keep="code"):
        points = read_weighted(source, "y")
        assert points.columns == ("x", "z")
        assert_array_equal(computed(points.weights), POINTS[:, 1])


def test_a_schema_matches_by_name(frame, form):
    schema = read(frame).schema
    other = frame[["z", "y", "x"]].assign(extra=1.5)
    for source in form(other), read(form(other)):
        assert_array_equal(read_as(source, schema).array.compute(), POINTS)
    with pytest.raises(ValueError, match="no column 'x', 'z', which the model asks for"):
        read_as(form(frame[["y"]]), schema)


def test_results_keep_the_index_and_the_kept_columns(frame, form):
    frame = frame.assign(big=2**60 + np.arange(40), cluster="old")
    points = read(form(frame), keep=["code", "big", "cluster"])
    with no_computing():
        series, wide = points.labels(Echo()), points.distances(Echo())
    assert isinstance(series, pd.Series if points.values is not None else dd.Series)
    assert_index_equal(computed(series).index, frame.index)
    assert_array_equal(computed(series), POINTS[:, 0].astype(int))
    assert_frame_equal(computed(wide), pd.DataFrame(POINTS, frame.index))
    table = computed(points.assignments(Echo()))
    assert list(table) == ["row", "code", "big", "cluster_input", "cluster", "distance"]
    assert_array_equal(table["row"], range(40))
    assert_array_equal(table["distance"], POINTS[:, 1])
    assert_frame_equal(table[["code", "big"]], frame[["code", "big"]], check_dtype=False)
    assert table["big"].tolist() == frame["big"].tolist()
    assert "row" not in frame


@pytest.mark.parametrize("converts", [True, False])
def test_lazy_results_keep_objects_and_leave_dasks_settings_alone(frame, monkeypatch, converts):
    frame = frame.assign(tags=[["a", i] for i in range(40)], blob=b"\xff")
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, 3)
    points = read(lazy, columns=["x", "y"], keep=["tags", "blob"])
    with dask.config.set({"dataframe.convert-string": converts}), monkeypatch.context() as patch:
        patch.setattr(dask.config, "set", lambda *_, **__: pytest.fail("a setting was changed"))
        table = points.assignments(Echo())
        series = points.labels(Echo())
    assert table.divisions == series.divisions == lazy.divisions
    assert (series.name, series.dtype, series.index.name) == ("cluster", np.int32, "key")
    assert_frame_equal(table._meta, table.compute()[:0])
    assert_frame_equal(table[["tags", "blob"]].compute(), frame[["tags", "blob"]])


def test_a_partition_of_lists_without_a_number_is_missing():
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(pd.DataFrame({"e": [[1, 2], [3, 4], None, [None, None]]}), 2)
    assert_array_equal(rows_of(lazy), [[1, 2], [3, 4], [np.nan] * 2, [np.nan] * 2])


def test_a_dask_frame_under_a_schema_computes_nothing(frame):
    schema = read(frame).schema
    with no_computing():
        points = read_as(dd.from_pandas(frame, 3), schema)
        points.labels(Echo())


def test_partitions_stay_aligned_when_dask_merges_them(frame):
    dd.from_pandas(frame, 8).to_parquet("shards")
    lazy = dd.read_parquet("shards")
    points = read(lazy[lazy.x > 0], columns=["x", "y"], keep="code")
    table, expected = points.assignments(Echo()).compute(), frame[frame.x > 0]
    assert table["code"].tolist() == expected["code"].tolist()
    assert_array_equal(table["distance"], expected["y"])
    assert_array_equal(table["row"], range(len(expected)))


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [("uint8", "UInt8", "u1"), ("int8", "Float32", "f4"), ("float32", "int16[pyarrow]", "f4")],
)
def test_narrow_types_stay_narrow_and_nulls_stay_missing(form, first, second, dtype):
    frame = pd.DataFrame({"a": pd.array([5, 2, 3], first), "b": pd.array([4, None, 6], second)})
    rows = rows_of(form(frame))
    assert rows.dtype == dtype
    assert np.ma.masked_invalid(rows).tolist() == [[5, 4], [2, None], [3, 6]]


def test_numbers_held_as_objects():
    columns = {"a": [1, 2.5], "b": [Decimal("0.1"), None], 7: [3, 4]}
    points = read(pd.DataFrame(columns, dtype=object))
    assert points.columns == ("a", "b", "7")
    assert_array_equal(points.values, [[1, 0.1, 3], [2.5, np.nan, 4]])


def test_a_fraction_far_down_lists_of_integers():
    assert read(pd.DataFrame({"e": [[1, 2]] * 1200 + [[0.5, 1]]})).values[-1].tolist() == [0.5, 1]


def test_lists_in_a_dask_frame():
    frame = pd.DataFrame({"e": list(POINTS)})
    frame.to_parquet("lists.parquet")
    assert_array_equal(rows_of(dd.read_parquet("lists.parquet")), POINTS)
    printed = read(dd.from_pandas(frame, 2))  # Dask makes text of them
    assert "printed arrays" in printed.summary
    assert np.allclose(printed.array.compute(), POINTS)


@pytest.mark.parametrize("dtype", [object, "string"])
def test_a_stray_cell_far_down_is_named(form, dtype):
    cells = [0.5] * 1500
    cells[1400] = "12x"
    frame = pd.DataFrame({"a": 1.5, "b": pd.Series(cells, dtype=dtype)})
    with pytest.raises(ValueError, match=r"'12x' at row 1400, column 'b'"):
        read(form(frame))
    assert read(form(frame), exclude="b").columns == ("a",)


def test_a_column_of_lists_is_the_features():
    frame = pd.DataFrame(
        {"n": range(40), "e": list(POINTS.astype("f4"))}, [f"r{i}" for i in range(40)]
    )
    points = read(frame)
    assert (points.columns, points.schema.list_column, points.values.dtype) == (None, "e", "f4")
    assert_array_equal(points.values, POINTS.astype("f4"))
    assert points.locate(2, 1) == "row 2 (index 'r2'), item 1 of column 'e'"
    assert_array_equal(read(frame["e"]).values, points.values)
    with pytest.raises(ValueError, match="several columns of lists"):
        read(frame.assign(other=frame["e"]))


@pytest.mark.parametrize(
    "other",
    [
        pa.array([(1, 2, 3)] * 40, pa.month_day_nano_interval()),
        pa.array([b"a"] * 40, pa.binary_view()),
        pa.array(["a"] * 40, pa.string_view()),
    ],
    ids=lambda cells: str(cells.type),
)
def test_a_column_of_an_arrow_type_that_pandas_hardly_knows_is_left_out(other):
    table = pa.table({**dict(zip("xyz", POINTS.T, strict=True)), "other": other})
    assert_array_equal(rows_of(table.to_pandas(types_mapper=pd.ArrowDtype)), POINTS)


def test_string_views_are_read_as_strings():
    table = pa.table({"x": pa.array(["1", "2.5"], pa.string_view())})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    assert_array_equal(rows_of(frame, columns="x"), [[1], [2.5]])
