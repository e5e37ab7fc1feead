from datetime import datetime, timedelta

import pytest

from streamreg.core.errors import UsageError
from streamreg.tools.config_inference import infer_input_settings
from tests.support.harness import ProcessorHarness

HEADER = b"sensor,temp,pressure"
ROWS = [b"a,20.5,101.1", b"a,21.0,101.4", b"b,22.5,100.9"]


@pytest.mark.parametrize(
    "preamble",
    [
        [HEADER],
        [b"Boiler report", HEADER],
        [b"Boiler report,,", b",,", HEADER],
        [b"sep=,", HEADER],
        [HEADER, b",C,kPa"],
    ],
)
def test_the_header_is_detected_among_titles_and_units(preamble):
    inferred = infer_input_settings([*preamble, *ROWS], [])
    assert inferred.settings["columns"] == ["sensor", "temp", "pressure"]
    assert inferred.readings == ["temp", "pressure"]


def test_lines_without_a_header_get_numbered_columns():
    assert infer_input_settings(ROWS, []).readings == ["column2", "column3"]


def test_a_header_without_rows_is_rejected():
    with pytest.raises(UsageError, match="with numbers"):
        infer_input_settings([HEADER], [])


@pytest.mark.parametrize(
    ("header", "template", "time"),
    [
        ("Date,Time", "{0:%d.%m.%Y,%H:%M}", "Date+Time"),
        ("b,site,a", "{0:%I:%M %p,north,%Y-%m-%d}", "a+b"),
        ("#YY,MM,DD,hh,mm", "{0:%y,%m,%d,%H,%M}", "#YY+MM+DD+hh+mm"),
        ("year,doy,hhmm", "{0:%Y,%j,%H%M}", "year+doy+hhmm"),
    ],
)
def test_a_time_in_several_columns_is_joined(header, template, time):
    times = [datetime(2025, 6, 30, 22, 15) + timedelta(hours=hour) for hour in range(4)]
    lines = [f"{header},level"]
    lines += [f"{template.format(each)},{3 * index}" for index, each in enumerate(times)]
    messages = list(map(str.encode, lines))
    inferred = infer_input_settings(messages, [])
    assert (inferred.settings["time"], inferred.readings) == (time, ["level"])
    harness = ProcessorHarness('level ~ trend("1h")', **inferred.settings)
    snapshot = harness.process_messages(messages).finish_input().snapshots["m/all"]
    assert snapshot["event_time"] == "2025-07-01T01:15:00Z"
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("header", "expected"),
    [("flow,speed", ["speed", "flow"]), ("flow,RECORD", ["flow"]), ("min,sec", ["sec", "min"])],
)
def test_the_predictor_is_a_rising_reading_or_else_time(header, expected):
    rows = [f"2025-06-0{day},{day % 3},{day},note {day % 2}" for day in range(1, 6)]
    inferred = infer_input_settings([each.encode() for each in [f"at,{header},Comment", *rows]], [])
    assert (inferred.readings, inferred.settings.get("series")) == (expected, None)
