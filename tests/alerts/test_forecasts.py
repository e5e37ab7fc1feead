"""Thresholds, the `crossing` of snapshots, and the crossing rule."""

from datetime import datetime

import msgspec
import numpy as np
import pytest
from pydantic import ValidationError
from scipy import signal, stats

from streamreg.alerts.messages.formatting import format_limit
from streamreg.state import codec
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

START_SECONDS, HOUR_SECONDS = 1_700_006_400, 3600
TREND = 'y ~ trend("1h")'
WINDOWS = [None, {"half_life": "300h"}, {"sliding": "600h"}, {"rows": 400}]


def create_harness(threshold, within=None, formula=TREND, **model):
    alerts = {"due": {"when": "crossing", "within": within}} if within else {}
    model |= {"threshold": threshold, "alerts": alerts}
    return ProcessorHarness(formula, model=model, series="s", time="t", time_unit="s")


def replay_rows(harness, y, hours=None, x=None, series="a"):
    hours = np.arange(len(y)) if hours is None else hours
    rows = zip(hours, hours if x is None else x, y, strict=True)
    messages = [
        encode_message(s=series, t=START_SECONDS + round(h * HOUR_SECONDS), x=float(a), y=float(b))
        for h, a, b in rows
    ]
    return harness.process_messages(messages).finish_input()


def get_crossing(harness):
    return harness.snapshots["m/a"]["crossing"]


def parse_hours(text):
    return (datetime.fromisoformat(text).timestamp() - START_SECONDS) / HOUR_SECONDS


def list_transitions(harness):
    return [(alert["state"], parse_hours(alert["event_time"])) for alert in harness.alerts]


def simulate_noise(shape, sd, seed=0):
    return np.random.default_rng(seed).normal(0, sd, shape)


def test_a_straight_line_has_the_least_squares_date_and_fiellers_interval():
    hours = np.arange(200.0)
    y = 0.01 * hours + 0.2 * (-1) ** hours
    crossing = get_crossing(replay_rows(create_harness(8), y))
    line = stats.linregress(hours, y)
    assert parse_hours(crossing["time"]) == pytest.approx((8 - line.intercept) / line.slope)
    # At each bound the line's margin just reaches the threshold.
    for bound in map(parse_hours, (crossing["earliest"], crossing["latest"])):
        std_error = line.stderr * np.hypot(hours.std(), bound - hours.mean())
        margin = stats.t.ppf(0.975, 198) * std_error
        assert abs(line.intercept + line.slope * bound - 8) == pytest.approx(margin, rel=0.01)
    assert (crossing["state"], crossing["curved"]) == ("approaching", False)
    assert (parse_hours(crossing["since"]), "value" in crossing) == (0, False)


def test_the_bounds_cover_the_date_under_autocorrelation():
    shocks, harness = simulate_noise((60, 350), 0.19**0.5), create_harness(30)
    for series, noise in enumerate(signal.lfilter([1], [1, -0.9], shocks)[:, 50:]):
        replay_rows(harness, np.arange(300) / 15 + noise, series=series)
    crossings = [snapshot["crossing"] for snapshot in harness.snapshots.values()]
    # Classical bounds would cover about 21.
    assert sum(parse_hours(c["earliest"]) < 450 < parse_hours(c["latest"]) for c in crossings) >= 53


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("threshold", "start", "slope", "state", "expected_hours"),
    [
        (90, 50, 0.02, "approaching", 2000),
        (10, 50, -0.02, "approaching", 2000),
        (90, 50, -0.02, "receding", None),
        ({"below": 10}, 50, 0.02, "receding", None),
        (90, 50, 0, "undetermined", None),
        (68, 50, 0.02, "reached", 900),
        ({"above": 10}, 50, -0.02, "reached", None),
    ],
)
def test_states(window, threshold, start, slope, state, expected_hours):
    y = start + slope * np.arange(1000) + 0.1 * (-1) ** np.arange(1000)
    harness = replay_rows(create_harness(threshold, "10h", window=window), y)
    crossing = get_crossing(harness)
    assert (crossing["state"], len(harness.alerts)) == (state, state == "reached")
    assert (crossing["time"] and parse_hours(crossing["time"])) == (
        expected_hours and pytest.approx(expected_hours, rel=1e-3)
    )
    assert parse_hours(crossing["since"]) == 1000 - harness.snapshots["m/a"]["fit"]["nobs"]


