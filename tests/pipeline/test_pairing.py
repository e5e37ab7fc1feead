"""`input.pair_within` with backlogs, idle flushes and restarts, against pandas' merge_asof."""

import random

import pandas as pd
import pytest

from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

PAIR_WITHIN_SECONDS = 30
START_SECONDS = NOW_MS // 1000 // 86_400 * 86_400 - 10 * 86_400


def create_harness(formula="y ~ x", model=None):
    pair_within = f"{PAIR_WITHIN_SECONDS}s"
    return ProcessorHarness(formula, model=model, time="t", time_unit="s", pair_within=pair_within)


def generate_samples(sample_count, offsets, period_seconds=600):
    """Return lists of (time, field, value). `offsets` has each field's delay, in arrival order."""
    generator = random.Random(0)
    return [
        [
            (index * period_seconds + offset, name, generator.random())
            for name, offset in offsets.items()
        ]
        for index in range(sample_count)
    ]


def flatten_samples(samples):
    return [reading for sample in samples for reading in sample]


def interleave_randomly(first, second):
    """Merge two lists at random, keeping the order of each."""
    sources = [iter(first)] * len(first) + [iter(second)] * len(second)
    random.Random(1).shuffle(sources)
    return list(map(next, sources))


def process_readings(harness, readings, batch_size=None, flushes_when_idle=False):
    """With `batch_size`, the processor is restored from its stored state after every batch."""
    messages = [encode_message(t=START_SECONDS + t, **{name: value}) for t, name, value in readings]
    topic = CompactedTopic()
    for start in range(0, len(messages), batch_size or len(messages)):
        harness.process_messages(messages[start:][:batch_size], through_kafka=True)
        if flushes_when_idle:
            harness.advance_watermark((NOW_MS + 600_000) * 10**6)
        if batch_size:
            topic.commit(harness)
            topic.restore(harness)
    return harness


def assert_matches_merge_asof(harness, readings):
    table = pd.DataFrame(readings, columns=["t", "name", "value"]).sort_values("t", kind="stable")
    columns = {
        name: rows[["t"]].assign(**{name: rows.value}) for name, rows in table.groupby("name")
    }
    joined = columns.pop("y")
    for predictor in columns.values():
        joined = pd.merge_asof(joined, predictor, on="t", tolerance=PAIR_WITHIN_SECONDS)
    pairs = joined.dropna()
    harness.finish_input()
    assert harness.rejections == []
    assert harness.snapshots["m/all"]["fit"]["nobs"] == len(pairs)
    assert harness.counters.unpaired["m"] == len(joined) - len(pairs)
    assert_matches_statsmodels(harness.snapshots["m/all"], pairs[list(columns)], pairs["y"])


@pytest.mark.parametrize(
    ("batch_size", "flushes_when_idle"), [(None, False), (1, True), (5, False)]
)
def test_two_hours_of_backlog_after_live_rows_are_paired(batch_size, flushes_when_idle):
    samples = generate_samples(36, {"x": 0, "y": 1})
    readings = flatten_samples(samples[:12] + samples[24:26] + samples[12:24] + samples[26:])
    harness = process_readings(create_harness(), readings, batch_size, flushes_when_idle)
    assert_matches_merge_asof(harness, readings)
    assert harness.counters.rows["m"] == 36


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled", "by_field"])
@pytest.mark.parametrize("period_seconds", [20, 600])
def test_backlog_in_any_order_among_live_rows_is_paired(order, period_seconds, batch_size):
    samples = generate_samples(150, {"z": -3, "y": 0, "x": 0}, period_seconds)
    backlog = [each for index, each in enumerate(flatten_samples(samples[30:70])) if index % 11]
    if order == "shuffled":
        random.Random(2).shuffle(backlog)
    elif order == "descending":
        backlog.reverse()
    elif order == "by_field":
        backlog.sort(key=lambda reading: reading[1])
    readings = [
        *flatten_samples(samples[:30] + samples[70:80]),
        *interleave_randomly(backlog, flatten_samples(samples[80:120])),
        *flatten_samples(samples[120:]),
    ]
    harness = process_readings(create_harness("y ~ x + z"), readings, batch_size)
    assert (
        harness.snapshots["m/all"]["fit"]["nobs"] > 130
    )  # The backlog has ended before the input.
    assert_matches_merge_asof(harness, readings)


