"""Arrow IPC, JSON Lines, workbooks, word vectors, libsvm and .npz."""

import datetime
import gzip
import json
import sys
from pathlib import Path

import dask
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from kmeans import Model
from kmeans.reading import read, read_as
from tests import FIXTURES
from tests.reading.common import POINTS, rows_of, table_for, values_of, write

IDS = [f"doc-{row}" for row in range(40)]
TABLE = pa.table({"id": IDS, "e": POINTS.tolist()})
SPARSE = np.where(POINTS > 0, POINTS, 0)
WORDS = ["#", '"', '12"', "NA", ",", "'s", "007", "é\u00a0x", *IDS[8:]]


def labelled(source, **options):
    points = read(source, **options)
    return table_for(points).compute()


def save_arrow(name, table=TABLE, compression=None):
    new = pa.ipc.new_stream if name.endswith(".arrow") else pa.ipc.new_file
    with new(name, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=13)
    return name


def save_json(name, records=None):
    return write("".join(json.dumps(it) + "\n" for it in records or TABLE.to_pylist()), name)


def save_words(name, words=WORDS, top="", end="\n"):
    lines = (" ".join([word, *map(str, row)]) for word, row in zip(words, POINTS, strict=True))
    return write(top + end.join(lines) + end, name)


def save_libsvm(name, rows=SPARSE, **options):
    dump_svmlight_file(rows, np.arange(len(rows)) % 3 - 1, name, **options)
    return name


def save_workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


@pytest.mark.parametrize("name", ["a.feather", "a.arrow"])
@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("ids", [pa.array(IDS), pa.array(IDS).dictionary_encode()])
def test_arrow_files_and_streams(name, compression, ids, small_chunks):
    save_arrow(name, TABLE.set_column(0, "id", ids), compression)
    assert read(name).array.numblocks[0] > 3
    assert_array_equal(rows_of(name), POINTS)
    assert labelled(name, keep="id")["id"].tolist() == IDS


def test_arrow_from_polars_and_pandas():
    import polars as pl

    frame = pl.from_arrow(TABLE).with_columns(kind=pl.lit("a").cast(pl.Categorical))
    frame.write_ipc("a.ipc")
    assert_array_equal(rows_of("a.ipc"), POINTS)
    assert labelled("a.ipc", keep="all")["kind"].tolist() == ["a"] * 40
    pd.DataFrame(POINTS, np.arange(40) ** 2, list("xyz")).to_feather("a.feather")
    assert_array_equal(rows_of("a.feather"), POINTS)