def test_the_initial_side_outlasts_the_window_a_restart_and_a_noisy_first_row():
    y = np.linspace(7, 16, 600) + simulate_noise(600, 0.4)
    y[0] = 8.1
    harness = replay_rows(create_harness(8, window={"sliding": "120h"}), y)
    crossing = get_crossing(save_state(harness).restore(ProcessorHarness(config=harness.config)))
    assert (crossing["state"], crossing["time"]) == ("reached", None)


@pytest.mark.parametrize(
    ("response", "invert"),
    [
        ("log(y)", np.exp),
        ("log10(y)", lambda z: 10**z),
        ("log1p(y / 2)", lambda z: 2 * np.expm1(z)),
        ("sqrt(y)", np.square),
        ("exp(y)", np.log),
        ("I(3 - 100 * y)", lambda z: (3 - z) / 100),
        ("I(1 / y)", np.reciprocal),
    ],
)
def test_the_threshold_is_in_the_unit_of_the_field(response, invert):
    y, level = invert(1 + np.arange(100) / 100), float(invert(np.float64(2.2)))
    side = "above" if level > y[0] else "below"
    harness = create_harness({side: level}, "30h", f'{response} ~ trend("1h")')
    assert parse_hours(get_crossing(replay_rows(harness, y))["time"]) == pytest.approx(120)
    assert f"The trend of y reaches {format_limit(level)} in 1.2" in harness.alerts[0]["message"]


def test_the_threshold_of_an_absolute_value_is_a_magnitude():
    harness = create_harness(2.2, "30h", 'abs(y) ~ trend("1h")')
    crossing = get_crossing(replay_rows(harness, -1 - np.arange(100) / 100))
    assert parse_hours(crossing["time"]) == pytest.approx(120)


@pytest.mark.parametrize("window", WINDOWS)
def test_each_cleanup_resolves_the_alert_and_restarts_the_forecast(window):
    y = np.tile(30 + np.arange(540) / 10, 4) + simulate_noise(2160, 0.3)
    harness = replay_rows(create_harness(90, "150h", window=window), y)
    states, hours = zip(*list_transitions(harness), strict=True)
    assert states == ("firing", "resolved") * 3 + ("firing",)
    assert hours[::2] == pytest.approx(450 + 540 * np.arange(4), abs=30)
    assert hours[1::2] == pytest.approx(540 * np.arange(1, 4) + 25, abs=25)
    crossing = get_crossing(harness)
    assert parse_hours(crossing["time"]) == pytest.approx(2220, abs=3)
    assert (parse_hours(crossing["since"]) >= 1620, crossing["curved"]) == (True, False)


@pytest.mark.parametrize("within", [30, "15h"])
def test_accelerating_wear_is_warned_in_time_along_a_counter(within):
    harness = create_harness({"above": 1, "along": "x"}, within, "y ~ x")
    lifetimes = [*range(130, 360, 25), 5000]
    for lifetime in lifetimes:
        cycles = np.arange(lifetime)
        y = np.exp((cycles - lifetime) / 50) + simulate_noise(lifetime, 0.06, lifetime)
        replay_rows(harness, y, cycles / 2, cycles, series=lifetime)
    assert [(alert["series"], alert["state"]) for alert in harness.alerts] == [
        (str(lifetime), "firing") for lifetime in lifetimes
    ]
    for lifetime, (_, hours) in zip(lifetimes, list_transitions(harness), strict=True):
        assert 5 <= lifetime - 2 * hours <= 60
        crossing = harness.snapshots[f"m/{lifetime}"]["crossing"]
        assert crossing["value_low"] < crossing["value"] < crossing["value_high"]
        assert crossing["value"] == pytest.approx(lifetime, abs=12)
        assert (crossing["time"], crossing["curved"]) == (None, True)


def test_along_needs_no_time_and_the_alert_has_the_snapshots_forecast():
    rule = {"when": "crossing", "within": 30.5}
    model = {"threshold": {"below": 0, "along": "x"}, "alerts": {"due": rule}}
    harness = ProcessorHarness("y ~ x", model=model)
    assert not harness.config.needs_time("m")
    harness.process_messages([encode_message(x=x, y=200 - 2 * x) for x in range(71)]).finish_input()
    (alert,) = harness.alerts
    assert (alert["value"], alert["limit"]) == (pytest.approx(30), 30.5)
    assert alert["message"].endswith("reaches 0 in 30 units of x, within the limit of 30.5.")
    assert harness.snapshots["m/all"]["crossing"]["value"] == pytest.approx(100)
    assert not harness.counters.out_of_order


