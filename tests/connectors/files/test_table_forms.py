"""Tests logger and spreadsheet forms of tables: times, units, missing headers and LabVIEW files."""

import base64
import datetime
import io
import random
import zoneinfo

import numpy as np
import polars as pl
import pytest

from streamreg.connectors.files import text_batches
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.request import ColumnSelection, ParseOptions
from streamreg.connectors.files.sampling import sample_file
from streamreg.connectors.files.tables import open_table
from streamreg.core.columns import ValueKind
from streamreg.core.errors import StreamregError
from streamreg.formats.values import to_floats
from tests.cli.runner import get_estimates, run_cli

FUZZ_CASE_COUNT = 30
X, Y = [1.5, 2.0, 4.25, 5.0, 7.5, 8.0], [3.25, 4.5, 9.0, 10.75, 15.5, 18.0]
TIMES = [datetime.datetime(2024, 3, 13, 21, 10) + datetime.timedelta(hours=7 * i) for i in range(6)]


def format_rows(template, header=None):
    """Return a line of `template` for each row, with its x, y, time t and number n."""
    lines = [
        template.format(x=x, y=y, t=t, n=n, serial=to_serial(t), serial_day=int(to_serial(t)))
        for n, (x, y, t) in enumerate(zip(X, Y, TIMES, strict=True), 1)
    ]
    return "".join(line + "\n" for line in [*filter(None, [header]), *lines])


def to_serial(time):
    return (time - datetime.datetime(1899, 12, 30)) / datetime.timedelta(days=1)


def encode_text(text):
    return text.encode(errors="surrogateescape")


@pytest.fixture
def read_table(tmp_path):
    """Return a function that reads the named columns of a file's content, as lists."""

    def read_table(content, names=("x", "y"), time=None, file_name="t.txt", **options):
        path = tmp_path / file_name
        path.write_bytes(content if isinstance(content, bytes) else encode_text(content))
        selection, columns = ColumnSelection(names, (), time), {}
        with (
            InputFile(str(path)) as file,
            open_table(file, ParseOptions(time_name=time, **options), selection.names) as table,
        ):
            for batch in table.iter_batches(selection):
                rows = np.setdiff1d(range(len(batch.line_numbers)), list(batch.decoded.errors))
                columns.setdefault("line", []).extend(batch.line_numbers[rows].tolist())
                for name, column in batch.decoded.columns.items():
                    values = [None if np.isnan(each) else each for each in to_floats(column)]
                    if name == time and batch.time_unit:
                        times = column.integers.view("M8[ns]").astype("M8[us]").tolist()
                        values = np.where(column.has_kind(ValueKind.INTEGER), times, None)
                    columns.setdefault(name, []).extend(values[row] for row in rows)
        return columns

    return read_table


@pytest.mark.parametrize(
    ("names", "template"),
    [
        ("t", "{t:%m/%d/%y %I:%M:%S %p}"),
        ("t", "{t:%d/%m/%y %H:%M}"),
        ("t", "{t:%d.%m.%y %H:%M}"),
        ("t", "{t:%d-%m-%y %H:%M}"),
        ("t", "{t:%d-%b-%y %H:%M}"),
        ("t", "{t:%Y%m%d%H%M}"),
        ("t", "{serial}"),
        ("t", "{serial:.6f}"),
        ("date", "{serial:.5f}"),
        ("YY,MM,DD,hh,mm", "{t:%y,%m,%d,%H,%M}"),
        ("Y,M,D,h,m,s", "{t.year},{t.month},{t.day}.0,{t.hour},{t.minute},0.0"),
        ("day,month,year,clock", "{t:%d,%m,%y,%H:%M}"),
        ("month,day,year,hour,minute", "{t:%m,%d,%Y,%H,%M}"),
        ("year,doy,hhmm", "{t:%Y,%j},{t.hour}{t:%M}"),
        ("date,hour,minute", "{t:%Y%m%d},{t.hour},{t.minute}"),
        ("date,time", "{serial_day},{t:%H:%M}"),
        ("date,time,half", "{t:%m/%d/%y,%I:%M:%S,%p}"),
        ("date,time", "{t:%Y-%m-%d 00:00:00,%H:%M}"),
    ],
)
def test_time_forms(read_table, names, template):
    content, time = format_rows(template + ",{y}", names + ",v"), names.replace(",", "+")
    assert read_table(content, ["v"], time)[time] == TIMES


