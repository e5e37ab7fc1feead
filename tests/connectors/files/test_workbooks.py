"""Tests .xlsx workbooks against the CSV files with the same cells."""

import datetime
import io
import random
import zipfile

import pytest
import xlsxwriter

from streamreg.connectors.files import workbook_limits
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.request import ParseOptions
from streamreg.connectors.files.workbooks import iter_sheet_text
from streamreg.core.errors import StreamregError
from tests.cli.runner import run_cli

FUZZ_CASE_COUNT = 60
X = [1.234, 2e-11, 3.141592653589793, 4, 2.5]
Y = [0.1234567890123456, 7, 2.5, -1e-3, 3.678901234567]
TIMES = [datetime.datetime(2024, 3, 13, 18) + datetime.timedelta(hours=3 * i) for i in range(5)]
ROWS = list(zip(TIMES, X, Y, strict=True))
TABLE = [("t", "x", "y"), *ROWS]
CLEAN_CSV = "".join(",".join(map(str, row)) + "\n" for row in TABLE)


def build_workbook(sheets, hidden_names=(), **options):
    """Return a workbook with the rows of each sheet, from column B. "#..." is an error cell."""
    stream = io.BytesIO()
    options |= {"in_memory": True, "default_date_format": "dd/mm/yy hh:mm"}
    with xlsxwriter.Workbook(stream, options) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            if name in hidden_names:
                sheet.hide()
            for row_index, row in enumerate(rows):
                for column_index, value in enumerate(row, 1):
                    if str(value).startswith("#"):
                        sheet.write_formula(row_index, column_index, "=1/0", None, value)
                    else:
                        sheet.write(row_index, column_index, value)
    return stream.getvalue()


def run_fit(content, *options, time="t"):
    arguments = "fit", "-", 'y ~ x + trend("1h")', "--time", time, "--json", *options
    return run_cli(*arguments, stdin=content)


def rewrite_members(content, rewrite):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            target.writestr(name, rewrite(name, source.read(name)))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("sheets", "options"),
    [
        ({"Data": [(), ("Pump y\ntest",), (), TABLE[0], ROWS[0], (), *ROWS[1:]]}, {}),
        ({"Data": TABLE}, {"date_1904": True}),
        ({"Data": [TABLE[0], *(map(str, row) for row in ROWS[:3]), *ROWS[3:]]}, {}),
        ({"Data": [*TABLE[:3], (TIMES[2], X[2], "2,5"), *ROWS[3:]]}, {}),
        ({"Notes": [("y", "is a flow")], "Empty": [], "Data": TABLE}, {}),
        ({"Data": TABLE, "Old": TABLE[:3]}, {"hidden_names": ["Old"]}),
    ],
)
def test_a_workbook_gives_the_result_of_the_clean_csv(sheets, options):
    result = run_fit(build_workbook(sheets, **options))
    assert (result.snapshot, result.err) == (run_fit(CLEAN_CSV.encode()).snapshot, "")


def test_date_and_time_cells_can_be_joined():
    rows = [("d", "c", "x", "y"), *((t.date(), t.time(), x, y) for t, x, y in ROWS)]
    result = run_fit(build_workbook({"Data": rows}), time="d+c")
    assert result.snapshot == run_fit(CLEAN_CSV.encode()).snapshot


def test_an_error_cell_is_left_out_with_its_row_number(tmp_path):
    rows = [(), *TABLE, (TIMES[-1], 1, "#DIV/0!")]
    (path := tmp_path / "book.xlsx").write_bytes(build_workbook({"Data": rows}))
    (config := tmp_path / "config.yaml").write_text("models: {m: {formula: y ~ 1}}")
    for result in (run_cli("fit", path, "y ~ 1", "--json"), run_cli("replay", path, "-c", config)):
        assert result.snapshot["coefficients"][0]["estimate"] == pytest.approx(sum(Y) / len(Y))
        assert "line 8" in result.err


def test_the_sheet_option_chooses_among_similar_sheets():
    content = build_workbook({"May": TABLE, "June": TABLE[:-1]})
    assert (
        "'May', 'June', and each has the columns; choose one with --sheet" in run_fit(content).err
    )
    assert run_fit(content, "--sheet", "June").snapshot["fit"]["nobs"] == 4
    assert "has no sheet 'Jun'" in run_fit(content, "--sheet", "Jun").err
    assert "--sheet is for a workbook" in run_fit(CLEAN_CSV.encode(), "--sheet", "May").err


def test_init_skips_a_sheet_of_notes(tmp_path):
    (path := tmp_path / "t.xlsx").write_bytes(build_workbook({"Notes": [["Rig 4"]], "Data": TABLE}))
    assert run_cli("init", path, "-c", tmp_path / "config.yaml").status == 0


def test_a_damaged_or_oversized_workbook_is_refused(monkeypatch):
    content = build_workbook({"Data": TABLE})
    sparse = rewrite_members(content, lambda _, data: data.replace(b'"D6"', b'"XFD1048576"'))
    for damaged, message in [
        (content[:-30], "cannot read standard input as a workbook"),
        (content[:1500] + bytes(20) + content[1520:], "it is damaged"),
        (content.replace(b"workbook.xml", b"document.xml"), "no .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "is an .xls or an encrypted workbook"),
        (sparse, "extends to row 1,048,576 and column 16,384"),
        (rewrite_members(content, lambda _, data: data.replace(b'"D6"', b'"ZZZD6"')), "columns"),
        (build_workbook({"Data": []}), "is empty"),
    ]:
        result = run_fit(damaged)
        assert (result.status, message in result.err) == (1, True), result.err
    monkeypatch.setattr(workbook_limits, "MAX_WORKBOOK_BYTES", 1000)
    assert "over a workbook's limit" in run_fit(content).err


def test_mutated_workbooks_are_read_or_refused(tmp_path):
    generator, content, read_count = random.Random(20), build_workbook({"Data": TABLE}), 0

    def mutate_member(name, data):
        if "theme" in name or generator.random() < (0.2 if "sheet1" in name else 0.9):
            return data
        start = generator.randrange(len(data))
        token = generator.choice([b"", b"9" * 9, b"ZZZ", b"<", b'"', b"-", b"\xff", b"0"])
        return data[:start] + token + data[start + generator.choice([0, 1, 40]) :]

    for _ in range(FUZZ_CASE_COUNT):
        (path := tmp_path / "book.xlsx").write_bytes(rewrite_members(content, mutate_member))
        try:
            with InputFile(str(path)) as file:
                read_count += bool(list(iter_sheet_text(file, ParseOptions(), ["x", "y"])))
        except StreamregError as error:
            assert "book.xlsx" in str(error)  # noqa: PT017
    assert 0 < read_count < FUZZ_CASE_COUNT
