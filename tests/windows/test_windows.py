"""Compares each window kind with an offline fit of the rows that it is expected to contain."""

import random
from datetime import datetime

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.stattools import durbin_watson

from streamreg.core.durations import SECOND_NS
from streamreg.state import codec
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points, encode_message

LATENESS_SECONDS = 3
START_SECONDS = 1_700_000_000


def create_harness(window, **model):
    time_settings = {"time": "t", "time_unit": "s", "lateness": f"{LATENESS_SECONDS}s"}
    # The offline fits have every row, so nothing is screened.
    model = {"window": window, "outliers": "keep", **model}
    return ProcessorHarness(
        model=model, series="s", clock_jumps="keep", duplicates="keep", **time_settings
    )


def build_messages(times, values=SAMPLE_POINTS, s="a"):
    return [encode_message(s=s, t=t, x=x, y=y) for t, (x, y) in zip(times, values, strict=True)]


def parse_epoch_seconds(text):
    return datetime.fromisoformat(text).timestamp()


@st.composite
def generate_streams(draw):
    """Return rows (series, time, x, y) with gaps, ties and reordering, and their batches."""
    rng, stream_times, rows = (
        random.Random(draw(st.integers(0, 99))),
        {"a": -40, "b": START_SECONDS},
        [],
    )
    delays = draw(st.sampled_from([[0], [0, 0, 1, 3], [0, 0, 0, 2, 5, 30]]))
    for _ in range(draw(st.integers(1, 300))):
        series = rng.choice("ab")
        stream_times[series] += rng.choices([0, 1, 2, 25], [30, 50, 10, 1])[0]
        time = stream_times[series] - rng.choice(delays)
        rows.append((series, time, rng.gauss(0, 1), rng.gauss(0, 1)))
    split_indices = sorted(draw(st.sets(st.integers(0, len(rows)), max_size=6)))
    return rows, [
        rows[a:b] for a, b in zip([0, *split_indices], [*split_indices, None], strict=True)
    ]


def run_with_restarts(window, batches, **model):
    """Process `batches`, restoring from the changelog after every second one."""
    harness, topic = create_harness(window, **model), CompactedTopic()
    for index, batch in enumerate(batches):
        harness.process_messages([encode_message(s=s, t=t, x=x, y=y) for s, t, x, y in batch])
        topic.commit(harness)
        if index % 2:
            topic.restore(harness)
    return harness


def assert_fit_matches(snapshot, rows):
    assert snapshot["fit"]["nobs"] == len(rows)
    if len(rows) > 2:
        _, times, x, y = zip(*rows, strict=True)
        assert_matches_statsmodels(snapshot, x, y)
        assert parse_epoch_seconds(snapshot["event_time"]) == max(times)
        if list(times) == sorted(times):
            residuals = sm.OLS(y, sm.add_constant(x)).fit().resid
            assert snapshot["fit"]["durbin_watson"] == pytest.approx(durbin_watson(residuals))


def attach_stream_times(rows):
    stream_times = {}
    for row in rows:
        stream_times[row[0]] = max(stream_times.get(row[0], row[1]), row[1])
        yield row, stream_times[row[0]]


def get_late_offsets(harness):
    assert set(harness.reasons) <= {"late"}
    return [rejection.offset for rejection in harness.rejections]


@settings(max_examples=25)
@given(generate_streams())
def test_cumulative_window_matches_offline_fit(stream):
    rows, batches = stream
    for snapshot in run_with_restarts(None, batches).snapshots.values():
        assert_fit_matches(snapshot, [row for row in rows if row[0] == snapshot["series"]])


