"""Tests the table formats that `fit` and `replay` accept, through both commands."""

import datetime
import gzip
import io

import numpy as np
import polars as pl
import pytest

from streamreg.connectors.files import text_batches
from streamreg.connectors.files.dates import DateParser
from streamreg.core.timestamps import NO_TIME
from tests.cli.runner import get_estimates, run_cli

REFERENCE_CSV = "g,x,y\na,-1.5,1002.25\na,2,1004.5\na,3.5,1005\na,4,1004\na,5,1005.75\n"
REFERENCE_FRAME = pl.read_csv(REFERENCE_CSV.encode())
EUROPEAN_CSV = REFERENCE_CSV.replace(",", ";").replace(".", ",")
CONFIG_TEMPLATE = "input: {%s}\nmodels: {m: {formula: '%s'}}"


def to_parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


EQUIVALENT_FILES = {
    "crlf.csv": REFERENCE_CSV.replace("\n", "\r\n"),
    "cr.csv": REFERENCE_CSV.replace("\n", "\r"),
    "bom.CSV": "\ufeff" + REFERENCE_CSV.rstrip(),
    "blank.csv": REFERENCE_CSV.replace("\n", "\n\n  \n,,\n"),
    "title.csv": "y against x\nExported,2027\n\n" + REFERENCE_CSV,
    "case.csv": REFERENCE_CSV.replace("g,x,y", "G , X,Y "),
    "tabs.tsv": REFERENCE_CSV.replace(",", "\t"),
    "bars.csv": REFERENCE_CSV.replace(",", "|"),
    "aligned.csv": REFERENCE_CSV.replace(",", "   "),
    "padded.csv": REFERENCE_CSV.replace(",", " , "),
    "quoted.csv": REFERENCE_FRAME.write_csv(quote_style="always"),
    "spaced-quotes.csv": REFERENCE_FRAME.write_csv(quote_style="always").replace(",", ", "),
    "trailing.csv": REFERENCE_CSV.replace("\n", ",\n").replace("y,", "y"),
    "notes.csv": REFERENCE_FRAME.with_columns(note=pl.lit('two\n"lines", 5')).write_csv(),
    "inches.csv": REFERENCE_CSV.replace("\n", ',5" pipe\n'),
    "european.csv": "sep=;\n" + EUROPEAN_CSV,
    "points.csv": EUROPEAN_CSV.replace(";100", ";1.00"),
    "spaces.csv": EUROPEAN_CSV.replace(";100", ";1\u00a000"),
    "thousands.tsv": REFERENCE_CSV.replace(",", "\t").replace("\t100", "\t1,00"),
    "minus.csv": REFERENCE_CSV.replace("-", "\u2212"),
    "brackets.csv": REFERENCE_CSV.replace("-1.5", "(1.5)"),
    "total.csv": REFERENCE_CSV + "Total,13,5021.5\n\n",
    "units.csv": REFERENCE_CSV.replace("y\n", "y\n,m,Pa\n"),
    "ragged.csv": REFERENCE_CSV + "a,1,234.5,7\na,1\n",
    "zipped.csv.gz": gzip.compress(REFERENCE_CSV.encode()),
    "rows.parquet": to_parquet(REFERENCE_FRAME.cast({"g": pl.Categorical, "y": pl.Decimal(9, 2)})),
    "rows.parquet.gz": gzip.compress(to_parquet(REFERENCE_FRAME)),
    "rows.jsonl": REFERENCE_FRAME.write_ndjson(),
    "rows.jsonl.gz": gzip.compress(REFERENCE_FRAME.write_ndjson().encode()),
}


@pytest.fixture(params=["fit", "replay"])
def run_on_file(request, tmp_path):
    def run_on_file(name, content, *options, formula="y ~ x", time=None):
        content = content if isinstance(content, bytes) else content.encode()
        path = name if name == "-" else tmp_path / name
        (tmp_path / name).write_bytes(content)
        if request.param == "fit":
            time_options = ["--time", time] if time else []
            return run_cli(
                "fit", path, formula, "--by", "g", "--json", *time_options, *options, stdin=content
            )
        config = tmp_path / "config.yaml"
        config.write_text(CONFIG_TEMPLATE % (f"series: g, time: {time or 'null'}", formula))
        return run_cli("replay", path, "-c", config, *options, stdin=content)

    return run_on_file


def assert_reference_fit(outcome):
    snapshot = outcome.snapshot
    assert (snapshot["series"], snapshot["fit"]["nobs"]) == ("a", 5)
    assert get_estimates(snapshot) == pytest.approx(
        np.polyfit(REFERENCE_FRAME["x"], REFERENCE_FRAME["y"], 1)[::-1]
    )


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_the_reference_fit(run_on_file, name):
    assert_reference_fit(run_on_file(name, EQUIVALENT_FILES[name]))


@pytest.mark.parametrize("name", ["european.csv", "zipped.csv.gz", "rows.parquet", "rows.jsonl"])
def test_standard_input_format_is_detected_from_content(run_on_file, name):
    assert_reference_fit(run_on_file("-", EQUIVALENT_FILES[name]))


