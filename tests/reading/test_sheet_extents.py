"""A small workbook that declares a vast sheet is refused before the sheet is allocated."""

import zipfile

import openpyxl
import pytest

from kmeans.reading import read
from tests.reading.common import rows_of

ROWS = [[1.5, 2.5], [3.5, 0.5]]
CELL = '<table:table-cell office:value-type="float" office:value="{}"/>'


def save_xlsx(value):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["CA1048576"] = value
    book.active["CA1048576"].font = openpyxl.styles.Font(bold=True)
    book.save("a.xlsx")
    return "a.xlsx"


def save_ods(value):
    gap = '<table:table-cell table:number-columns-repeated="78"/>'
    rows = [*("".join(map(CELL.format, row)) for row in ROWS), gap]
    rows.append(gap + (CELL.format(value) if value else ""))
    table = "".join(
        f'<table:table-row table:number-rows-repeated="{n}">{row}</table:table-row>'
        for n, row in zip([1, 1, 1_048_573, 1], rows, strict=True)
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    with zipfile.ZipFile("a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return "a.ods"


@pytest.mark.parametrize("save", [save_xlsx, save_ods])
def test_a_stray_cell_far_away(save, monkeypatch):
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(ValueError, match=r"reaches to row 1,048,576 and column 79.*stray cells"):
        read(save(7))


@pytest.mark.parametrize("save", [save_xlsx, save_ods])
def test_empty_cells_far_away_do_no_harm(save):
    assert rows_of(save(None)).tolist() == ROWS


def test_a_format_whose_extents_show_only_when_it_is_loaded(monkeypatch):
    monkeypatch.setattr("kmeans.reading.tables.excel.extents", lambda workbook: [])
    book = openpyxl.Workbook()
    book.active["Z100000"] = 7
    book.save("a.xlsx")
    with pytest.raises(ValueError, match="row 100,000 and column 26"):
        read("a.xlsx")