@pytest.mark.parametrize("template", ["{t:%y,%m,%d,%H,%M}", "{serial}"])
def test_time_zone_applies_to_joined_and_serial_times(read_table, template):
    names = "a,b,c,d,e" if "," in template else "t"
    time, zone = names.replace(",", "+"), zoneinfo.ZoneInfo("America/Denver")
    table = read_table(format_rows(template, names), [], time, time_zone=zone.key)
    assert table[time] == [each - zone.utcoffset(each) for each in TIMES]


@pytest.mark.parametrize(
    ("cells", "message", "options", "expected_date"),
    [
        ("24/03/13 24/03/14", "--date-order dmy or ymd", {"date_order": "ymd"}, "2024-03-13"),
        ("24-03-13 24-03-13", "--date-order dmy or ymd", {"date_order": "dmy"}, "2013-03-24"),
        ("01/02/99 01/03/99", "--date-order dmy or mdy", {"date_order": "mdy"}, "1999-01-02"),
        (
            "45364 45365.5",
            "line 2: t is 45364.*--serial-dates",
            {"has_serial_dates": True},
            "2024-03-13",
        ),
    ],
)
def test_ambiguous_time_names_its_option(read_table, cells, message, options, expected_date):
    content = "t,y\n" + "".join(f"{cell},1\n" for cell in cells.split())
    with pytest.raises(StreamregError, match=message):
        read_table(content, ["y"], "t")
    assert str(read_table(content, ["y"], "t", **options)["t"][0].date()) == expected_date


@pytest.mark.parametrize(
    ("name", "offset_minutes"),
    [
        ("Date Time, GMT-05:00", -300),
        ("time (UTC+5:30)", 330),
        ("Zeit GMT +0100", 60),
        ("time_utc", 0),
        ("time Etc/GMT+5", 540),
        ("outcome", 540),
    ],
)
def test_an_offset_in_the_name_precedes_the_time_zone(read_table, name, offset_minutes):
    table = read_table(format_rows("{t};{y}", f"{name};y"), ["y"], name, time_zone="Asia/Tokyo")
    assert table[name] == [each - datetime.timedelta(minutes=offset_minutes) for each in TIMES]


@pytest.mark.parametrize(("second_date", "warning_count"), [("24/03/13", 1), ("25/03/13", 0)])
def test_a_year_that_may_be_first_gives_one_warning(tmp_path, second_date, warning_count):
    (path := tmp_path / "t.csv").write_text(
        f"t,y\n24/03/13 1:00,1\n24/03/13 2:00,3\n{second_date} 3:00,4\n"
    )
    result = run_cli("fit", path, "y ~ trend()", "--time", "t")
    assert (result.status, result.err.count("--date-order ymd")) == (0, warning_count)


def test_numbers_with_a_time_unit_are_not_dates(read_table):
    table = read_table(format_rows("{serial},{y}", "date,y"), ["y"], "date", time_unit="s")
    assert table["date"] == list(map(to_serial, TIMES))


@pytest.mark.parametrize(
    ("template", "invalid_time"), [("{serial}", "7"), ("{t:%d/%m/%Y %H:%M}", "03/25/2024 10:00")]
)
def test_a_late_time_of_another_form_is_left_out(tmp_path, monkeypatch, template, invalid_time):
    monkeypatch.setattr(text_batches, "BATCH_CHARACTER_COUNT", 60)
    (path := tmp_path / "t.csv").write_text(
        format_rows(template + ",{y}", "t,y") + f"{invalid_time},0\n"
    )
    result = run_cli(
        "fit", path, 'y ~ trend("7h")', "--time", "t", "--clock-jumps", "keep", "--json"
    )
    assert get_estimates(result.snapshot)[1] == pytest.approx(np.polyfit(range(6), Y, 1)[0])
    assert f'first on line 8: t is "{invalid_time}' in result.err


