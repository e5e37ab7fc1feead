"""`fit` leaves out rows with a wrong time, and keeps gross values but warns of them."""

import re

import numpy as np
import polars as pl
import pytest

from tests.cli.runner import run_cli
from tests.support.oracle import assert_matches_statsmodels

START_SECONDS, DAY_SECONDS = 1_790_000_000, 86_400
TREND_ARGUMENTS = 'y ~ trend("1h")', "--time", "t", "--time-unit", "s"
TIMES = START_SECONDS + 300 * np.arange(48)


def draw_readings(count, seed=0):
    return np.random.default_rng(seed).normal(21, 1, count)


def to_csv(**columns):
    return pl.DataFrame(columns).write_csv().encode()


def replace_values(values, rows, new_values):
    values = values.copy()
    values[rows] = new_values
    return values


def assert_fits_trend(result, times, readings):
    assert_matches_statsmodels(result.snapshot, times / 3600, readings, rel=1e-4)


WRONG_TIMES = {
    "1970": ([23], 4),
    "1970 first": ([0], 4),
    "1970 last": ([47], 4),
    "a day ahead": ([20], TIMES[20] + DAY_SECONDS),
    "a day ahead twice": ([20, 21], TIMES[20] + DAY_SECONDS),
    "reset": (list(range(10, 30)), 300 * np.arange(20)),
    "reset for good": (list(range(15, 48)), 300 * np.arange(33)),
    "set late": (list(range(20)), 300 * np.arange(20)),
}


@pytest.mark.parametrize("is_newest_first", [False, True])
@pytest.mark.parametrize("case", WRONG_TIMES)
def test_wrong_times_are_left_out_and_counted(case, is_newest_first):
    (rows, wrong_times), readings = WRONG_TIMES[case], draw_readings(48)
    step = -1 if is_newest_first else 1
    content = to_csv(t=replace_values(TIMES, rows, wrong_times)[::step], y=readings[::step])
    result = run_cli("fit", "-", *TREND_ARGUMENTS, "--json", stdin=content)
    assert_fits_trend(result, np.delete(TIMES, rows), np.delete(readings, rows))
    line_numbers = "|".join(str(range(2, 50)[::step][row]) for row in rows)
    assert f"48 rows read, {len(rows)} left out" in result.err
    assert re.search(f"wrong time .*, first on line ({line_numbers}): the time", result.err)


def test_later_passes_leave_out_the_same_rows(tmp_path):
    row_count, wrong_rows = 300_000, [3, 150_000, 299_999]
    times = replace_values(START_SECONDS + np.arange(row_count), wrong_rows, 4)
    (path := tmp_path / "a.csv").write_bytes(to_csv(t=times, y=draw_readings(row_count)))
    outputs = "--residuals", tmp_path / "r.csv", "--plot", tmp_path / "p.png"
    result = run_cli("fit", path, *TREND_ARGUMENTS, *outputs)
    assert "3 observations deleted" in result.out
    line_numbers = pl.read_csv(tmp_path / "r.csv")["line"].to_numpy()
    assert np.array_equal(line_numbers, np.delete(np.arange(row_count), wrong_rows) + 2)


def test_seconds_among_milliseconds_name_the_unit():
    content = to_csv(s=["a", "b"] * 48, t=np.outer(TIMES, [1000, 1]).ravel(), y=draw_readings(96))
    result = run_cli("fit", "-", *TREND_ARGUMENTS[:-1], "ms", "--by", "s", "--json", stdin=content)
    assert_fits_trend(result, TIMES, draw_readings(96)[::2])
    assert "the unit that fits is s" in result.err


@pytest.mark.parametrize(
    "arguments", [(*TREND_ARGUMENTS, "--clock-jumps", "keep"), ("y ~ 1", *TREND_ARGUMENTS[1:])]
)
def test_every_time_is_kept_on_request_or_if_no_formula_uses_it(arguments):
    content = to_csv(t=replace_values(TIMES, 23, 4), y=draw_readings(48))
    result = run_cli("fit", "-", *arguments, "--json", stdin=content)
    assert (result.snapshot["fit"]["nobs"], result.err) == (48, "")


