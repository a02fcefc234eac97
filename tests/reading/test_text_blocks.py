"""Text in blocks: its encoding, its lines' ends, its tabs and its compression."""

import bz2
import gzip
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileOpener
from numpy.testing import assert_array_equal

from kmeans.reading import files, read
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.text_parts import cut
from tests.reading.common import POINTS, rows_of, table_for, write

LINES = {
    "a.csv": lambda x, y, z: f"{x},{y},{z}",
    "a.jsonl": lambda x, y, z: json.dumps({"x": x, "y": y, "z": z}),
    "a.vec": lambda x, y, z: f"é {x} {y} {z}",
    "a.svm": lambda x, y, z: f"1 1:{x} 2:{y} 3:{z}",
}


def text_of(name, rows=POINTS, end="\n"):
    return "".join(LINES[name](*row) + end for row in rows.tolist())


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_byte_order_mark_and_any_end_of_line(name, end, small_chunks):
    text = "\ufeff" + text_of(name, end=end)
    assert_array_equal(rows_of(write(text, name)), POINTS)
    assert_array_equal(rows_of(write(gzip.compress(text.encode()), name + ".gz")), POINTS)
    with pytest.raises(ValueError, match="Line 41 of"):
        read(write(text + "1 oops", name))


@pytest.mark.parametrize("name", ["a.csv", "a.vec"])
@pytest.mark.parametrize(("saved", "given"), [("utf-8-sig", "UTF8"), ("utf-16", "utf-16")])
def test_a_named_encoding(name, saved, given, small_chunks):
    packed = gzip.compress(text_of(name).encode(saved))
    assert_array_equal(rows_of(write(packed, name + ".gz"), encoding=given), POINTS)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_wide_text_without_a_mark_is_not_misread(encoding):
    name = write(text_of("a.csv").encode(encoding))
    with pytest.raises(ValueError, match=r"table\.csv"):
        read(name)
    assert_array_equal(rows_of(name, encoding=encoding), POINTS)


def test_json_integers_of_any_size():
    records = [{"id": 2**53 + 1, "x": 1, "y": 2**70}, {"id": np.nan, "x": 2, "y": 0.5}]
    name = write("\n".join(map(json.dumps, records)), "a.jsonl")
    assert rows_of(name, keep="id").tolist() == [[1, 2.0**70], [2, 0.5]]
    assert table_for(read(name, keep="id")).compute()["id"].dropna().tolist() == [2**53 + 1]


@pytest.mark.parametrize("header", ["", "x\ty\tz\n", "x\t\ty\tz\n"])
@pytest.mark.parametrize("row", [0, 17, 39])
def test_a_doubled_tab(header, row, small_chunks):
    lines = text_of("a.csv").replace(",", "\t").splitlines(keepends=True)
    lines[row] = lines[row].replace("\t", "\t\t", 1)
    lines[5] = "1.5\t\t2.5\n"
    expected = POINTS.copy()
    expected[5] = 1.5, np.nan, 2.5
    assert_array_equal(rows_of(write(header + "".join(lines))), expected)


def test_tabs_that_are_doubled_in_most_rows():
    name = write("1.5\t\t2\n3.5\t\t4\n10.125\t6\n")
    with pytest.raises(ValueError, match=r"Line 3 .*delimiter=. ."):
        read(name)
    assert rows_of(name, delimiter=" ").tolist() == [[1.5, 2], [3.5, 4], [10.125, 6]]


def test_a_doubled_tab_beside_a_missing_cell_is_not_guessed_at():
    with pytest.raises(ValueError, match=r"Line 41 of table\.csv has 4 cells"):
        read(write(text_of("a.csv").replace(",", "\t") + "1\t\t\t2\n"))


def test_a_part_loads_only_its_first_rows():
    (file,) = files.find([write("n,x\na,1\nb,2\nTotal,3\n")], None, None)
    (part,) = cut(file, ReadOptions())
    assert replace(part, n_rows=2).load(["x"])[0].to_pylist() == ["1", "2"]
    with pytest.raises(ValueError, match="has changed"):
        replace(part, n_rows=4).load(["x"])


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.csv.zip", "a.jsonl.gz", "a.vec.gz"])
def test_a_compressed_file_is_not_unpacked_for_each_block(name, monkeypatch):
    plain, _, suffix = name.rpartition(".")
    rows = np.random.default_rng(0).normal(size=(4000, 3))
    data = text_of(plain, rows).encode()
    if suffix == "zip":
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(plain, data)
    else:
        write({"gz": gzip, "bz2": bz2}[suffix].compress(data), name)
    sizes = []

    def counted_read(stream, *size):
        sizes.append(len(piece := stream.f.read(*size)))
        return piece

    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", len(data) // 20)
    monkeypatch.setattr(LocalFileOpener, "read", counted_read)
    assert_array_equal(rows_of(name), rows)
    assert 1 <= sum(sizes) / Path(name).stat().st_size < 15
