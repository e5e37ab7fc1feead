"""Messages, files, the library and HTTP parse timestamps identically."""

import calendar
import datetime
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.api.time_values import to_time_ns, to_times_ns
from streamreg.connectors.files.dates import DateParser
from streamreg.core import binary_arrays
from streamreg.core.columns import build_number_column, build_text_column
from streamreg.core.errors import UsageError
from streamreg.core.timestamps import NO_TIME, format_timestamps, parse_timestamp, parse_timestamps
from streamreg.formats import values
from tests.support.bounds_checks import run_with_bounds_checks

VALID_TIMESTAMPS = {
    "2027-01-15T08:00:00Z": "2027-01-15T08:00:00",
    "2027-01-15t08:00:00z": "2027-01-15T08:00:00",
    " 2027-01-15 08:00:00 UTC\r\n": "2027-01-15T08:00:00",
    "2027-01-15T08:00:00.123456789Z": "2027-01-15T08:00:00.123456789",
    "2027-01-15T08:00:00.1234567899Z": "2027-01-15T08:00:00.123456789",
    "2027-01-15T08:00:00,5": "2027-01-15T08:00:00.5",
    "2027-01-15T08:30": "2027-01-15T08:30",
    "2027-01-15T08": "2027-01-15T08:00",
    "2027-01-15": "2027-01-15",
    "20270115": "2027-01-15",
    "20270115T083005Z": "2027-01-15T08:30:05",
    "2027-01-15T08:00:00+01": "2027-01-15T07:00",
    "2027-01-15 08:00:00 +0530": "2027-01-15T02:30",
    "2027-01-15T08:00-05:00": "2027-01-15T13:00",
    "2027-01-15T08:00:00\u221205:00": "2027-01-15T13:00",
    "1890-01-15T08:00:00+00:19:32": "1890-01-15T07:40:28",
    "2027-01-15-05:00": "2027-01-15T05:00",
    "2027-W03-5": "2027-01-22",
    "2027W035T08": "2027-01-22T08:00",
    "2027-W03": "2027-01-18",
    "2026-W53-7": "2027-01-03",
    "2027-01-15T24:00:00": "2027-01-16",
    "2016-12-31T23:59:60.5Z": "2017-01-01T00:00:00.5",
    "2027-1-5T8:0:7Z": "2027-01-05T08:00:07",
    "2000-02-29": "2000-02-29",
    "1969-12-31T23:59:59.75Z": "1969-12-31T23:59:59.75",
    "1679-01-01": "1679-01-01",
    "2261-12-31T23:59:59-23:59": "2262-01-01T23:58:59",
}
INVALID_TIMESTAMPS = [
    *("", "noon", "2027", "2027-015", "2027-01-15T", "2027-01-15T08:", "2027-01-15T08:3"),
    *("2027-00-15", "2027-13-15", "2027-01-00", "2027-04-31", "2027-02-29", "2100-02-29"),
    *("2027-W00", "2027-W53", "2027-W03-0", "2027-W03-8"),
    *("2027-01-15T25:00", "2027-01-15T08:60", "2027-01-15T08:00:61", "2027-01-15T08:00:00."),
    *("2027-01-15T24:01", "2027-01-15T24:00:00.5", "2027-01-15T08.5", "2027-01-15_08:00"),
    *("2027-01-15T08:00+24:00", "2027-01-15T08:00+1", "2027-01-15T08:00+01:", "2027-01-15T08 CET"),
    *("2027-01-15T08:00:00Z or so", "2027-01-15T08:00:00Z\0", "\uff12027-01-15"),
    *("1677-12-31", "2262-01-01", "9999-01-01", "0021-01-15T10:00:00Z"),
]
DATETIMES = st.datetimes(datetime.datetime(1679, 1, 1), datetime.datetime(2261, 12, 31))


def parse_in_message(text):
    return values.to_times_ns(
        build_text_column(binary_arrays.from_list([text.encode()])), None
    ).item()


def parse_in_file(text):
    times_ns, _ = DateParser("t.csv", None).parse_column("t", pl.Series([text]), np.array([2]))
    return times_ns.item()


def parse_in_library_batch(text):
    return to_times_ns("t", np.array([text], object), None).item()


def parse_in_library_row_or_request(text):
    """learn_one and the HTTP parameter `time` make this call."""
    return to_time_ns("t", text, None)


COLUMN_PARSERS = [parse_in_message, parse_in_file]
RAISING_PARSERS = [parse_in_library_batch, parse_in_library_row_or_request]


@pytest.mark.parametrize("text", VALID_TIMESTAMPS)
def test_all_inputs_agree_on_a_valid_timestamp(text):
    expected_ns = np.datetime64(VALID_TIMESTAMPS[text], "ns").astype(np.int64)
    assert {parse(text) for parse in COLUMN_PARSERS + RAISING_PARSERS} == {expected_ns}


@pytest.mark.parametrize("text", INVALID_TIMESTAMPS)
def test_all_inputs_reject_an_invalid_timestamp(text):
    assert {parse(text) for parse in COLUMN_PARSERS} == {NO_TIME}
    for parse in RAISING_PARSERS:
        with pytest.raises(UsageError, match=r"t has the value .* not an ISO 8601 time"):
            parse(text)


