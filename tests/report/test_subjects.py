"""A report begins with what suits its input: a map, a table, texts or words."""

import base64
import io
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import xarray as xr
from affine import Affine
from numpy.testing import assert_array_equal
from PIL import Image

import kmeans
from kmeans.charts.axes import colour, percent
from kmeans.command import main
from kmeans.reading import chunks
from kmeans.report import kept_tally, label_map
from kmeans.report.cells import cell_texts
from tests import scenes
from tests.report import common
from tests.report.common import headings, lines, page_of, summary_of, text_of


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def map_of(page):
    (content,) = re.findall('<img src="data:image/png;base64,([^"]*)', page)
    return Image.open(io.BytesIO(base64.b64decode(content)))


def cells(page, name):
    return re.findall(f'<td data-name="{name}"[^>]*>([^<]*)', page)


def test_a_photo_is_shown_in_its_own_colours(tmp_path):
    path = common.photo(tmp_path)
    page = page_of(path, 3, init="k-means++")
    assert headings(page)[0] == "Map"
    assert_array_equal(map_of(page).convert("RGB"), Image.open(path))
    swatches = set(re.findall('<i style="background:#(.{6})', page))
    assert swatches == {each.tobytes().hex() for each in common.COLOURS}
    assert not any(colour(cluster) in page for cluster in range(3))
    assert (len(cells(page, "x")), len(cells(page, "y")), cells(page, "Row")) == (15, 15, [])


@pytest.mark.parametrize(
    ("name", "labels"), [("photo.png", "png"), ("photo.png", "geotiff"), ("scene.tif", "geotiff")]
)
def test_the_commands_map_is_its_labels_file(client, tmp_path, monkeypatch, name, labels):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 600)
    common.photo(tmp_path)
    scenes.geotiff(scenes.bands(20, 30))
    flags = "-k", "3", "--missing", "skip", "--labels", labels, "--init", "k-means++"
    assert main(["fit", name, *flags, "--scheduler", client.scheduler.address]) == 0
    shown = np.asarray(map_of(Path("kmeans-out/report.html").read_text()).convert("RGBA"))
    with rasterio.open(next(Path("kmeans-out").glob("labels.*"))) as file:
        written = np.array(list(file.colormap(1).values()))[file.read(1)]
    assert_array_equal(shown, written)


@pytest.mark.parametrize(
    "transform", [scenes.TRANSFORM, Affine(26, 15, 440_000, 15, -26, 4_420_000)]
)
def test_a_scenes_pixels_are_placed_by_their_coordinates(transform):
    values = scenes.bands()
    page = page_of(scenes.geotiff(values, transform=transform), 2, missing="skip")
    assert "EPSG:32633" in page
    shown = zip(map(float, cells(page, "x")), map(float, cells(page, "y")), strict=True)
    assert len(cells(page, "band 1")) == 10
    with rasterio.open("scene.tif") as scene:
        assert [str(values[0][scene.index(x, y)]) for x, y in shown] == cells(page, "band 1")


@pytest.mark.parametrize("dims", [("depth", "lat", "lon"), ("lon", "depth", "lat")])
@pytest.mark.parametrize("n_blocks", [1, 17])
def test_a_large_map_is_thinned_with_north_up(monkeypatch, dims, n_blocks):
    monkeypatch.setattr(label_map, "MAP_SIDE", 8)
    values = np.random.default_rng(0).normal(size=(2, 2, 13, 22))
    coords = {"depth": [5.0, 10], "lat": np.arange(13) / 4, "lon": np.arange(22) + 100}
    cube = xr.DataArray(values, coords, ("time", "depth", "lat", "lon")).transpose("time", *dims)
    points = kmeans.read(cube, feature_dim="time")
    model = kmeans.fit(points, 4, init="random")
    page = page_of(points, model, n_blocks=n_blocks)
    labels = model.predict(points).isel(depth=0).transpose("lat", "lon")
    assert_array_equal(map_of(page), labels[::3, ::3][::-1])
    assert "22 × 13 pixels, of which one in 3 is shown each way, at depth 5; lon from 100" in page