def test_other_predictors_are_held_at_their_means():
    hours, x = np.arange(600), 20 + simulate_noise(600, 3)
    y = 2 * x + np.maximum(hours - 400, 0) / 10
    harness = replay_rows(create_harness(80, formula='y ~ x + trend("1h")'), y, x=x)
    expected_hours = 400 + 10 * (80 - 2 * x.mean())
    assert parse_hours(get_crossing(harness)["time"]) == pytest.approx(expected_hours, rel=0.02)


@pytest.mark.parametrize("period", [24, 168])
def test_a_cycle_does_not_move_the_date(period):
    hours, harness = np.arange(1700), create_harness(60)
    y = hours / 50 + 3 * np.sin(2 * np.pi * hours / period) + simulate_noise(1700, 0.3)
    replay_rows(harness, y[:1500])
    for start in range(1500, 1700, 10):
        crossing = get_crossing(replay_rows(harness, y[start : start + 10], hours[start:][:10]))
        assert parse_hours(crossing["time"]) == pytest.approx(3000, rel=0.03)


@pytest.mark.parametrize(
    ("y", "step_hours", "threshold"),
    [
        ([10.0, 10.1, 10.2], 1, 11),
        (np.arange(60.0), 1 / HOUR_SECONDS, 1000),
        (simulate_noise(3000, 1), 1, 2),
        (simulate_noise(600, 0.3) + 45 * (np.arange(600) > 301), 1, 50),
        (np.sin(np.arange(1500) * 2 * np.pi / 288 + 2), 1 / 12, 4),
    ],
    ids=["three rows", "a short ramp", "noise", "a step", "a daily cycle"],
)
def test_no_false_alert(y, step_hours, threshold):
    harness = replay_rows(create_harness(threshold, "2d"), y, np.arange(len(y)) * step_hours)
    assert harness.alerts == []


def test_a_small_step_is_rarely_extrapolated_as_a_trend():
    harness = create_harness({"above": 8}, "300h")
    for series, y in enumerate(simulate_noise((100, 600), 1) + 4 * (np.arange(600) > 300)):
        replay_rows(harness, y, series=series)
    assert len({alert["series"] for alert in harness.alerts}) <= 8


@pytest.mark.parametrize("window", [None, {"sliding": "7d"}, {"half_life": "2d"}])
def test_the_first_rise_of_a_daily_cycle_is_not_a_trend(window):
    hours, harness = np.arange(250) / 12, create_harness({"above": 12}, "1d", window=window)
    for series, phase in enumerate([-1.5, -0.5, 0]):
        y = 3 * np.sin(2 * np.pi * hours / 24 + phase) + simulate_noise(250, 0.3, series)
        replay_rows(harness, y, hours, series=series)
    assert harness.alerts == []


@pytest.mark.parametrize(
    ("threshold", "min_span", "expected_hour"), [(20.5, "1d", 14.5), (40, "1d", 24), (40, "0s", 4)]
)
def test_a_line_shorter_than_min_span_fires_a_quarter_of_it_ahead(
    threshold, min_span, expected_hour
):
    hours = np.arange(300) / 10
    harness = replay_rows(create_harness(threshold, "2d", min_span=min_span), hours, hours)
    assert list_transitions(harness) == [("firing", pytest.approx(expected_hour, abs=0.4))]


def test_a_ramp_fires_once_its_rows_span_a_tenth_of_the_forecast():
    harness = replay_rows(create_harness(1095, "2000h"), np.arange(200.0))
    assert list_transitions(harness) == [("firing", 100)]