def test_parquet_zone_may_be_an_offset(read_table):
    times = pl.Series(TIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Israel")
    pl.DataFrame({"t": times, "y": Y}).write_parquet(stream := io.BytesIO())
    schema = pl.read_parquet_metadata(stream.getvalue())["ARROW:schema"].encode()
    # Polars cannot write this zone, so a name of the same length is replaced.
    new_schema = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert new_schema != schema
    content = stream.getvalue().replace(schema, new_schema)
    assert read_table(content, ["y"], "t", time_zone="Asia/Tokyo")["t"] == TIMES


LABVIEW_HEADER = "LabVIEW Measurement\t\nSeparator\tTab\nX_Columns\t%s\n***End_of_Header***\t\n\t\n"
LABVIEW_SEGMENT = (
    "Channels\t2\t\nSamples\t3\t3\nX0\t%s\t0\nDelta_X\t0.25\t0.25\n***End_of_Header***\t\t\n"
)
LABVIEW_NAMES = "X_Value\tx\ty\tComment"
LABVIEW_ROWS = format_rows("\t{x}\t{y}").splitlines(keepends=True)
LABVIEW_FILE = "".join(
    [
        LABVIEW_HEADER % "No",
        *(LABVIEW_SEGMENT % 0, LABVIEW_NAMES + "\n", *LABVIEW_ROWS[:3]),
        "***Start_Special***\nPacket_Notes\n7\t8\t9\n***End_Special***\n\n",
        *(LABVIEW_SEGMENT % 10, LABVIEW_NAMES + "\n", *LABVIEW_ROWS[3:5]),
        LABVIEW_ROWS[5].replace("\n", '\t"stop\n'),
    ]
)
EQUIVALENT_FILES = {
    "write.table": format_rows('"{n}" {x} {y}', '"x" "y"'),
    "write.table, commas": format_rows('"row {n}",{x},{y}', '"x","y"'),
    "write.table, no quotes": format_rows("{n}{n}\t{x}\t{y}", "x\ty"),
    "write.table, words": format_rows("site {n}\t{x}\t{y}", "x\ty"),
    "quoted header, short rows": format_rows("{x},{y}", '"x","y","Host Connected","Stopped"'),
    "labview, cp1252 header": LABVIEW_FILE.replace("Samples", "Y_Unit_Label\t\udcb0C\nSamples"),
    "write.csv": format_rows('"{n}",{x},{y}', '"","x","y"'),
    "commented header": format_rows("{x} {y}", "# x y"),
    "commented header, commas": format_rows("{x},{y}", "# x,y"),
    "no comments": format_rows("{x},{y}", "x,y,Remarks"),
    "one full row": format_rows("{x},{y}", "x,y,battery,state").replace("4.5", "4.5,3,ok"),
    "units": format_rows("{x} kW,{y}°C", "x,y").replace("9.0°C", "9.0\u00a0℃"),
    "currency and percent": format_rows("${x};{y} %", "x;y").replace(".", ","),
    "any word as unit": format_rows("{x} widgets,{y}m³/h", "x,y"),
    "labview": LABVIEW_FILE,
    "labview, decimal commas": LABVIEW_FILE.replace(".", ",").replace("\n", "\r\n"),
    "labview, commas": LABVIEW_FILE.replace("\t", ","),
    "labview, long header": LABVIEW_FILE.replace("Samples", "Notes\tx\n" * 300 + "Samples", 1),
    "labview, two X columns": LABVIEW_HEADER % "Multi"
    + LABVIEW_SEGMENT % 0
    + format_rows("{n}\t{x}\t{n}\t{y}", "X_Value\tx\tX_Value\ty\tComment"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_have_the_same_values(read_table, name):
    table = read_table(EQUIVALENT_FILES[name])
    assert (table["x"], table["y"]) == (X, Y)


@pytest.mark.parametrize("name", ["write.table", "commented header", "no comments", "labview"])
def test_concatenated_files_have_the_same_values(read_table, name):
    table = read_table(EQUIVALENT_FILES[name] * 2)
    assert (table["x"], table["y"]) == (X * 2, Y * 2)


def test_labview_x_values_follow_each_segment(read_table):
    table = read_table(LABVIEW_FILE, ["X_Value"])
    assert table == {"X_Value": [0, 0.25, 0.5, 10, 10.25, 10.5], "line": [12, 13, 14, 26, 27, 28]}


def format_dated_segments(second_x0):
    """Return LABVIEW_FILE with segments that start at 21:10:00.5 and at 21:11:00.5."""
    content = LABVIEW_FILE.replace("X0\t10", f"X0\t{second_x0}")
    for minute in (10, 11):
        tags = f"Date\t2024/03/13\nTime\t21:{minute}:00,5000000000000000001"
        content = content.replace("Samples\t3\t3", tags, 1)
    return content


@pytest.mark.parametrize(("second_x0", "second_start_seconds"), [(0, 60), (10, 10)])
def test_labview_times_count_from_the_header(read_table, second_x0, second_start_seconds):
    content = format_dated_segments(second_x0)
    elapsed = [start + 0.25 * index for start in (0, second_start_seconds) for index in range(3)]
    assert read_table(content, [], "X_Value", time_unit="s")["X_Value"] == elapsed
    expected = [TIMES[0] + datetime.timedelta(seconds=0.5 + each) for each in elapsed]
    assert read_table(content, [], "X_Value")["X_Value"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_rows("{x},{y}"), "no column 'x'.*--columns a,b,c"),
        (format_rows("{x} {y}"), "no column 'x'.*--columns a,b,c"),
        (format_rows("{x} {y} 5", "x y"), "more or fewer names.*--columns a,b,c"),
        (format_rows("{n},{n},5", "x,y"), "2 names, but rows such as line 2 have 3"),
        (format_rows("{x},{y}", "x,Temp, C,y"), "4 names, but rows such as line 2 have 2"),
        (format_rows("{x},{y} W", "x,y") + "9,1 kW\n", "line 8: y has mixed units, W and kW"),
        ("x,y\n1,20C\n2,70F\n", "line 3: y has mixed units, C and F"),
        (LABVIEW_FILE.replace("stop", "arr\udceat"), "--encoding cp1252"),
        (LABVIEW_FILE + "Channels\t2\n1\t2\t3\n", "line 29: the header block has no"),
    ],
)
def test_ambiguous_file_is_refused(read_table, content, message):
    with pytest.raises(StreamregError, match=message):
        read_table(content)


def test_a_unit_applies_across_batches(read_table, monkeypatch):
    monkeypatch.setattr(text_batches, "BATCH_CHARACTER_COUNT", 40)
    with_unit = format_rows("{x},{y} W", "x,y")
    assert read_table(with_unit.replace("\n", "\n" + "9,off\n" * 20, 1))["y"][20:] == Y
    with pytest.raises(StreamregError, match="line 8: y has mixed units, W and kW"):
        read_table(with_unit + "9,1 kW\n" * 20)
    assert read_table(with_unit + "9,7\n" * 20 + "9,0\n9,off\n")["y"] == [*Y, *[None] * 20, 0, None]
    assert read_table(format_rows("{x},{y}", "x,y") + "9,1 kW\n" * 20)["y"] == [*Y, *[None] * 20]


@pytest.mark.parametrize(
    "cells", ["A1,B2", "1st,2nd,4th,5th", "2B,3B", "1A,1B,2A", "1 North,2 South", "1/2/27,1/2/27"]
)
def test_labels_are_not_numbers_with_a_unit(read_table, cells):
    content = "x,y\n" + "".join(f"{cell},1\n" for cell in cells.split(","))
    assert set(read_table(content)["x"]) == {None}


@pytest.mark.parametrize(
    ("levels", "term"), [("1st 2nd", "g"), ("2B None", "g"), ("12V 1kV", "factor(g)")]
)
def test_labels_are_levels_beside_a_column_with_a_unit(levels, term):
    first, second = levels.split()
    content = f"g,y\n{first},1 kg\n{second},5 kg\n{first},3 kg\n{second},9 kg\nNA,99 kg\n"
    snapshot = run_cli("fit", "-", f"y ~ {term}", "--json", stdin=content.encode()).snapshot
    assert get_estimates(snapshot) == pytest.approx([2, 5])


@pytest.mark.parametrize(
    "content",
    [
        format_rows("a,{x},{y}"),
        format_rows("a;{x};{y};").replace(".", ","),
        format_rows("  a   {x}  {y}", "Logger output"),
        format_rows("a,{x},{y}", "site,Load,Strain"),
        format_rows("{y},{x}", "y,x"),
    ],
)
def test_column_names_apply_unless_a_header_has_them(read_table, content):
    table = read_table(content, column_names=["", "x", "y"])
    assert (table["x"], table["y"]) == (X, Y)


def test_an_empty_first_column_needs_no_name(read_table):
    assert read_table("".join(LABVIEW_ROWS), column_names=["x", "y"])["y"] == Y


def test_commands_read_a_file_with_no_header(tmp_path):
    (path := tmp_path / "rows.dat").write_text(format_rows("{x} {y}") + "9 NA\n")
    config = tmp_path / "config.yaml"
    config.write_text("input: {format: csv, columns: [x, y]}\nmodels: {m: {formula: y ~ x}}")
    fitted = run_cli("fit", path, "y ~ x", "--columns", "x,y", "--json")
    replayed = run_cli("replay", path, "-c", config)
    for result in (fitted, replayed):
        assert get_estimates(result.snapshot) == pytest.approx(np.polyfit(X, Y, 1)[::-1])
        assert "line 7" in result.err
        assert "pair_within" not in result.err
    refused = run_cli("fit", path, "y ~ x", "--columns", "x,y,z")
    assert "has 3 names, but rows such as line 1 have 2 fields" in refused.err


@pytest.mark.parametrize("name", ["write.table", "commented header", "units", "labview"])
def test_the_sample_for_init_is_plain_text(tmp_path, name):
    (path := tmp_path / "t.txt").write_text(EQUIVALENT_FILES[name])
    sample = pl.read_csv(b"\n".join(sample_file(str(path), ParseOptions(), 200)), separator="\t")
    assert (sample["x"].to_list(), sample["y"].to_list()) == (X, Y)


FUZZ_TOKENS = [*'\t\n ,;"#%/-.0$', "99999", "1e999", "°C", "X_Value", "Channels", "x", "NA", "\x00"]
FUZZ_FILES = [
    *((content, None) for content in EQUIVALENT_FILES.values()),
    (format_dated_segments(0), "X_Value"),
    (format_rows("{serial},{x},{y}", "t,x,y"), "t"),
    (format_rows("{t:%d/%m/%y},{x},{y}", "t,x,y"), "t"),
    (format_rows("{t:%Y%m%d},{x},{y}", "t,x,y"), "t"),
    (format_rows("{t:%y %m %d %H} {x} {y}", "a b c d x y"), "a+b+c+d"),
    (format_rows("{t:%Y,%j,%H%M},{x},{y}", "a,doy,hhmm,x,y"), "a+doy+hhmm"),
]


def test_mutated_files_are_read_or_refused(read_table, tmp_path):
    generator, read_count = random.Random(20), 0
    for _ in range(FUZZ_CASE_COUNT):
        content, time = generator.choice(FUZZ_FILES)
        for _ in range(generator.randint(1, 6)):
            start = generator.randrange(len(content) + 1)
            end = start + generator.choice([0, 1, 1, 3, 30])
            content = content[:start] + generator.choice(FUZZ_TOKENS) + content[end:]
        column_names = generator.choice([(), (), ("x", "y"), ("", "x", "y")])
        try:
            read_count += bool(read_table(content, time=time, column_names=column_names))
            sample_file(str(tmp_path / "t.txt"), ParseOptions(), 200)
        except StreamregError as error:
            assert "cannot read" not in str(error), content  # noqa: PT017
    assert read_count > FUZZ_CASE_COUNT / 4
