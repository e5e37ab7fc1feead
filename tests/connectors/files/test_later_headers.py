"""Each table of a file is read by its own header, or the file is refused with the line."""

import numpy as np
import pytest

from streamreg.connectors.files import text_batches
from tests.cli.runner import get_estimates, run_cli

X, Y = np.arange(1, 11), np.array([2, 4, 5, 4, 5, 7, 6, 9, 8, 11])


def format_table(header, rows=slice(None), separator=","):
    """Return the table of `header`, in which x, y and g hold their data and others hold 77."""
    cells = {"x": X[rows], "y": Y[rows], "g": ["a"] * 10, "": [""] * 10}
    columns = [cells.get(name.strip('" ').lower(), [77] * 10) for name in header.split(",")]
    lines = [header.split(","), *zip(*columns, X[rows], strict=False)]
    return "".join(separator.join(map(str, line[: len(columns)])) + "\n" for line in lines)


def concatenate_tables(first_header, second_header, infix=""):
    return format_table(first_header, slice(5)) + infix + format_table(second_header, slice(5, 10))


@pytest.fixture(params=["fit", "replay"])
def run_on_text(request, tmp_path):
    def run_on_text(text):
        (path := tmp_path / "rows.csv").write_text(text)
        (tmp_path / "c.yaml").write_text("models: {m: {formula: y ~ x}}")
        options = ["y ~ x", "--json"] if request.param == "fit" else ["-c", tmp_path / "c.yaml"]
        return run_cli(request.param, path, *options)

    return run_on_text


def assert_fit(result, rows=slice(None), repeat_count=1):
    assert result.snapshot["fit"]["nobs"] == len(X[rows]) * repeat_count
    assert get_estimates(result.snapshot) == pytest.approx(np.polyfit(X[rows], Y[rows], 1)[::-1])


ANNOTATIONS = "\n#group,false,false,false,false\n#datatype,string,long,double,text\n#default,_,,,\n"
READABLE_FILES = {
    "identical": concatenate_tables("x,y", "x,y"),
    "reordered": concatenate_tables("x,y", "y,x"),
    "case and quotes": concatenate_tables("g,x,y", '"Y", X ,g'),
    "byte order marks": "\ufeff" + concatenate_tables('"x","y"', '"y","x"', "\ufeff"),
    "wider": concatenate_tables("x,y", "g,u,v,y,x"),
    "wider and longer": format_table("x,y", slice(2)) + format_table("u,y,x", slice(2, 10)),
    "narrower": concatenate_tables("g,u,y,x", "x,y"),
    "name with a leading digit": concatenate_tables("x,y", "10m_wind,x,y"),
    "numeric names": concatenate_tables("x,y,400", "410,y,x"),
    "annotations": concatenate_tables(",g,x,y", ",g,u,x,y", ANNOTATIONS),
    "title": concatenate_tables("u,x,y", "y,x,u", "\nStation,Berlin,Germany\n"),
    "units": concatenate_tables("x,y", "y,x").replace("y,x\n", "y,x\nPa,m\n"),
    "empty table": concatenate_tables("x,y", "y,x", "x,y\n"),
    "totals": concatenate_tables("g,x,y", "g,y,x", "Total,15,20\n") + "Total,41,40\n",
}


@pytest.mark.parametrize("name", READABLE_FILES)
def test_each_table_is_read_by_its_own_header(run_on_text, name):
    assert_fit(run_on_text(READABLE_FILES[name]))


@pytest.mark.parametrize("batch_size", range(12, 40, 3))
@pytest.mark.parametrize("name", ["reordered", "wider", "annotations"])
def test_header_is_found_at_any_batch_boundary(run_on_text, monkeypatch, name, batch_size):
    monkeypatch.setattr(text_batches, "BATCH_CHARACTER_COUNT", batch_size)
    assert_fit(run_on_text(READABLE_FILES[name]))


@pytest.mark.parametrize("separator", ";\t ")
def test_other_separators(run_on_text, separator):
    assert_fit(run_on_text(READABLE_FILES["wider"].replace(",", separator)))


def test_many_tables_among_invalid_rows(run_on_text):
    text = concatenate_tables("g,x,y", "y,g,x", "a,NA,NA\na,oops,bad\n")
    assert_fit(run_on_text(text * 300), repeat_count=300)


def test_headers_and_their_comments_are_not_counted_as_rows(run_on_text):
    assert run_on_text(READABLE_FILES["annotations"]).err in ("", "10 read, 0 rejected\n")


@pytest.mark.parametrize(
    ("headers", "rows", "line"),
    [(("g,x,y", "g,u,x"), slice(5), 8), (("g,u,x", "g,x,y"), slice(5, 10), 2)],
)
def test_rows_of_a_table_without_a_column_are_counted(run_on_text, headers, rows, line):
    result = run_on_text(concatenate_tables(*headers))
    assert_fit(result, rows)
    assert "\n  5 " in result.err
    assert f"first on line {line}" in result.err


def test_models_may_use_the_columns_of_different_tables(tmp_path):
    (tmp_path / "rows.csv").write_text(concatenate_tables("g,x,y", "g,u,x"))
    (tmp_path / "c.yaml").write_text("models: {m: {formula: y ~ x}, n: {formula: u ~ x}}")
    snapshots = run_cli("replay", tmp_path / "rows.csv", "-c", tmp_path / "c.yaml").snapshots
    assert [get_estimates(each) for each in snapshots] == [[2.2, 0.6], [77, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (concatenate_tables("x,y", "x,u"), "line 7: 'x,u' appears to be the header"),
        (concatenate_tables("x,y", "u,v"), "line 7: 'u,v' appears to be the header"),
        (concatenate_tables("g,x,y", "h,u,v", "\n"), "line 8: 'h,u,v'"),
        (format_table("x,y") + format_table("y,x", separator=";"), "line 12: 'y;x'"),
        (format_table("x,y").rstrip() + format_table("y,x"), "line 11: '10,11y,x'"),
        (concatenate_tables("x,y", "x,y,y"), "line 7, has 2 columns named 'y'"),
    ],
)
def test_header_that_cannot_be_read_is_refused_with_its_line(run_on_text, text, message):
    status, stdout, stderr = run_on_text(text)
    assert (bool(status), stdout) == (True, "")
    assert message in stderr


@pytest.mark.parametrize(
    "line",
    ["a,3,y", "a,x,4", "a,oops,bad", "b,ERR,ERR", "b,NA,--", "sensor offline,,", "# x, y, reset 2"],
)
def test_stray_text_is_an_invalid_row(run_on_text, line):
    lines = format_table("g,x,y").splitlines()
    result = run_on_text("\n".join([*lines[:6], line, *lines[6:]]))
    assert_fit(result)
    assert "first on line 7" in result.err
