import datetime
import io

import openpyxl
import pytest

from distill import limits
from distill.errors import TooLarge
from tests.distill.tables.samples import FRAME, assert_is_the_sample, assert_warns, parse, refusal

ROWS = [list(FRAME.columns), *FRAME.to_numpy().tolist()]


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book.worksheets[0])
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def test_a_table_away_from_the_corner_under_a_title_and_behind_a_cover():
    rows = [[], ["Beam tests"], [], ROWS[0], ["°C", None, "kN", "mm"], *ROWS[1:]]
    content = workbook(Cover=[["Read me"]], Data=[[None, None, *row] for row in rows], Empty=[])
    assert_is_the_sample(parse(content))


def test_refusals_count_rows_as_the_spreadsheet_does():
    rows = [[], [], ["x", "y"], [1, 2], ["oops", 3], [4, 5], [6, 7]]
    assert "row 5, column 'x': 'oops'" in refusal(workbook(Data=rows))


def test_other_sheets_are_named_and_can_be_chosen():
    content = workbook(First=ROWS, Second=[["a", "b"], [1.5, 2], [2.5, 3]])
    assert_is_the_sample(parse(content), "read only the sheet 'First', not ['Second']")
    assert parse(content, sheet="second").input_names == ("a",)
    assert "unknown sheet 'Third'; expected one of 'First'" in refusal(content, sheet="Third")


def test_typed_cells_keep_their_meaning():
    rows = [
        ["when", "wet", "x", "text", "y"],
        [datetime.date(1970, 1, 3), True, 1.234, "1,5", 1 / 3],
        [datetime.datetime(1970, 1, 3, 6), False, 2.345, "2,5", 1e-20],
        [datetime.date(1970, 1, 4), False, 3.456, "3,5", "#DIV/0!"],
    ]
    dataset = parse(workbook(Data=rows))
    assert dataset.x.tolist() == [[2, 1, 1.234, 1.5], [2.25, 0, 2.345, 2.5]]
    assert dataset.y.ravel().tolist() == [1 / 3, 1e-20]
    assert_warns(dataset, "like a timestamp", "dropped 1 of 3 rows")


def test_a_cell_merged_down_belongs_to_every_row():
    rows = [[None, *row] for row in [["m", "y"], ["a", 1], [None, 2], ["b", 3]]]
    dataset = parse(workbook(lambda sheet: sheet.merge_cells("B2:B3"), Data=rows))
    assert dataset.x.ravel().tolist() == [0, 0, 1]


def test_a_note_in_the_margin_is_not_the_target():
    content = workbook(lambda sheet: sheet.cell(3, 7, "check this"), Data=ROWS)
    assert_is_the_sample(parse(content), "left out column 'x6', which is mostly empty")


def test_a_cell_in_the_far_corner_is_refused_without_its_rectangle_being_allocated():
    content = workbook(lambda sheet: sheet.cell(1_048_576, 16_384, 1), Data=ROWS)
    with pytest.raises(TooLarge, match="too many cells"):
        parse(content)


@pytest.mark.parametrize("content", [workbook(Data=ROWS)[:-200], b"\xd0\xcf\x11\xe0" + bytes(600)])
def test_a_damaged_workbook_is_refused(content):
    assert "workbook" in refusal(content)


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_a_stored_number_is_never_taken_for_thousands(decimal):
    rows = [["x", "text", "y"], [1.234, "1,5", 1], [2.345, "2,5", 2], ["n/a", "3,5", 3]]
    assert parse(workbook(Data=rows), decimal=decimal).x.tolist() == [[1.234, 1.5], [2.345, 2.5]]


def test_a_decimal_comma_among_stored_numbers_is_refused():
    rows = [["x", "y"], [1.234, 1], ["2,5", 2], ["3,5", 3]]
    assert "row 3, column 'x': '2,5' has another decimal mark" in refusal(workbook(Data=rows))


def test_a_number_above_the_table_does_not_settle_its_decimal_mark():
    rows = [["Rate", 2.5], [], ["a", "x", "y"], [5, "1,5", 1], [7, "2,5", 2], [4, "3,5", 4]]
    assert parse(workbook(Data=rows)).x[:, 1].tolist() == [1.5, 2.5, 3.5]


def test_text_that_is_repeated_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    rows = [["note", "y"], ["word " * 2_000, 0], *([None, i] for i in range(50))]
    with pytest.raises(TooLarge, match="bytes as text"):
        parse(workbook(lambda sheet: sheet.merge_cells("A2:A52"), Data=rows))
