"""`fit` and `replay` read times with no offset in the configured zone, in every file type."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from tests.cli.runner import run_cli
from tests.support.oracle import assert_matches_statsmodels

ZONE, FORMULA = "America/New_York", 'y ~ trend("1h")'
TIMES = [datetime(2026, 11, 1, 3, tzinfo=UTC) + timedelta(minutes=10 * i) for i in range(36)]
LOCAL_TIMES = [time.astimezone(ZoneInfo(ZONE)).replace(tzinfo=None) for time in TIMES]
HOURS = np.array([time.timestamp() / 3600 for time in TIMES])
READINGS = 2 * (HOURS - HOURS[0]) + np.random.default_rng(0).normal(0, 0.1, len(TIMES))


def format_times(date_format):
    return [time.strftime(date_format) for time in LOCAL_TIMES]


TIMES_BY_FILE_NAME = {
    "iso.jsonl": format_times("%Y-%m-%dT%H:%M:%S"),
    "iso.csv": format_times("%Y-%m-%d %H:%M"),
    "dotted.csv": format_times("%d.%m.%Y %H:%M"),
    "month-name.csv": format_times("%b %d %Y %I:%M %p"),
    "offset.csv": [time.strftime("%d.%m.%Y %H:%M +00:00") for time in TIMES],
    "naive.parquet": LOCAL_TIMES,
    "utc.parquet": TIMES,
}


def write_file(path, times, readings=READINGS):
    frame = pl.DataFrame({"t": times, "y": readings})
    writers = {
        ".jsonl": frame.write_ndjson,
        ".csv": frame.write_csv,
        ".parquet": frame.write_parquet,
    }
    writers[path.suffix](path)
    return path


def run_fit(path, *options):
    return run_cli("fit", path, FORMULA, "--time", "t", "--time-zone", ZONE, *options)


def run_replay(path):
    config = {"input": {"time": "t", "time_zone": ZONE}, "models": {"m": {"formula": FORMULA}}}
    (config_path := path.with_name("c.yaml")).write_text(json.dumps(config))
    return run_cli("replay", path, "-c", config_path)


@pytest.mark.parametrize("file_name", TIMES_BY_FILE_NAME)
def test_the_repeated_hour_is_resolved(tmp_path, file_name):
    path = write_file(tmp_path / file_name, TIMES_BY_FILE_NAME[file_name])
    for result in (run_fit(path, "--json"), run_replay(path)):
        assert_matches_statsmodels(result.snapshot, HOURS, READINGS, rel=1e-4)


def test_a_newest_first_file(tmp_path):
    path = write_file(tmp_path / "a.csv", TIMES_BY_FILE_NAME["iso.csv"][::-1], READINGS[::-1])
    for result in (run_fit(path, "--json"), run_replay(path)):
        assert_matches_statsmodels(result.snapshot, HOURS, READINGS, rel=1e-4)


def test_the_second_pass_has_the_same_times(tmp_path):
    path = write_file(tmp_path / "a.csv", TIMES_BY_FILE_NAME["iso.csv"])
    assert run_fit(path, "--residuals", tmp_path / "r.csv").status == 0
    expected = np.polyval(np.polyfit(HOURS - HOURS[0], READINGS, 1), HOURS - HOURS[0])
    assert pl.read_csv(tmp_path / "r.csv")["fitted"].to_list() == pytest.approx(expected)


def test_a_skipped_time_has_the_offset_before_the_transition(tmp_path):
    times = [f"2026-03-08 {clock}" for clock in ("00:30", "01:30", "02:30", "04:30")]
    path = write_file(tmp_path / "a.csv", times, [0, 1, 2, 3])
    assert run_fit(path, "--json").snapshot["fit"]["sse"] == pytest.approx(0, abs=1e-12)


def test_a_prediction_time_is_local(tmp_path):
    path = write_file(tmp_path / "a.csv", TIMES_BY_FILE_NAME["iso.csv"])
    points = ["--predict", "t=2026-11-02T07:00", "--predict", "t=2026-11-02T12:00Z"]
    local, utc = run_fit(path, "--json", *points).snapshot["predictions"]
    assert local["estimate"] == utc["estimate"]
    assert local["at"] == {"t": "2026-11-02T07:00"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--time", "t", "--time-zone", "Berlin"], "did you mean 'Europe/Berlin'?"),
        (["--time-zone", ZONE], "--time-zone needs --time"),
    ],
)
def test_invalid_options(tmp_path, options, message):
    result = run_cli("fit", write_file(tmp_path / "a.csv", LOCAL_TIMES), "y ~ 1", *options)
    assert (result.status, message in result.err) == (2, True)


@pytest.mark.parametrize(
    ("file_name", "invalid_time", "detail"),
    [
        ("iso.csv", "21-01-15T10:00:00Z", '"21-01-15T10:00:00Z", which does not show the order'),
        ("iso.jsonl", "21-01-15T10:00:00Z", '"21-01-15T10:00:00Z", which does not show the order'),
        ("dotted.csv", "15.01.0021 10:00", '"15.01.0021 10:00", not an ISO 8601 time'),
        ("naive.parquet", datetime(21, 1, 15, 10), '"0021-01-15T10:00:00.000", not an ISO'),
    ],
)
def test_a_year_that_would_overflow_is_rejected(tmp_path, file_name, invalid_time, detail):
    times = [*TIMES_BY_FILE_NAME[file_name], invalid_time]
    path = write_file(tmp_path / file_name, times, [*READINGS, 1.0])
    for result in (run_fit(path, "--json"), run_replay(path)):
        assert_matches_statsmodels(result.snapshot, HOURS, READINGS, rel=1e-4)
        assert detail in result.err


def test_a_number_too_large_for_its_unit_names_the_unit_that_fits(tmp_path):
    path = write_file(tmp_path / "a.csv", [int(time.timestamp()) * 1000 for time in TIMES])
    assert "the time unit that fits is ms" in run_fit(path, "--time-unit", "s").err