def test_json_lines_are_typed_by_all_their_rows(small_chunks):
    records = TABLE.to_pylist()
    for row, record in enumerate(records):
        record |= {"day": "2024-01-01" if row < 20 else "never", "hash": 2**64 - 1 - row}
    records[0]["e"], records[-1]["note"] = [1, 2, 3], "last"
    text = Path(save_json("a.jsonl", records)).read_bytes()
    write(gzip.compress(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")), "a.json.gz")
    for name in "a.jsonl", "a.json.gz":
        assert_array_equal(rows_of(name, columns="e"), [record["e"] for record in records])
        table = labelled(name, columns="e", keep="all")
        for key in "id", "day", "hash":
            assert table[key].tolist() == [record[key] for record in records]
        assert table["note"].dropna().to_dict() == {39: "last"}


def test_nan_as_python_writes_it_in_json():
    records = [{"note": 'a "NaN\\', "e": [np.nan, 1.5]}, {"note": "NaN", "e": [0.5, 2.5]}]
    assert_array_equal(rows_of(save_json("a.jsonl", records)), [[np.nan, 1.5], [0.5, 2.5]])
    assert read("a.jsonl").source.sample("note").to_pylist() == ['a "NaN\\', "NaN"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x": NaN}\n{"x": -Infinity}', r"Line 2 of a.json, .* with finite numbers"),
        ('{"x": 1.5}\n' * 30 + '{"x": 2', r"Line 31 of a.json, .* not a whole JSON object"),
        ('[{"x": 1.5}, {"x": 2}]', r"Line 1 of a.json.*lines=True"),
        ('{"x": 1.5}\n{"x": "a"}\n', r"a.json cannot be a table.*x"),
        ('{"x": 1.5}\n' * 12 + '{"x": "a"}\n', r"a.json cannot be a table.*x"),
        ("", "a.json has no rows"),
    ],
)
def test_json_that_is_no_table(text, message, small_chunks):
    with pytest.raises(ValueError, match=message):
        read(write(text, "a.json"))


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values", "records"])
def test_the_other_forms_of_to_json(orient, small_chunks):
    frame = pd.DataFrame(POINTS, columns=list("xyz"))
    for form in frame, frame.assign(note="a"), frame[["x"]]:
        with pytest.raises(ValueError, match=r"a.json.*orient='records', lines=True"):
            read(write(form.to_json(orient=orient), "a.json"))


@pytest.mark.parametrize("others", [{}, {"id": "a"}, {"tags": ["a"]}])
def test_one_json_record(others):
    assert rows_of(save_json("a.json", [{"e": [0.5, 1.5], **others}])).tolist() == [[0.5, 1.5]]


def test_a_sheet_with_a_title():
    day = datetime.date(2024, 1, 2)
    rows = [[None, 1000 + i, 'a, "b"\nc', day, *row] for i, row in enumerate(POINTS.tolist())]
    top = [[], [None, "Sales, 2024"], [], [None, "id", "note", "day", "x", "y", "z"]]
    name = save_workbook("a.xlsx", Notes=[["Read me"]], Data=top + rows)
    assert_array_equal(rows_of(name, keep="id"), POINTS)
    table = labelled(name, keep=["id", "note", "day"])
    assert table.iloc[1, 1:4].tolist() == [1001, 'a, "b"\nc', "2024-01-02"]
    assert read(name, keep="id").locate(0) == "row 0 (line 5) of a.xlsx"


def test_a_sheet_with_gaps_and_numbers_typed_as_text():
    name = save_workbook(
        "a.xlsx", Data=[["x", None, "y"], [1.234, None, "2,5"], [], [3, None, 0.5]]
    )
    with pytest.raises(ValueError, match=r"'2,5' at row 0 \(line 2\).*decimal="):
        read(name)
    assert rows_of(name, decimal=",").tolist() == [[1.234, 2.5], [3, 0.5]]
    assert read(name, decimal=",").locate(1) == "row 1 (line 4) of a.xlsx"


def test_one_of_several_sheets(monkeypatch):
    name = save_workbook("a.xlsx", Old=[["x"], [1.234], [987]], New=[["x"], [0.5]])
    with pytest.raises(ValueError, match=r"several sheets: 'Old', 'New'.*variable=.Old"):
        read(name)
    with pytest.raises(ValueError, match="Is it 'New'"):
        read(name, variable="new")
    assert rows_of(name, variable="Old").tolist() == [[1.234], [987]]
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match=r"pip install .*\[excel\]"):
        read(name)


@pytest.mark.parametrize("name", ["a.txt", "a.vec"])
@pytest.mark.parametrize("top", ["", "40 3\n"])
@pytest.mark.parametrize("end", ["\n", " \r\n"])
def test_each_word_comes_with_its_vector(name, top, end, small_chunks):
    save_words(name, top=top, end=end)
    assert_array_equal(rows_of(name), POINTS)
    assert read(name).columns == ("1", "2", "3")
    assert labelled(name)["word"].tolist() == labelled(name, keep="0")["0"].tolist() == WORDS
    assert list(labelled(name, exclude="word")) == ["row", "cluster", "distance"]


def test_words_that_are_numbers_or_have_spaces():
    nodes = [str(7 * row) for row in range(40)]
    assert labelled(save_words("a.txt", nodes, "40 3\n"))["word"].tolist() == nodes
    phrases = [*WORDS[:-2], ". . .", "New York"]
    assert labelled(save_words("a.txt", phrases))["word"].tolist() == phrases
    assert_array_equal(read_as("a.txt", read(POINTS).schema).array.compute(), POINTS)


@pytest.mark.parametrize("line", ["short 1.5 2.5", "long 1.5 2.5 3.5 4.5"])
def test_a_ragged_word_vector(line, small_chunks):
    name = write(Path(save_words("a.vec", top="41 3\n")).read_text() + line, "a.vec")
    with pytest.raises(ValueError, match=r"Line 42 of a.vec, .* is not a word and 3 numbers"):
        read(name)


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("600 3\n", "has 40 words, but its first line says 600"),
        ("39 3\n", "has 40 words, but its first line says 39"),
        ("40 2000000000\n", "says 2,000,000,000 numbers for each word"),
    ],
)
def test_sizes_that_the_words_do_not_have(top, message, small_chunks):
    with pytest.raises(ValueError, match=message):
        read(save_words("a.vec", top=top))


def test_word_vectors_that_were_cut_off_below_their_sizes():
    with pytest.raises(ValueError, match=r"a\.vec says 300 numbers.*truncated"):
        read(write("40 300\n", "a.vec"))


@pytest.mark.parametrize("name", ["a.libsvm", "a.txt"])
@pytest.mark.parametrize(
    "options", [{}, {"zero_based": False}, {"comment": "Made up", "query_id": np.arange(40)}]
)
def test_libsvm(name, options, small_chunks):
    save_libsvm(name, **options)
    assert_array_equal(rows_of(name), SPARSE)
    assert "'label' (the label)" in read(name).summary
    table = Model.from_centroids(SPARSE[:2]).assign(read(name, keep="label"))
    assert table["label"].compute().tolist() == [row % 3 - 1 for row in range(40)]