@pytest.mark.parametrize(
    "text",
    [
        *("31.01.2027", "2027/01/31", "31 Jan 2027", "2027-1-31", "1/31/2027"),
        *("2027-01-31T01:00+01:00[Europe/Paris]", "2027-01-31 00:00:00 +0000 UTC"),
    ],
)
def test_all_inputs_agree_on_other_forms(text):
    times_ns = {parse(text) for parse in COLUMN_PARSERS + RAISING_PARSERS}
    assert times_ns == {parse_timestamp("2027-01-31")}


@pytest.mark.parametrize("text", ["01/02/2027", "21-01-15T10:00:00Z"])
def test_no_input_guesses_the_date_order(text):
    assert parse_in_message(text) == NO_TIME
    with pytest.raises(UsageError, match="--date-order"):
        parse_in_file(text)
    for parse in RAISING_PARSERS:
        with pytest.raises(UsageError, match="order of day, month and year"):
            parse(text)


@given(DATETIMES, st.integers(-86_399, 86_399), st.sampled_from("T "))
def test_parser_matches_the_standard_library(local_time, offset_seconds, separator):
    time = local_time.replace(tzinfo=datetime.timezone(datetime.timedelta(seconds=offset_seconds)))
    expected_ns = calendar.timegm(time.utctimetuple()) * 10**9 + time.microsecond * 1000
    assert parse_timestamp(time.isoformat(separator)) == expected_ns


def test_every_calendar_date_and_week_date():
    days = np.arange("1679-01-01", "2262-01-01", dtype="datetime64[D]")
    expected_ns = days.astype("datetime64[ns]").view(np.int64)
    for date_format in ("%Y-%m-%d", "%G-W%V-%u"):
        texts = pl.Series(days[:-7]).dt.strftime(date_format).cast(pl.Binary).to_list()
        assert np.array_equal(parse_timestamps(binary_arrays.from_list(texts)), expected_ns[:-7])


@given(st.integers(-9 * 10**18, 9 * 10**18))
def test_formatted_timestamps_round_trip(time_ns):
    (text,) = format_timestamps(np.array([time_ns]))
    assert parse_timestamp(text) == time_ns


def test_library_accepts_date_and_datetime_objects():
    expected_ns = parse_timestamp("2027-01-15")
    assert to_time_ns("t", datetime.date(2027, 1, 15), None) == expected_ns
    assert to_time_ns("t", datetime.datetime(2027, 1, 15), None) == expected_ns
    assert to_time_ns("t", np.datetime64("2027-01-15"), None) == expected_ns
    assert to_time_ns("t", np.datetime64("NaT", "ns"), None) == NO_TIME


def fuzz_parser(text_count):
    """Compare both kernels on truncated and mutated timestamps, which are adjacent in memory."""
    rng, seeds, texts = random.Random(1), list(VALID_TIMESTAMPS), []
    for _ in range(text_count):
        characters = list(rng.choice(seeds)[: rng.randrange(40)])
        for _ in range(rng.randrange(3) if characters else 0):
            characters[rng.randrange(len(characters))] = rng.choice("019-+:., TWZ\0\u2212")
        texts.append("".join(characters))
    times_ns = parse_timestamps(binary_arrays.from_list([*map(str.encode, texts), None]))
    assert times_ns.tolist() == [*map(parse_timestamp, texts), NO_TIME]


def test_fuzzed_timestamps_stay_within_bounds():
    run_with_bounds_checks(fuzz_parser, 50_000)


def test_parsing_text_does_not_import_polars():
    script = """
import sys
from streamreg import OnlineOLS
OnlineOLS("y ~ trend()", time="t").learn_one({"t": "2027-01-15 08:00:00 UTC"}, 1.0)
assert "polars" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize(
    ("value", "unit_ns", "expected_ns"),
    [
        (1790000000.1, 10**9, 1790000000_100000000),
        (1790000000.123456, 10**9, 1790000000_123456000),
        (1790000000123.456, 10**6, 1790000000_123456000),
        (1790000000.0, 10**9, 1790000000_000000000),
        (1.000000001, 10**9, 1_000000001),
        (-0.25, 10**9, -250000000),
    ],
)
def test_all_inputs_agree_on_a_fractional_number(value, unit_ns, expected_ns):
    assert values.to_times_ns(build_number_column(np.array([value])), unit_ns).tolist() == [
        expected_ns
    ]
    assert to_times_ns("t", [value], unit_ns).tolist() == [expected_ns]
    assert to_time_ns("t", value, unit_ns) == expected_ns


YEAR_21 = np.array(["0021-01-15T10:00:00"], "datetime64[s]")


@pytest.mark.parametrize(
    "times",
    [
        [YEAR_21[0], np.datetime64("2027-01-15", "ns")],
        pd.Series(YEAR_21).dt.tz_localize("UTC"),
        pl.Series(YEAR_21.astype("datetime64[ms]")),
        np.array([2**62], "datetime64[Y]"),
        np.array([-(2**63)]),
        [10**400],
    ],
)
def test_library_rejects_a_time_that_would_overflow(times):
    with pytest.raises(UsageError, match="outside the years 1679 to 2261"):
        to_times_ns("t", times, 10**9)


@pytest.mark.parametrize(("exponent", "unit"), [(3, "ms"), (6, "us"), (9, "ns")])
def test_library_names_the_unit_that_fits(exponent, unit):
    with pytest.raises(UsageError, match=f'fits time_unit="{unit}"'):
        to_time_ns("t", 1_790_000_000 * 10**exponent, 10**9)
