import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kmeans.command.messages import in_shell_terms
from kmeans.reading import read, read_as, read_weighted
from tests.reading.common import POINTS, rows_of, table_for, write

NUMBERS = pd.DataFrame(POINTS, columns=["x", "y", "z"])
TABLE = NUMBERS.assign(town=[f'St. "A" {i}, East; 2' for i in range(40)])[["town", *"xyz"]]
CLEAN = TABLE.to_csv(index=False)
BARE = NUMBERS.to_csv(index=False, header=False)

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "decimal commas alone": NUMBERS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "decimal commas and spaces": NUMBERS.to_csv(index=False, sep=" ", decimal=","),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "BOM": "\ufeff" + NUMBERS.to_csv(index=False),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "title": "Survey of 2024\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "padded title above numbers": "Survey,,\n" + NUMBERS.to_csv(index=False),
    "padded details": "Survey,,,\nVersion,2,,\n" + CLEAN,
    "comments": "# made by a tool, version 2\n# 40 rows\n" + CLEAN,
    "Excel's hint": "sep=,\n" + CLEAN,
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "bare delimiters below": CLEAN + ",,,\n,,,\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": "x,y,z\n" + BARE.replace("\n", ",\n"),
    "spaces after commas": NUMBERS.to_csv(index=False).replace(",", ", "),
    "pandas index": TABLE.to_csv(),
    "pandas index, saved twice": TABLE.reset_index(names="Unnamed: 0").to_csv(),
    "R's row names": '"x" "y" "z"\n' + NUMBERS.set_axis(range(1, 41)).to_csv(sep=" ", header=False),
    "aligned": NUMBERS.to_string(index=False, float_format=lambda value: repr(float(value))),
    "newlines in cells": TABLE.assign(town="a\n1,2,3,4\n").to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("chunk_bytes", [800, 2**26])
def test_a_table_as_people_save_it(form, chunk_bytes, monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", chunk_bytes)
    points = read(write(SAVED_AS[form]))
    assert points.columns == ("x", "y", "z")
    assert_array_equal(points.array.compute(), POINTS)


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        "Survey,,\n" + BARE,
        "Survey\n\n" + BARE,
        BARE.replace(",", ";").replace(".", ","),
        pd.DataFrame(POINTS).to_csv(),
        pd.DataFrame(POINTS).to_csv(index=False),
    ],
    ids=["bare", "padded title", "title", "decimal commas", "index and 0,1,2", "0,1,2"],
)
def test_columns_without_names(text):
    points = read(write(text))
    assert points.columns == ("0", "1", "2")
    assert_array_equal(points.array.compute(), POINTS)


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, "012"),
        ({"fmt": "%28.20f"}, "012"),
        ({"header": "x y z"}, "xyz"),
        ({"header": "Some notes\nx,y,z", "delimiter": ","}, "xyz"),
        ({"header": "Made up"}, "012"),
    ],
)
def test_savetxt(options, columns):
    np.savetxt("points.txt", POINTS, **options)
    points = read("points.txt")
    assert points.columns == tuple(columns)
    assert_array_equal(points.array.compute(), POINTS)