def test_a_curvilinear_grid_is_placed_by_its_latitudes_and_longitudes():
    values, (j, i) = np.random.default_rng(0).normal(size=(2, 5, 6)), np.indices((5, 6))
    coords = {"lat": (("j", "i"), 40 + j + i / 10), "lon": (("j", "i"), 10.0 + i)}
    xr.Dataset({"sst": (("time", "j", "i"), values)}, coords).to_netcdf("sea.nc")
    summary = summary_of(points := kmeans.read("sea.nc", feature_dim="time"), 1)
    rows = [neighbour.row for neighbour in summary.sample.nearest[0]]
    shown = cells(page_of(points, summary.model), "lat")
    assert shown == [f"{value:g}" for value in coords["lat"][1].ravel()[rows]]


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_a_table_has_each_clusters_levels_and_dates(form):
    source = table = common.customers()
    table.loc[::7, "spend"] = np.nan
    if form != "frame":
        written = {"date_format": "%d.%m.%Y"} if form == "csv" else {}
        getattr(table, f"to_{form}")(source := f"table.{form}", index=False, **written)
    points = kmeans.read(source, keep="all")
    model = kmeans.fit(points, 2, missing="skip")
    page = page_of(points, model)

    assert headings(page)[0] == "What sets each cluster apart"
    for cluster, line in lines(page).items():
        members = table[np.asarray(model.predict(points)) == cluster]
        shares, joined = members["segment"].value_counts(normalize=True), members["joined"].dt.date
        assert line.startswith(f"segment {shares.index[0]} {percent(shares.iloc[0])}")
        assert f"joined {joined.min()} to {joined.max()}" in line
    assert {"segment=student", "joined,"} <= set(text_of(page).split())
    assert len(cells(page, "note")) == len(cells(page, "customer_id")) == 10
    assert "leave out the kept column country." in page
    assert all(re.fullmatch(r"20\d\d", year) for year in cells(page, "year"))
    assert "00:00" not in page


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, 2, None], pa.date32()),
        pa.array([1, 2, None], pa.time32("ms")),
        pa.array([1, 2, None], pa.timestamp("ns", "Europe/Berlin")),
        pa.array([Decimal("1.50"), Decimal(2), None]),
        pa.array([True, False, None]),
        pa.array([b"\xff", b"", None]),
        pa.array(["a", "b", None]).dictionary_encode(),
        pa.array([["a"], [], None]),
        pa.array([{"a": 1}, {"a": 2}, None]),
        pa.array(np.array([0.5, np.inf, np.nan], "f2")),
        pa.nulls(3),
    ],
    ids=lambda column: str(column.type),
)
def test_a_column_of_any_type_may_be_kept(column):
    pq.write_table(pa.table({"x": np.arange(12.0), "it": column.take([0, 1, 2] * 4)}), "t.parquet")
    page = page_of(kmeans.read("t.parquet", columns="x", keep="it"), 1)
    shown = dict(zip(cells(page, "x"), cells(page, "it"), strict=True))
    assert (bool(shown["3"]), shown["5"]) == (column[0].is_valid, "")


def test_the_blocks_change_nothing_in_a_report():
    points = kmeans.read(common.customers().sort_values("segment"), keep="all")
    model = kmeans.fit(points, 5, init="random")
    assert page_of(points, model, n_blocks=1) == page_of(points, model, n_blocks=40)


def test_nor_do_the_workers(client, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2400)
    common.customers().to_parquet("table.parquet", row_group_size=100)
    line = ["fit", "table.parquet", "-k", "9", "--standardize", "--keep", "all", "--out"]
    assert main([*line, "there", "--scheduler", client.scheduler.address]) == 0
    points = kmeans.read("table.parquet", keep="all")
    here = page_of(points, kmeans.fit(points, 9, standardize=True))
    assert "the start" in here
    assert Path("there/report.html").read_text("utf-8") == here