@settings(max_examples=25)
@given(generate_streams(), st.sampled_from([2, 10, 60]))
def test_tumbling_window_matches_offline_fit(stream, length):
    rows, batches = stream
    harness, windows, late = run_with_restarts({"tumbling": f"{length}s"}, batches), {}, []
    for offset, (row, stream_time) in enumerate(attach_stream_times(rows)):
        start = row[1] // length * length
        if start + length + LATENESS_SECONDS <= stream_time:
            late.append(offset)
        else:
            windows.setdefault((row[0], start), []).append(row)
    stream_times = {row[0]: stream_time for row, stream_time in attach_stream_times(rows)}
    closed = [
        (s, start) for s, start in windows if start + length + LATENESS_SECONDS <= stream_times[s]
    ]

    def get_window_key(snapshot):
        assert (
            parse_epoch_seconds(snapshot["window"]["end"])
            == parse_epoch_seconds(snapshot["window"]["start"]) + length
        )
        return snapshot["series"], parse_epoch_seconds(snapshot["window"]["start"])

    assert get_late_offsets(harness) == late
    assert sorted(map(get_window_key, harness.closed_windows)) == sorted(closed)
    for snapshot in [*harness.closed_windows, *harness.snapshots.values()]:
        assert snapshot["window"]["final"] == (get_window_key(snapshot) in closed)
        assert_fit_matches(snapshot, windows[get_window_key(snapshot)])