@pytest.mark.parametrize("batch_size", [7, 1000])
def test_a_closed_window_has_the_forecast_of_its_own_rows(batch_size):
    hours, topic = np.arange(24 * 3 * 8) / 8, CompactedTopic()
    y = np.where(hours % 24 < 12, 50, hours % 24)
    harness = create_harness({"above": 60}, window={"tumbling": "1d"})
    for start in range(0, len(y), batch_size):
        messages = [
            encode_message(s="a", t=START_SECONDS + 450 * row, y=float(y[row]))
            for row in range(start, min(start + batch_size, len(y)))
        ]
        topic.commit(harness.process_messages(messages))
        topic.restore(harness)
    closed_windows = harness.finish_input().closed_windows
    assert [parse_hours(each["crossing"]["time"]) for each in closed_windows] == pytest.approx(
        [60, 84]
    )


def test_rows_out_of_order_join_the_segment_of_their_time():
    hours = np.r_[0:100:2, 100:400, 1:100:2]
    y = np.where(hours < 200, 80, hours / 10)
    harness = replay_rows(create_harness(90, outliers="keep"), y, hours)
    assert parse_hours(get_crossing(harness)["time"]) == pytest.approx(900)


def test_a_threshold_that_is_added_or_put_back_starts_from_the_whole_fit():
    hours = np.arange(900)
    y, topic = hours / 10 + simulate_noise(900, 0.3), CompactedTopic()
    topic.commit(replay_rows(create_harness(100), y[:300]))
    topic.commit(replay_rows(topic.restore(create_harness(None)), y[300:600], hours[300:600]))
    harness = topic.restore(create_harness(100, "500h"))
    crossing = get_crossing(harness)
    assert parse_hours(crossing["time"]) == pytest.approx(1000, abs=5)
    assert (crossing["state"], crossing["earliest"]) == ("approaching", None)
    assert parse_hours(crossing["since"]) == 0
    crossing = get_crossing(replay_rows(harness, y[600:], hours[600:]))
    assert parse_hours(crossing["earliest"]) < 1000 < parse_hours(crossing["latest"])
    assert list_transitions(harness) == [("firing", 600)]


def test_the_stored_direction_of_an_alert_gives_the_side_of_earlier_state():
    hours = np.arange(400)
    harness = replay_rows(create_harness(8, "10h", window={"rows": 100}), 4 + hours[:300] / 25)
    topic = CompactedTopic()
    for page in save_state(harness).pages:
        arrays = codec.unpack_arrays(page.arrays)
        arrays = {name: each for name, each in arrays.items() if not name.startswith("initial.")}
        if page.table_name == "series":
            arrays["crossing due/latch.direction"] = np.ones(1, np.int64)
        page = msgspec.structs.replace(page, arrays=codec.pack_arrays(arrays))
        topic[page.key] = codec.encode(page)
    restored = topic.restore(ProcessorHarness(config=harness.config))
    assert get_crossing(restored)["state"] == "reached"
    replay_rows(restored, 4 + hours[300:] / 25, hours[300:])
    assert (get_crossing(restored)["state"], restored.alerts) == ("reached", [])


@pytest.mark.parametrize(
    ("formula", "threshold", "within", "error_pattern"),
    [
        ("sin(y) ~ trend()", 1, None, r"sin\(y\) cannot be inverted"),
        ("I(y^2) ~ trend()", 1, None, r"y\^2 cannot be inverted"),
        ("log(y) ~ trend()", -1, None, r"log\(y\) is undefined at y = -1"),
        ("y ~ x", {"above": 1, "below": 0}, None, "either above or below"),
        ("y ~ trend()", "high", None, "must be a finite number"),
        ("y ~ cycle", {"above": 1, "along": "cycles"}, None, "did you mean 'cycle'"),
        ("y ~ x + I(x^2)", {"above": 1, "along": "x"}, None, r"I\(x\^2\) varies with it"),
        ("y ~ 0 + x", {"above": 1, "along": "x"}, None, "an intercept"),
        ("y ~ trend()", 1, 30, "within=30 with no unit"),
        ("y ~ x", {"above": 1, "along": "x"}, -3, "longer than zero"),
    ],
)
def test_a_threshold_that_cannot_work_is_refused(formula, threshold, within, error_pattern):
    with pytest.raises(ValidationError, match=error_pattern):
        create_harness(threshold, within, formula)


@pytest.mark.parametrize("window", [{"rows": 6}, {"sliding": "6h"}, {"tumbling": "6h"}])
def test_a_window_of_few_rows_can_fire(window):
    harness = replay_rows(create_harness(30.5, "8h", window=window), np.arange(24.0))
    assert list_transitions(harness) == [("firing", 23)]