@pytest.mark.parametrize("zero_based", [True, False])
def test_new_libsvm_rows_count_as_the_model_did(zero_based):
    schema = read(save_libsvm("a.svm", zero_based=zero_based)).schema
    middle = save_libsvm("b.svm", SPARSE * [0, 1, 0], zero_based=zero_based)
    assert_array_equal(values_of(read_as(middle, schema)), SPARSE * [0, 1, 0])
    with pytest.raises(ValueError, match="count from 0 or from 1"):
        read_as(middle, read(POINTS).schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1:0.5 2:1\n" * 30 + "1 2:0.5 1:1\n", r"Line 31 of a.txt, .* rising order"),
        (f"1 1:0.5 {2**31}:1\n", "Line 1 of a.txt, .* below 2³¹"),
    ],
)
def test_libsvm_that_is_refused(text, message, small_chunks):
    with pytest.raises(ValueError, match=message):
        read(write(text, "a.txt"))


def test_libsvm_features_never_shift():
    schema = read(write("0 1:9\n0 3:9\n", "a.svm")).schema
    with pytest.raises(ValueError, match="has the index 0, but the model's file counted from 1"):
        read_as(write("0 0:1 1:9\n", "b.svm"), schema)
    assert rows_of("b.svm", feature_names=list("abcd")).tolist() == [[1, 9, 0, 0]]
    with pytest.raises(ValueError, match="count from 0 or from 1"):
        read("a.svm", feature_names=list("abcd"))


def test_libsvm_is_never_clustered_by_its_labels(small_chunks):
    expected = rows_of(read(save_libsvm("a.txt")))
    with pytest.raises(ValueError, match="looks like libsvm lines"):
        read("a.txt", delimiter=" ", header=False)
    Path("cr.txt").write_bytes(Path("a.txt").read_bytes().replace(b"\n", b"\r"))
    assert_array_equal(rows_of(read("cr.txt")), expected)


def test_times_of_day_are_not_libsvm():
    assert rows_of(write("1.5 9:30 17:00\n2.5 10:15 18:45\n", "a.txt")).tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
def test_scipy_npz(form, small_chunks):
    scipy.sparse.save_npz("a.npz", scipy.sparse.coo_array(SPARSE.astype("f4")).asformat(form))
    assert_array_equal(rows_of("a.npz"), SPARSE.astype("f4"), strict=True)
    scipy.sparse.save_npz("a.npz", scipy.sparse.coo_array((5, 2**20)).asformat(form))
    rows = read("a.npz").array.compute()
    assert (rows.shape, rows.nnz) == ((5, 2**20), 0)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_npz(save, small_chunks):
    save("a.npz", x=POINTS, y=np.arange(40))
    assert_array_equal(rows_of("a.npz"), POINTS)
    save("a.npz", train=POINTS, test=SPARSE)
    with pytest.raises(ValueError, match="several arrays: 'train', 'test'"):
        read("a.npz")
    assert_array_equal(rows_of("a.npz", variable="test"), SPARSE)


def test_a_damaged_npz():
    np.savez("a.npz", x=POINTS)
    data, value = Path("a.npz").read_bytes(), POINTS[20, 0]
    with pytest.raises(ValueError, match=r"a.npz cannot be read: x.npy has a wrong checksum"):
        read(write(data.replace(value.tobytes(), (value + 1).tobytes()), "a.npz"))


def test_a_model_is_not_taken_for_points():
    model = FIXTURES / "model-v1.npz"
    with pytest.raises(ValueError, match="is a model, not points"):
        read(model)
    assert_array_equal(rows_of(model, variable="centroids"), np.load(model)["centroids"])


def of_each_format():
    np.savez("a.npz", POINTS)
    save_libsvm("a.svm", POINTS), save_workbook("a.xlsx", Data=[list("xyz"), *POINTS.tolist()])
    arrow = save_arrow("a.arrow"), save_arrow("a.feather")
    return *arrow, save_json("a.jsonl"), "a.xlsx", "a.npz", save_words("a.vec"), "a.svm"


def test_truncated_files_are_named():
    for name in of_each_format()[:-1]:  # a libsvm line that is cut is still one
        with pytest.raises(ValueError, match=f"{name}.*truncated"):
            rows_of(write(Path(name).read_bytes()[:-21], name))


def test_workers_read_each_format(client, small_chunks):
    for name in of_each_format():
        with dask.config.set(scheduler=client):
            assert_array_equal(rows_of(name), POINTS, name)