def shuffle_times(times):
    return np.random.default_rng(1).permutation(times)


RIGHT_TIMES = {
    "elapsed": TIMES - START_SECONDS,
    "a gap of a month": TIMES + 30 * DAY_SECONDS * (np.arange(48) > 20),
    "shuffled": shuffle_times(TIMES),
    "shuffled periods": shuffle_times(TIMES + 400 * DAY_SECONDS * (np.arange(48) > 40)),
    "alternating periods": TIMES + 20 * DAY_SECONDS * (np.arange(48) % 2),
    "periods in any order": TIMES + 400 * DAY_SECONDS * np.repeat([1, 2, 0], 16),
}


@pytest.mark.parametrize("case", RIGHT_TIMES)
def test_right_times_in_any_order_are_kept(case):
    times, readings = RIGHT_TIMES[case], draw_readings(48)
    result = run_cli("fit", "-", *TREND_ARGUMENTS, "--json", stdin=to_csv(t=times, y=readings))
    assert_fits_trend(result, times, readings)
    assert result.err == ""


def test_1970_is_left_out_of_a_shuffled_file():
    times, readings = shuffle_times(TIMES), draw_readings(48)
    content = to_csv(t=replace_values(times, 9, 4), y=readings)
    result = run_cli("fit", "-", *TREND_ARGUMENTS, "--json", stdin=content)
    assert_fits_trend(result, np.delete(times, 9), np.delete(readings, 9))


def test_duplicates_are_kept():
    times, readings = TIMES.repeat(3), draw_readings(48).repeat(3)
    result = run_cli("fit", "-", *TREND_ARGUMENTS, "--json", stdin=to_csv(t=times, y=readings))
    assert_fits_trend(result, times, readings)


@pytest.mark.parametrize("row_count", [5, 20_000])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 1])
def test_a_gross_value_is_fitted_and_named(row_count, fraction):
    row = round(fraction * (row_count - 1))
    x, y = replace_values(draw_readings(row_count), row, 65535), draw_readings(row_count, 1)
    result = run_cli("fit", "-", "y ~ x", "--json", stdin=to_csv(x=x, y=y))
    assert_matches_statsmodels(result.snapshot, x, y, rel=1e-6)
    (warning,) = result.err.splitlines()
    assert warning.startswith(f"warning: line {row + 2}: x is 65535, an outlier")


def test_the_suggested_option_leaves_the_value_out():
    content = to_csv(x=draw_readings(50), y=replace_values(draw_readings(50, 1), 40, -999.9))
    option = run_cli("fit", "-", "y ~ x", stdin=content).err.split()[-1]
    result = run_cli("fit", "-", "y ~ x", option, "--json", stdin=content)
    assert (result.snapshot["fit"]["nobs"], "warning" in result.err) == (49, False)


def test_each_series_has_its_own_range():
    y = replace_values(draw_readings(200) * np.tile([1, 3000], 100), 100, 65535)
    content = to_csv(s=["a", "b"] * 100, y=y)
    (warning,) = run_cli("fit", "-", "y ~ 1", "--by", "s", stdin=content).err.splitlines()
    assert "line 102, series 'a': y is 65535" in warning


def test_only_the_worst_outliers_are_listed():
    y = replace_values(draw_readings(1000), np.arange(100, 900, 100), 1000 * np.arange(1, 9))
    warnings = run_cli("fit", "-", "y ~ 1", stdin=to_csv(y=y)).err.splitlines()
    assert [warning.split()[2] for warning in warnings[:5]] == [f"{i}02:" for i in range(4, 9)]
    assert warnings[5:] == ["warning: 3 more outliers are not listed"]


def test_a_level_that_persists_is_no_outlier():
    y = draw_readings(200) + 1000 * (np.arange(200) >= 100)
    content = to_csv(y=replace_values(y, 50, 1000))
    assert run_cli("fit", "-", "y ~ 1", stdin=content).err == ""