@pytest.mark.parametrize("batch_size", [12, 20, 30, 45])
@pytest.mark.parametrize("name", ["notes.csv", "blank.csv", "total.csv", "european.csv"])
def test_result_is_independent_of_batch_boundaries(run_on_file, monkeypatch, name, batch_size):
    monkeypatch.setattr(text_batches, "BATCH_CHARACTER_COUNT", batch_size)
    assert_reference_fit(run_on_file(name, EQUIVALENT_FILES[name]))


def test_line_numbers_include_line_breaks_in_cells(run_on_file):
    assert "line 12" in run_on_file("t.csv", EQUIVALENT_FILES["notes.csv"] + "a,1,oops,\n").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("g,x,y,x\na,1,2,3\n", "2 columns named 'x'"),
        (
            REFERENCE_CSV.replace(".", ",").replace("004\n", "004,0\n").replace(",2,", ",2,0,"),
            "3 names",
        ),
        (REFERENCE_CSV.replace("1004.5", '"1004.5'), "line 3: a quote is not closed"),
        ("g;x;y\na;1;1.234\na;2;987\n", "line 2: y is 1.234, which may have decimals or thousands"),
        ('g,x,y\na,1,"1,234"\n', "--decimal"),
        (REFERENCE_CSV.replace("a", "ä").encode("cp1252"), "--encoding"),
        (gzip.compress(REFERENCE_CSV.encode(), mtime=0)[:-9], "cannot read"),
        (to_parquet(REFERENCE_FRAME)[:-9], "as Parquet"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected(run_on_file, content, message):
    exit_code, stdout, stderr = run_on_file("t.csv", content)
    assert (bool(exit_code), stdout) == (True, "")
    assert message in stderr


def test_options_resolve_ambiguity(run_on_file):
    ambiguous = "g;x;y\na;1;1.000\na;2;2.000\n"
    assert get_estimates(run_on_file("t.csv", ambiguous, "--decimal", ",").snapshot) == [0, 1000]
    assert get_estimates(run_on_file("t.csv", ambiguous, "--decimal", ".").snapshot) == [0, 1]
    assert_reference_fit(
        run_on_file("t.csv", REFERENCE_CSV.encode("utf-16"), "--encoding", "utf-16")
    )


def test_each_column_has_its_own_decimal_mark(run_on_file):
    assert get_estimates(run_on_file("t.csv", "g;x;y\na;0.500;1,5\na;1.500;2,500\n").snapshot) == [
        1,
        1,
    ]


def test_series_named_total_is_not_a_totals_row(run_on_file):
    assert run_on_file("t.csv", REFERENCE_CSV.replace("a,", "total,")).snapshot["fit"]["nobs"] == 5


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H.%M.%S",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M:%S,000",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M UTC",
        None,
    ],
)
def test_date_formats(run_on_file, date_format):
    times = [datetime.datetime(2020, 1, 11) + datetime.timedelta(hours=12 * i) for i in range(5)]
    column = [time.strftime(date_format) for time in times] if date_format else times
    frame = REFERENCE_FRAME.with_columns(t=pl.Series(column), y=pl.Series([2, 4, 5, 4, 5]))
    file = ("t.csv", frame.write_csv()) if date_format else ("t.parquet", to_parquet(frame))
    snapshot = run_on_file(*file, formula='y ~ trend("12h")', time="t").snapshot
    assert get_estimates(snapshot)[1] == pytest.approx(0.6)
    assert snapshot["event_time"] == "2020-01-13T00:00:00Z"


def test_ambiguous_date_order_requires_an_option(run_on_file):
    content = "g,x,y,t\na,1,2,01/02/2020\na,2,3,01/03/2020\n"
    assert "--date-order" in run_on_file("t.csv", content, time="t").err
    snapshot = run_on_file("t.csv", content, "--date-order", "dmy", time="t").snapshot
    assert snapshot["event_time"] == "2020-03-01T00:00:00Z"
    snapshot = run_on_file("t.csv", content, "--date-order", "mdy", time="t").snapshot
    assert snapshot["event_time"] == "2020-01-03T00:00:00Z"


@pytest.mark.parametrize(
    "first_text",
    ["2020-01-01 00:00:00", "2020-01-01T00:00:00.000Z", "2020-01-01 00:00", "2020-01-01", "x"],
)
def test_first_timestamp_does_not_affect_later_ones(first_text):
    seconds = {
        "1970-01-01 00:00:01": 1,
        "1970-01-01T00:00:01.5Z": 1.5,
        "1970-01-01T00:00:01.250Z": 1.25,
        "1970-01-01 01:00:02+01:00": 2,
        "1970-01-01 00:01": 60,
        "1970-01-02": 86400,
        "1970-02-30 00:00:00": None,
        "1970-01-01 00:00:01 or so": None,
        "9999-01-01 00:00:00": None,
    }
    expected = [NO_TIME if value is None else value * 10**9 for value in seconds.values()]
    cells = pl.Series([first_text, *seconds])
    times_ns, _ = DateParser("t.csv", None).parse_column("t", cells, np.arange(len(cells)))
    assert times_ns[1:].tolist() == expected
