"""A column of vectors is the features or is named in an error, however it is spelled."""

import array
import base64
import hashlib
import json
import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from kmeans.reading import read, read_as
from tests.reading.common import POINTS, rows_of, table_for, write

X = np.random.default_rng(0).integers(-400, 400, (24, 20)) / 16
STARS = [3, 1, 5] * 8


def joined(separator, before="", after=""):
    return lambda row: before + separator.join(map(str, row.tolist())) + after


SPELLINGS = {
    "list": lambda row: str(row.tolist()),
    "JSON": lambda row: json.dumps(row.tolist(), separators=",:"),
    "tuple": lambda row: str(tuple(row.tolist())),
    "Postgres": joined(",", "{", "}"),
    "NumPy": str,
    "NumPy, one row": lambda row: str(row[None]),
    "array": lambda row: repr(row.astype("f4")),
    "NumPy scalars": lambda row: str(list(row.astype("f4"))),
    "quoted numbers": lambda row: str(list(map(str, row.tolist()))),
    "tensor": joined(", ", "tensor([", "], device='cuda:0', grad_fn=<SelectBackward0>)"),
    "tensor scalars": joined(", dtype=torch.float64), tensor(", "[tensor(", ", device='cuda:0')]"),
    "decimals": lambda row: str(list(map(Decimal, row))),
    "array.array": lambda row: str(array.array("d", row)),
    "DenseVector": joined(", ", "DenseVector([", "])"),
    "R": joined(", ", "c(", ")"),
    "spaces": joined(" "),
    "commas": joined(","),
    "semicolons": joined(";"),
    "bars": joined("|"),
}


def table(cells):
    return pd.DataFrame({"id": [f"d{i}" for i in range(len(cells))], "e": cells, "stars": STARS})


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_vectors_as_text(spelling):
    frame = table(list(map(SPELLINGS[spelling], X)))
    frame.to_parquet("table.parquet")
    texts = [frame.to_csv(), frame.to_csv(index=False, sep="\t"), frame[["id", "e"]].to_csv()]
    texts += [frame.to_csv(index=False, header=False), frame[["e", "stars"]].to_csv(index=False)]
    files = [write(text, f"{number}.csv") for number, text in enumerate(texts)]
    for source in frame, "table.parquet", *files:
        assert_array_equal(rows_of(source), X, str(source))


@pytest.mark.parametrize("spelling", ["list", "NumPy", "Postgres"])
@pytest.mark.parametrize("header", [True, False])
def test_vectors_alone(spelling, header):
    column = pd.Series(map(SPELLINGS[spelling], X), name="e")
    assert_array_equal(rows_of(write(column.to_csv(index=False, header=header))), X)


def test_long_printed_arrays_in_many_parts(monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 2**16)
    rows = np.tile(X, 48)
    points = read(write(table(list(rows)).to_csv(index=False)))
    assert "printed arrays" in points.summary
    assert points.array.numblocks[0] > 1
    assert_array_equal(points.array.compute(), rows)


def test_integers_and_missing_vectors():
    pixels = np.abs(X * 8).astype(int)
    for separator in " ,;":
        frame = table(list(map(joined(separator), pixels)))
        assert_array_equal(rows_of(write(frame.to_csv(index=False))), pixels)
    name = write("stars,e\n" + "1.5,\n" * 1100 + '2,"[1.5, nan]"\n3,NA\n4,"[null, 2.5]"\n')
    assert_array_equal(rows_of(name)[-3:], [[1.5, np.nan], [np.nan] * 2, [np.nan, 2.5]])


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda row: str(list(row)),
        lambda row: str(row.tolist()),
        lambda row: json.dumps(row.tolist()),
        lambda row: "".join(map(str, row.astype(int))),
    ],
)
def test_booleans_and_fingerprints(spell):
    bits = np.tile(X > 0, 7)
    frame = table(list(map(spell, bits)))
    for source in frame, write(frame.to_csv(index=False)):
        assert_array_equal(rows_of(source), bits)


@pytest.mark.parametrize("order", [["e", "stars"], ["stars", "e"]])
def test_two_columns_whose_first_vectors_are_empty(order):
    frame = pd.DataFrame({"e": [None] * 1104 + X.tolist(), "stars": STARS * 47})[order]
    rows = rows_of(write(frame.to_csv(index=False)))
    assert_array_equal(rows, np.vstack([np.full((1104, 20), np.nan), X]))
    assert rows_of(write(frame[:24].to_csv(index=False))).ravel().tolist() == STARS


def test_an_empty_list_is_missing():
    frame = table([[], *X[1:].tolist()])
    frame.to_parquet("table.parquet")
    for source in frame, "table.parquet", write(frame.to_csv()), dd.from_map(frame.take, [[0, 1]]):
        rows = rows_of(source)
        assert_array_equal(rows, [[np.nan] * 20, *X[1 : len(rows)]])