def test_gzip(small_chunks):
    packed = gzip.compress(CLEAN.encode())
    assert_array_equal(rows_of(write(packed, "table.csv.gz")), POINTS)
    with pytest.raises(ValueError, match=r"cut\.csv\.gz cannot be read.*truncated"):
        read(write(packed[:-20], "cut.csv.gz"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(encoding, small_chunks):
    name = write(CLEAN.replace("x", "größe").encode(encoding))
    with pytest.raises(ValueError, match=r"table\.csv is not text .*encoding=.cp1252"):
        read(name)
    points = read(name, encoding=encoding)
    assert points.columns == ("größe", "y", "z")
    assert_array_equal(points.array.compute(), POINTS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("1.5\n2.5\n", [[1.5], [2.5]]),
        ("x\n1\n\n2\n", [[1], [2]]),
        ("x,y\n1,2", [[1, 2]]),
        ("a,1\nb,2\n", [[1], [2]]),
        ("street,n\n12 High St 4,1.5\n7 Low St 2,2.5\n", [[1.5], [2.5]]),
        ("x,y\nNA,1\n2,N/A\n,\n3,\n", [[np.nan, 1], [2, np.nan], [np.nan] * 2, [3, np.nan]]),
        ("#N/A,1\n2,3\n", [[np.nan, 1], [2, 3]]),
        ('x,y\n"1,234.5",−2\n"2,000",+3\n', [[1234.5, -2], [2000, 3]]),
        ("x;y\n1.234,5;1.000\n2,5;7\n", [[1234.5, 1000], [2.5, 7]]),
        ("x;y\n1.234;5.678\n", [[1.234, 5.678]]),
        ('x,size\n1,5" disk\n2,3 inch\n', [[1], [2]]),
        ('n, x\n"a, b", 1\n"c", 2\n', [[1], [2]]),
    ],
)
def test_small_tables(text, expected):
    assert_array_equal(rows_of(write(text)), expected)


@pytest.mark.parametrize(
    ("text", "flag", "options", "expected"),
    [
        ("0,1,2\n7,8,9\n", "--header", {"header": True}, [[7, 8, 9]]),
        ("0,1,2\n7,8,9\n", "--no-header", {"header": False}, [[0, 1, 2], [7, 8, 9]]),
        ("land,2020,2021\na,5,3\nb,4,1\n", "--header", {"header": True}, [[5, 3], [4, 1]]),
        ("400,410\n.5,.3\n.4,.1\n", "--header", {"header": True}, [[0.5, 0.3], [0.4, 0.1]]),
        ("x;y\n1,234;5\n", "--decimal", {"decimal": ","}, [[1.234, 5]]),
        ("x;y\n1,234;5\n", "--decimal", {"decimal": "."}, [[1234, 5]]),
        ("x;y\n1.234;5\n987;6\n", "--decimal", {"decimal": ","}, [[1234, 5], [987, 6]]),
        ("x\n1,5\n2,5\n", "--decimal", {"decimal": ","}, [[1.5], [2.5]]),
        ("Survey\n1,2\n4,3\n", "--skip-rows", {"skip_rows": 1}, [[1, 2], [4, 3]]),
        ("a,b\nx,y\n1,2\n", "--skip-rows", {"skip_rows": 1}, [[1, 2]]),
        ("2 3\n1 5 2\n4 3 1\n", "--skip-rows", {"skip_rows": 1}, [[1, 5, 2], [4, 3, 1]]),
        ("x:y\n1:2\n", "delimiter", {"delimiter": ":"}, [[1, 2]]),
        (
            "x,y\n1,2\n3,?\n4,?\n",
            "--na-values",
            {"na_values": "?"},
            [[1, 2], [3, np.nan], [4, np.nan]],
        ),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(text, flag, options, expected):
    with pytest.raises(ValueError, match=r"table\.csv") as caught:
        read(write(text))
    assert flag in in_shell_terms(caught.value)
    assert_array_equal(rows_of("table.csv", **options), expected)


def test_a_cell_may_pass_the_csv_modules_limit_which_is_left_alone():
    document = "word " * 2**15 + "end"
    points = read(write(f'text, x\n"{document}", 1.5\nshort, 2.5\n'))
    assert_array_equal(points.array.compute(), [[1.5], [2.5]])
    assert csv.field_size_limit() < len(document)


def test_a_numeric_code_for_missing():
    assert_array_equal(
        rows_of(write("x\n-999\n-999.0\n1\n"), na_values=-999), [[np.nan]] * 2 + [[1]]
    )


def with_row_50000(row):
    return write("a,b\n" + "1,2\n" * 50_000 + row + "\n" + "1,2\n" * 5)


def test_a_fraction_far_down_a_column_of_integers():
    assert rows_of(with_row_50000("2.6,2"))[50_000].tolist() == [2.6, 2]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,oops", r"'oops' at row 50000 \(line 50002\) of table\.csv, column 'b'"),
        ("1", r"Line 50002 of table\.csv has 1 cell, but the table has 2 columns"),
        ("1,2,3", r"Line 50002 of table\.csv has 3 cells"),
        ('1,"2', r"quote on or below line 50002 of table\.csv is not closed"),
    ],
)
def test_a_bad_row_far_down_is_named(row, message, monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 2**17)
    with pytest.raises(ValueError, match=message):
        read(with_row_50000(row))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\noops,2\n3,4\n5,6\n", r"'oops' at row 0 \(line 2\)"),
        ("x,y\n\n1,2\n\n3,oops\n", r"'oops' at row 1 \(line 5\)"),
        ("x,y\n1,2\n3,(4)\n5,(6)\n", r"'\(4\)' at row 1"),
        ("x;y\n1.5;2\n3;4,5\n", r"'4,5' at row 1 .*with decimal"),
        ("x,y\n1\n3,4\n5,6\n", "Line 2 of table.csv has 1 cell"),
        ("1 2 3\n4 5\n6 7 8\n", "Line 2 of table.csv has 2 cells"),
        ("x,y,z\n1,2\n3,4\n", "has 3 cells, but the rows below have 2"),
        ("x,y\nm,kg\n1,2\n", "both look like a header"),
        ("x,x\n1,2\n", "more than one column named 'x'"),
        ("a,b\nc,d\n", "no numeric column"),
        (" \n\n", "is empty"),
    ],
)
def test_bad_tables(text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))


def test_a_thousands_point_far_down_is_not_taken_for_a_decimal_mark():
    with pytest.raises(ValueError, match=r"'1\.234' at row 500 .*decimal="):
        read(write("x;y\n" + "987;2\n" * 500 + "1.234;2\n"))


def test_a_spoilt_column_that_is_not_used_does_no_harm():
    name = write("x,y,w\n1,2,5\n3,oops,6\n")
    assert rows_of(name, exclude=["y", "w"]).tolist() == [[1], [3]]
    assert read_weighted(name, "w", keep="y").weights.compute().tolist() == [5, 6]


def test_kept_cells_stay_as_written(monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 2)
    text = (
        f'code,id,huge,v,note,x,y\n007,{2**53 + 1},{10**30},1.10,NA,1,2.5\n8,,1,2," a\r\nb",3,4\n'
    )
    points = read(write(text), columns=["x", "y"], keep="all")
    assert points.array.numblocks == (2, 1)
    assert table_for(points).compute().to_dict("list") == {
        "row": [0, 1],
        "code": ["007", "8"],
        "id": [2**53 + 1, None],
        "huge": [str(10**30), "1"],
        "v": ["1.10", "2"],
        "note": ["NA", " a\r\nb"],
        "x": [1, 3],
        "y": [2.5, 4],
        "cluster": [1, 3],
        "distance": [2.5, 4],
    }


def test_a_schema_reads_a_file_that_is_saved_another_way():
    schema = read(write(CLEAN)).schema
    other = TABLE[["z", "town", "y", "x"]].assign(extra=1).to_csv(sep=";", decimal=",")
    for text in other, BARE:
        assert_array_equal(read_as(write(text), schema).array.compute(), POINTS)


def test_a_shard_may_be_only_a_header():
    write("x,y\n", "part-0.csv"), write("y,x\n2,1\n", "part-1.csv")
    assert rows_of("part-*.csv").tolist() == [[1, 2]]
