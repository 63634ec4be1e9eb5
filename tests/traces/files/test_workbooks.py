import io
from datetime import datetime

import openpyxl

from agentguard.traces.conversation import iso
from agentguard.traces.files import workbooks
from agentguard.traces.formats.labels import read_outcomes
from testkit.chats import texts
from testkit.imports import imported

HEADER = ["Conversation ID", "Role", "Text", "Time"]
NOTES = [["Exported for the team"]]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_sheets_numbers_and_dates_are_read_as_they_are_shown(tmp_path):
    rows = [["Chats"], [], HEADER, [7, "user", 42, datetime(2026, 2, 1, 9, 30)]]
    (found,), _ = imported(tmp_path, workbook(chats=rows))
    assert (found.id, texts(found), iso(found.started)) == ("7", ["42"], "2026-02-01T09:30:00Z")


def test_sheets_that_each_count_from_one_stay_apart(tmp_path):
    content = workbook(may=[HEADER, [1, "user", "a"]], june=[HEADER, [1, "user", "b"]])
    assert list(map(texts, imported(tmp_path, content)[0])) == [["a"], ["b"]]


def test_a_sheet_of_notes_is_left_out_with_a_warning(lite, tmp_path):
    (tmp_path / "a.xlsx").write_bytes(workbook(notes=NOTES, chats=[HEADER, [1, "user", "a"]]))
    report = lite.import_files(tmp_path)
    assert (report.faults, "a.xlsx[notes]: the sheet" in report.warnings[0]) == ([], True)


def test_a_bad_row_is_placed_by_its_number_in_the_sheet(tmp_path):
    _, (fault,) = imported(tmp_path, workbook(chats=[[], [], HEADER, [1, "wizard", "a"]]))
    assert fault.startswith(":4: the role 'wizard'")


def test_an_id_that_the_sheet_has_rounded_is_reported(tmp_path):
    assert "rounded" in imported(tmp_path, workbook(chats=[HEADER, [10**18, "user", "a"]]))[1][0]


def test_outcomes_can_be_a_sheet(tmp_path):
    (tmp_path / "o.xlsx").write_bytes(workbook(notes=NOTES, rated=[["ID", "Success"], [7, True]]))
    assert read_outcomes(tmp_path / "o.xlsx") == {"7": True}


def test_a_workbook_past_the_limit_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK", 1000)
    assert "save it as CSV" in imported(tmp_path, workbook(chats=[HEADER]))[1][0]


def test_a_sheet_that_spans_too_many_cells_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_CELLS", 55)
    wide = [HEADER, [1, "user", "a", *[None] * 24, "stray"]]
    assert "55 cells" in imported(tmp_path, workbook(chats=wide))[1][0]