@pytest.mark.parametrize("wrap", [pd.Series, pl.Series, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("rows", [X[:, :4], X.astype(int), np.tile(X, 5)])
def test_objects_that_print_no_list(wrap, rows):
    frame = table(np.fromiter(map(wrap, rows), object))
    assert_array_equal(rows_of(frame), rows)
    with pytest.raises(ValueError, match=r"Column 'e' has a Series or a sparse row"):
        rows_of(write(frame.assign(e=list(map(str, frame.e)))[["e", "stars"]].to_csv(index=False)))


def test_a_model_finds_the_column_in_another_spelling():
    schema = read(table(list(X))).schema
    frame = table(list(map(SPELLINGS["list"], X)))
    for source in write(frame.to_csv()), dd.from_pandas(frame, 2):
        assert_array_equal(read_as(source, schema).array.compute(), X)


def spark(row, is_sparse=False):
    if not is_sparse:
        return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    (places,) = np.nonzero(row)
    return {"type": 0, "size": len(row), "indices": places.tolist(), "values": list(row[places])}


HOLED = X * (X > 10) * (np.arange(24) != 3)[:, None]
NESTED = {
    "Spark, dense": [spark(row) for row in HOLED],
    "Spark, sparse": [spark(row, True) for row in HOLED],
    "Spark, mixed": [spark(row, number % 3 == 0) for number, row in enumerate(HOLED)],
    "tensor": pa.fixed_shape_tensor(pa.float64(), [4, 5]).wrap_array(
        pa.array(list(HOLED), pa.list_(pa.float64(), 20))
    ),
    "matrix": HOLED.reshape(24, 4, 5).tolist(),
    "structs": [[{"element": value} for value in row] for row in HOLED],
    "BigQuery": [{"list": [{"item": value} for value in row]} for row in HOLED],
    "numerals": HOLED.astype(str).tolist(),
}


@pytest.mark.parametrize("form", NESTED)
def test_nested_vectors(form, small_chunks):
    arrow = pa.table({"stars": STARS, "e": NESTED[form]})
    pq.write_table(arrow, "table.parquet", 12)
    for source in "table.parquet", arrow.to_pandas(), arrow.to_pandas(types_mapper=pd.ArrowDtype):
        assert_array_equal(rows_of(source), HOLED)


UNREADABLE = {
    r"'\.\.\.'": [str(np.tile(row, 60)) for row in X],
    "not closed": [str(row.tolist())[:120] for row in X],
    "has 19 numbers at row 5": [str(row[: 20 - (i == 5)].tolist()) for i, row in enumerate(X)],
    "'oops' at row 23": [*map(str, X[1:].tolist()), "[1.5, oops]"],
    "do not fit its size": [{**spark(row, True), "size": 3} for row in X],
    "bytes that": [row[:4].astype("f4").tobytes() for row in X],
    "holds bytes": [np.tile(row, 4).astype("i1").tobytes() for row in X],
    "as list": [[{"index": i, "value": value} for i, value in enumerate(row)] for row in X],
    "as struct": [{"indices": [0, 1], "values": row[:2].tolist()} for row in X],
    "may hold": [{f"field_{i}": value for i, value in enumerate(row)} for row in X],
}
UNREADABLE_TEXT = [
    lambda row: base64.b64encode(row.astype("f4").tobytes()).decode(),
    lambda row: str(row.astype("f4").tobytes()),
    lambda row: row.tobytes().hex(),
    lambda row: f"(20,[0,2],[{row[0]},{row[1]}])",
    lambda row: f"{{1:{row[0]},3:{row[1]}}}/20",
    lambda row: f"1:{row[0]} 3:{row[1]}",
    lambda row: json.dumps({"model": "m", "values": np.abs(row).tolist()}),
    lambda row: joined("; ", "[", "]")(row).replace(".", ","),
]


@pytest.mark.parametrize("message", UNREADABLE)
def test_vectors_that_cannot_be_read_are_named(message):
    table(UNREADABLE[message]).to_parquet("table.parquet")
    for source in "table.parquet", table(UNREADABLE[message]):
        with pytest.raises(ValueError, match=f"Column 'e' .*{message}"):
            rows_of(source)
        assert read(source, exclude="e").columns == ("stars",)


@pytest.mark.parametrize("spell", UNREADABLE_TEXT)
def test_text_that_cannot_be_read_is_named(spell):
    with pytest.raises(ValueError, match=r"olumn 'e'"):
        rows_of(write(table(list(map(spell, X))).to_csv(index=False)))


def test_a_list_without_quotes_is_not_read_in_part():
    with pytest.raises(ValueError, match=r"several columns|not closed"):
        rows_of(write("".join(f"d,{row}\n" for row in X.tolist())))


@pytest.mark.parametrize(
    "spell",
    [
        lambda i: f"555 {100 + i} 4567",
        lambda i: f"+33 6 12 34 56 {10 + i}",
        lambda i: f"+46 8 123 45 {10 + i}; +1 415 555 0100",
        lambda i: f"06 1 23 45 67 89 {10 + i}",
        lambda i: f"1.{i}.3",
        lambda i: f"114 {10 + i}",
        lambda i: b"\x89PNG\r\n\x1a\n" + hashlib.shake_128(bytes(i)).digest(400),
        lambda i: b"\1\3\0\0\0\1\0\0\0\4\0\0\0" + X[i, :8].tobytes(),
        lambda i: f"(555) {100 + i}-4567",
        lambda i: f"192.168.1.{i}",
        lambda i: f"({i}.0, {i + 1}.0]",
        lambda i: str(list(range(i % 5))),
        lambda i: f"[1, 2] and note {i}",
        lambda i: f"POINT ({i}.5 2.5)",
        lambda i: f"2024-01-{i + 1:02} 10:30:00.5",
        lambda i: f"0{i % 9}:00 17:00",
        lambda i: hashlib.sha512(bytes(i)).hexdigest(),
        lambda i: f"customer_number_{i:08}",
        lambda i: uuid.uuid5(uuid.NAMESPACE_DNS, str(i)).bytes,
        lambda i: {"name": "a", "score": 0.5},
        lambda i: ["a", "b"],
    ],
)
def test_what_is_no_vector(spell):
    frame = table(list(map(spell, range(24))))
    frame.to_parquet("table.parquet")
    for source in frame, "table.parquet", write(frame.to_csv(index=False)):
        points = read(source)
        assert points.columns == ("stars",)
        assert "vectors" not in points.summary


@pytest.mark.parametrize(
    "spell",
    [
        lambda i: f"({i}.5, 2.5)",
        lambda i: f"33 6 1 23 45 {i}",
        lambda i: f"2024 1 {i + 1}",
        lambda i: f"10,0,{i},1",
        lambda i: f"3;7;{i}",
        lambda i: str([3, 7, 9, 12, i]),
        lambda i: f"{i:0128b}",
        lambda i: {"lat": i + 0.5, "lon": 2.5},
        lambda i: dict(zip(["x1", "y1", "x2", "y2"], X[i].tolist(), strict=False)),
        lambda i: json.dumps(dict.fromkeys(["xmin", "ymin", "xmax", "ymax"], i + 0.5)),
        lambda i: [[{"x": i + 0.5, "y": 2.5}] * 4],
        lambda i: {"type": "Point", "coordinates": [i + 0.5, 2.5]},
        lambda i: hashlib.shake_128(bytes(i)).digest(256),
    ],
)
def test_what_may_be_no_vector_yields_to_numeric_columns(spell):
    frame = table(list(map(spell, range(24)))).assign(price=X[:, 2])
    frame.to_parquet("table.parquet")
    texts = [write(frame.to_csv(index=False))] if isinstance(spell(0), str) else []
    for source in frame, "table.parquet", *texts:
        points = read(source)
        assert points.columns == ("stars", "price")
        assert "'e' (may be vectors)" in points.summary
        assert read(source, exclude="e").columns == ("stars", "price")
    assert_array_equal(rows_of(frame.assign(v=list(X)), exclude=["stars", "price"]), X)


def test_a_place_beside_numbers_can_be_chosen():
    frame = table([f"({a}, {b})" for a, b in X[:, :2]]).assign(price=X[:, 2])
    assert_array_equal(rows_of(frame, exclude="price"), X[:, :2])
    assert read(frame, keep="e").columns == ("stars", "price")
    assert_array_equal(rows_of(frame, columns="e"), X[:, :2])


def test_kept_vectors_are_still_the_features():
    frame = table(X.tolist())
    frame.to_parquet("table.parquet")
    for source, expected in (
        ("table.parquet", X.tolist()),
        (write(frame.to_csv()), list(map(str, X.tolist()))),
    ):
        points = read(source, keep=["id", "e"])
        assert_array_equal(points.array.compute(), X)
        assert table_for(points).compute()["e"].tolist() == expected
    assert read(table([[1] * (i % 9) for i in range(24)]), keep="e").columns == ("stars",)


@pytest.mark.parametrize("delimiter", ["\t", " ", ","])
def test_quotes_that_would_join_whole_rows_are_text(delimiter):
    words = ["a", '"', "b", "c", '12"', "d"] * 4
    rows = (
        joined(delimiter, word + delimiter)(row[:2]) for word, row in zip(words, X, strict=True)
    )
    points = read(write("\n".join([delimiter.join("wxy"), *rows])), keep="w")
    assert_array_equal(points.array.compute(), X[:, :2])
    assert table_for(points).compute()["w"].tolist() == words


@pytest.mark.parametrize("note", ["Room {}", "{} Jan 2024", "Jan {}, 2024", "v {}.1", "{}.5 kg"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_text_with_a_number_in_it_does_not_begin_or_end_a_vector(note, delimiter):
    notes = [note.format(row) for row in range(40)]
    for place, name in (0, "note"), (0, "the note"), (3, "the note"), (0, ""), (3, ""):
        frame = pd.DataFrame(POINTS, columns=list("xyz"))
        frame.insert(place, name, notes)
        text = frame.to_csv(sep=delimiter, index=False, header=bool(name))
        assert_array_equal(rows_of(write(text)), POINTS)