def test_levels_and_columns_are_counted_only_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(kept_tally, "MOST_LEVELS", 10)
    monkeypatch.setattr(kept_tally, "MOST_TALLIED", 3)
    rows = np.arange(220)
    table = pd.DataFrame({"x": rows / 7, "n": rows, "ten": rows // 22, "eleven": rows // 20})
    table = table.astype({"ten": "category", "eleven": "category"}).assign(last="text")
    points = kmeans.read(table, columns="x", keep="all")
    for n_blocks in 1, 5:
        summary = summary_of(points, 2, n_blocks)
        assert [it.levels is not None for it in summary.sample.kept] == [True, False, True]
        assert summary.kept.omitted == ["n"]


@pytest.mark.parametrize(
    ("cells", "span"),
    [
        (["2021-03-04"] * 1200 + ["unknown"], None),
        (["03/04/2021", "05/06/2021"], None),  # the day may be either
        (["03/04/2021", "", "25/06/2021"], "2021-04-03 to 2021-06-25"),
        ([20210304, 20210102], "2021-01-02 to 2021-03-04"),
        (pd.to_datetime(["2021-03-04 00:30", None]).tz_localize("Asia/Tokyo"), "2021-03-04"),
        (pd.to_timedelta([1, 2], "D"), None),
    ],
    ids=["stray", "ambiguous", "day first", "numbers", "zoned", "durations"],
)
def test_a_range_of_dates_is_right_or_absent(cells, span):
    table = pd.DataFrame({"date": cells}).assign(x=lambda table: table.index / 3)
    periods = summary_of(kmeans.read(table, keep="date"), 1, 2).kept.periods
    assert [period.span(0) for period in periods] == [span] * bool(span)


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        (pd.Series([2018.0, 0.1, None], dtype="f4"), ["2018", "0.1", ""]),
        (pd.Series([2018.0, 0.1 + 0.2]), ["2018", "0.3"]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), [str(2**62 + 1), ""]),
        (pd.to_datetime(["2021-03-04 00:00", "2021-03-04 12:30", None]), None),
        (pd.Series(["2021-03-04T00:00:00Z", "2021-03-04 12:30:00", None]), None),
    ],
)
def test_cells_are_as_people_write_them(column, texts):
    assert cell_texts(column) == (texts or ["2021-03-04", "2021-03-04 12:30:00", ""])


@pytest.mark.parametrize("are_columns", [False, True])
def test_embeddings_are_described_by_their_texts(are_columns):
    table = common.embeddings(d=64)
    if are_columns:
        table = table.join(pd.DataFrame(table.pop("embedding").tolist()).add_prefix("e"))
    points = kmeans.read(table, keep="all")
    model = kmeans.fit(points, 30, init="k-means++")
    page = page_of(points, model)
    assert headings(page) == ["Clusters", "Projection", "Cluster sizes", "Convergence"]
    nearest = model.assign(points).sort_values("distance").groupby("cluster")["text"].first()
    assert lines(page) == nearest.to_dict()


def test_embeddings_with_a_category_are_described_by_that():
    table = common.embeddings(3).assign(text=["cat", "dog", "eel"] * 20)
    page = page_of(kmeans.read(table, keep="all"), 3, init="k-means++")
    assert sorted(lines(page).values()) == ["text cat 100%", "text dog 100%", "text eel 100%"]
    assert "[0]" not in page


def test_word_vectors_are_described_by_their_words_but_years_are_no_dimensions():
    rows = np.random.default_rng(0).normal(np.arange(24)[:, None] // 12 * 9, size=(24, 70))
    table = pd.DataFrame(rows, [*common.TOPICS[0], *common.TOPICS[1]], range(1950, 2020))
    Path("w.vec").write_text("24 20\n" + table.iloc[:, :20].to_csv(sep=" ", header=False))
    shown = lines(page_of("w.vec", 2)).values()
    assert sorted("".join(word[0] for word in it.split(" · ")) for it in shown) == [
        "sssss",
        "ttttt",
    ]
    page = page_of(kmeans.read(table.reset_index(names="country"), keep="country"), 2)
    assert headings(page)[0] == "What sets each cluster apart"


@pytest.mark.parametrize("is_dense", [False, True])
def test_every_cluster_of_documents_has_its_words(is_dense):
    points = common.documents(is_dense)
    model = common.model_of_topics(points)
    assert {points.columns[word] for word in model.centroids.argmax(axis=1)} == {"the"}
    page = page_of(points, model)
    assert headings(page)[0] == "Clusters"
    in_grid = set(re.findall('<th title="([^"]*)', page))
    in_view = dict(re.findall(r'">(\d) <span.*left">([^<]*)', model._repr_html_()))
    for cluster, topic in enumerate(map(set, common.TOPICS)):
        words = lines(page)[cluster].split()[::2]
        assert len(topic.intersection(words)) == 8
        assert in_view[str(cluster)].split(", ") == words
        assert words[0] in in_grid