@settings(max_examples=25)
@given(generate_streams(), st.sampled_from([(2, 1), (20, 5), (60, 2)]))
def test_sliding_window_matches_offline_fit(stream, shape):
    (rows, batches), (length, step) = stream, shape
    harness = run_with_restarts({"sliding": f"{length}s", "step": f"{step}s"}, batches)

    def get_window_start(stream_time):
        return (stream_time // step + 1) * step - length

    timed_rows = list(attach_stream_times(rows))
    late = [
        i
        for i, (row, now) in enumerate(timed_rows)
        if row[1] < min(get_window_start(now), now - LATENESS_SECONDS)
    ]
    assert (get_late_offsets(harness), harness.closed_windows) == (late, [])
    for series, stream_time in {row[0]: stream_time for row, stream_time in timed_rows}.items():
        snapshot = harness.snapshots[f"m/{series}"]
        assert parse_epoch_seconds(snapshot["window"]["start"]) == get_window_start(stream_time)
        assert_fit_matches(
            snapshot,
            [row for row in rows if row[0] == series and row[1] >= get_window_start(stream_time)],
        )


@settings(max_examples=25)
@given(generate_streams(), st.sampled_from([1, 5, 16, 50]))
def test_count_window_matches_offline_fit(stream, size):
    rows, batches = stream
    for snapshot in run_with_restarts({"rows": size}, batches).snapshots.values():
        series_rows = sorted(
            (row for row in rows if row[0] == snapshot["series"]), key=lambda row: row[1]
        )
        assert_fit_matches(snapshot, series_rows[-size:])


@settings(max_examples=25)
@given(generate_streams(), st.sampled_from([20, 300]))
def test_exponential_window_matches_weighted_fit(stream, half_life):
    rows, batches = stream
    for snapshot in run_with_restarts({"half_life": f"{half_life}s"}, batches).snapshots.values():
        t, x, y = np.array([row[1:] for row in rows if row[0] == snapshot["series"]]).T
        assert snapshot["fit"]["nobs"] == len(t)
        if len(t) < 10:
            continue
        weights, design = 2 ** ((t - t.max()) / half_life), sm.add_constant(x)
        fit = sm.WLS(y, design, weights).fit()
        bread, meat = fit.normalized_cov_params, design.T * weights**2 @ design
        mse = fit.ssr / (weights.sum() - np.trace(bread @ meat))
        errors = np.sqrt(mse * np.diag(bread @ meat @ bread))
        actual = [(c["estimate"], c["std_error"]) for c in snapshot["coefficients"]]
        assert np.array(actual) == pytest.approx(np.column_stack([fit.params, errors]))
        df = weights.sum() ** 2 / (weights**2).sum() - 2
        statistics = [snapshot["fit"][name] for name in ("sse", "mse", "df_resid", "f_p_value")]
        assert statistics == pytest.approx(
            [fit.ssr, mse, df, snapshot["coefficients"][1]["p_value"]]
        )


@pytest.mark.parametrize("window", [{"rows": 5}, {"sliding": "5s", "step": "1s"}])
def test_evicted_outlier_leaves_no_rounding_error(window):
    spiked = (
        create_harness(window)
        .process_messages(build_messages(range(6), [(0, 4294967295), *SAMPLE_POINTS]))
        .snapshots["m/a"]
    )
    assert_fits_sample_points(spiked)
    assert (
        spiked
        == create_harness(window).process_messages(build_messages(range(1, 6))).snapshots["m/a"]
    )


def test_count_window_advances_with_each_row():
    harness = ProcessorHarness(model={"window": {"rows": 3}})
    snapshots = [
        harness.process_messages([encode_message(x=x, y=y)]).snapshots["m/all"]
        for x, y in SAMPLE_POINTS
    ]
    assert [s["coefficients"][1]["estimate"] for s in snapshots] == pytest.approx(
        [None, 2, 1.5, 0, 0]
    )
    assert [snapshot["fit"]["nobs"] for snapshot in snapshots] == [1, 2, 3, 3, 3]


def test_exponential_window_does_not_underflow_after_a_long_gap():
    harness = create_harness({"half_life": "1s"})
    harness.process_messages(
        build_messages(range(5), [(x, -y) for x, y in SAMPLE_POINTS]) + build_messages([9000] * 5)
    )
    slope = harness.snapshots["m/a"]["coefficients"][1]
    assert (slope["estimate"], slope["std_error"]) == pytest.approx((0.6, 0.282843), abs=1e-6)


def test_sliding_window_state_size_is_independent_of_row_count():
    sizes = []
    for repeats in (100, 10_000):
        harness = create_harness({"sliding": "5s", "step": "1s"})
        for t in range(20):
            harness.process_messages(
                build_messages([t] * 5) * repeats * (t > 14) + build_messages([t] * 5)
            )
        entries = (codec.decode(key, value) for key, value in save_state(harness).items())
        sizes.append(sum(each.size_bytes for each in entries if isinstance(each, codec.StatePage)))
        assert harness.processor.store.models["m"].by_name["window"].is_dirty.size < 1000
    assert sizes[1] <= sizes[0]


def test_idle_series_window_closes_once():
    now = NOW_MS // 1000
    harness = create_harness({"tumbling": "10s"}).process_messages(
        build_messages([now] * 5), through_kafka=True
    )
    topic = CompactedTopic()
    for idle_seconds, closed_count in [(12, 0), (13, 1), (99, 1)]:
        harness.advance_watermark((now + idle_seconds) * SECOND_NS)
        assert len(harness.closed_windows) == closed_count
        topic.commit(harness)
        topic.restore(harness)
    assert_fits_sample_points(harness.closed_windows[0])
    assert harness.snapshots["m/a"] == harness.closed_windows[0]
    harness.process_messages(
        build_messages([now + 14, now + 1], SAMPLE_POINTS[:2]), through_kafka=True
    )
    assert (harness.reasons, len(harness.closed_windows)) == (["late"], 1)


@settings(max_examples=10)
@given(generate_streams(), st.sampled_from([None, {"rows": 20}, {"sliding": "1h", "step": "5s"}]))
def test_out_of_sample_errors_match_refitting_before_each_row(stream, window):
    rows = sorted((row for row in stream[0] if row[0] == "b"), key=lambda row: row[1])
    harness = run_with_restarts(window, [rows[:9], rows[9:40], rows[40:]], out_of_sample=True)
    x, y = np.array([row[2:] for row in rows]).reshape(-1, 2).T
    errors = []
    for n in range(5, len(rows)):
        training_rows = slice(max(n - 20, 0) if window == {"rows": 20} else 0, n)
        errors.append(y[n] - np.polyval(np.polyfit(x[training_rows], y[training_rows], 1), x[n]))
    if errors:
        expected = {"nobs": len(errors), "rmse": np.mean(np.square(errors)) ** 0.5}
        actual = harness.snapshots["m/b"]["out_of_sample"]
        assert actual == pytest.approx(expected | {"bias": np.mean(errors)})