@pytest.mark.parametrize("offsets", [{"x": 0, "z": 2, "y": 5}, {"y": 0, "x": 0, "z": 0}])
@pytest.mark.parametrize("has_backlog", [False, True])
def test_idle_flush_after_every_reading_loses_no_pair(offsets, has_backlog):
    readings = flatten_samples(generate_samples(30, offsets))
    if has_backlog:
        interleaved = interleave_randomly(readings[30:60], readings[66:])
        readings = readings[:30] + readings[60:66] + interleaved
    harness = process_readings(create_harness("y ~ x + z"), readings, 1, flushes_when_idle=True)
    assert harness.counters.rows["m"] == 30
    assert_matches_merge_asof(harness, readings)


def test_backlog_response_takes_the_last_reading_before_the_outage():
    readings = flatten_samples(generate_samples(60, {"x": 0, "y": 1}))
    readings = readings[:41] + readings[80:110] + readings[41:80] + readings[110:]
    assert_matches_merge_asof(process_readings(create_harness(), readings), readings)


def test_last_of_two_readings_with_one_time_is_used():
    samples = generate_samples(20, {"x": 0, "y": 1})
    readings = flatten_samples([(x[0], "x", 1 - x[2]), x, y] for x, y in samples)
    assert_matches_merge_asof(process_readings(create_harness(), readings), readings)


def test_steady_lag_of_one_field_does_not_suspend_the_fit():
    samples = generate_samples(1000, {"x": 0, "y": 0}, period_seconds=10)
    readings = flatten_samples((x, y) for (x, _), (_, y) in zip(samples[2:], samples, strict=False))
    harness = process_readings(create_harness(), readings)
    assert harness.counters.rows["m"] > 700
    harness.finish_input()
    counters = harness.counters
    assert counters.rows["m"] + counters.unpaired["m"] + len(harness.rejections) == 998


def test_response_whose_predictor_was_replaced_is_late_and_not_unpaired():
    readings = flatten_samples(generate_samples(30, {"x": 0, "y": 1}))
    readings.append(readings.pop(21))
    harness = process_readings(create_harness(), readings).finish_input()
    assert (harness.counters.rows["m"], harness.counters.unpaired["m"]) == (29, 0)
    assert harness.reasons == ["late"]
    assert "input.lateness" in harness.rejections[0].detail


@pytest.mark.parametrize(
    ("window", "late_count"),
    [({"tumbling": "1h"}, 12), ({"tumbling": "1d"}, 0), ({"sliding": "30m"}, 12), ({"rows": 5}, 9)],
)
def test_backlog_outside_the_window_is_late_and_not_unpaired(window, late_count):
    samples = generate_samples(36, {"x": 0, "y": 1})
    readings = flatten_samples(samples[:12] + samples[24:28] + samples[12:24] + samples[28:])
    harness = process_readings(create_harness(model={"window": window}), readings).finish_input()
    assert harness.counters.unpaired["m"] == 0
    assert harness.reasons == ["late"] * (36 - harness.counters.rows["m"])
    assert len(harness.reasons) <= late_count


def test_pair_with_an_undefined_term_is_rejected_and_not_unpaired():
    readings = flatten_samples(generate_samples(20, {"x": 0, "y": 1}))
    readings[20] = (readings[20][0], "x", -0.5)
    harness = process_readings(create_harness("y ~ log(x)"), readings).finish_input()
    assert (harness.counters.rows["m"], harness.counters.unpaired["m"]) == (19, 0)
    assert harness.reasons == ["undefined_term"]
    assert "log(x) is undefined or too large at x = -0.5" in harness.rejections[0].detail
