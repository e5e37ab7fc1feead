"""A tumbling window that the idle timeout closed accepts further rows, and is emitted again."""

from datetime import datetime

import numpy as np
import pytest

from streamreg.core.durations import SECOND_NS
from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

START_SECONDS = NOW_MS // 1000 - 36_000
WINDOW_SECONDS, UPLOAD_SECONDS, DURATION_SECONDS = 60, 150, 900
TIMES = START_SECONDS + np.arange(0, DURATION_SECONDS, 5)
X, NOISE = np.random.default_rng(0).normal(size=(2, len(TIMES)))
Y = 2 * X + NOISE
SETTINGS = {
    "plain": {},
    "alert": {"model": {"alerts": {"steep": {"when": "slope", "above": 2}}}},
    "pairing": {"pair_within": "1s"},
    "threshold": {"formula": "y ~ trend()", "model": {"threshold": 50}},
    "expiry": {"expire_after": "10m"},
}


def create_harness(model=(), **settings):
    model = {"window": {"tumbling": f"{WINDOW_SECONDS}s"}, **dict(model)}
    return ProcessorHarness(model=model, time="t", time_unit="s", **settings)


def upload_rows(harness, is_selected, upload_time_seconds):
    rows = zip(*(column[is_selected].tolist() for column in (TIMES, X, Y)), strict=True)
    messages = [encode_message(t=t, x=x, y=y) for t, x, y in rows]
    timestamps = [upload_time_seconds * 1000] * len(messages)
    harness.process_messages(messages, timestamps=timestamps, through_kafka=True)


def run_gateway(harness, is_live, restarts=False):
    """Upload each interval's rows at its end. If `is_live`, the idle timers fire in between."""
    topic = CompactedTopic()

    def restart():
        topic.commit(harness)
        if restarts:
            topic.restore(harness)

    for start in range(START_SECONDS, START_SECONDS + DURATION_SECONDS, UPLOAD_SECONDS):
        end = start + UPLOAD_SECONDS
        upload_rows(harness, (start <= TIMES) & (end > TIMES), end)
        restart()
        if is_live:
            harness.advance_watermark((end + UPLOAD_SECONDS - 1) * SECOND_NS)
            restart()
    return harness.advance_watermark((end + UPLOAD_SECONDS) * SECOND_NS)


def group_by_window(harness):
    snapshots_by_start = {}
    for snapshot in harness.closed_windows:
        start = datetime.fromisoformat(snapshot["window"]["start"]).timestamp()
        snapshots_by_start.setdefault(start, []).append(snapshot)
    return snapshots_by_start


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
def test_infrequent_uploads_give_the_windows_of_a_backlog(name, restarts):
    live = run_gateway(create_harness(**SETTINGS[name]), is_live=True, restarts=restarts)
    backlog = run_gateway(create_harness(**SETTINGS[name]), is_live=False)
    assert (live.rejections, backlog.rejections, live.alerts) == ([], [], backlog.alerts)
    live_windows, backlog_windows = group_by_window(live), group_by_window(backlog)
    assert list(live_windows) == list(backlog_windows) == TIMES[::12].tolist()
    for start, (expected,) in backlog_windows.items():
        is_split = (start - START_SECONDS) % 300 == 120  # An upload ends in this window.
        *earlier, last = live_windows[start]
        assert "correction" not in expected
        assert last == expected | ({"correction": True} if is_split else {})
        assert [(s["fit"]["nobs"], "correction" in s) for s in earlier] == [(6, False)] * is_split
        assert last["fit"]["nobs"] == 12
        if name != "threshold":
            in_window = (start <= TIMES) & (start + WINDOW_SECONDS > TIMES)
            assert_matches_statsmodels(last, X[in_window], Y[in_window])


def test_window_is_corrected_after_each_idle_timeout_and_expires_only_then():
    harness, topic = create_harness(expire_after="1h"), CompactedTopic()
    for row_count in (3, 6, 9):
        upload_time_seconds = START_SECONDS + row_count * 100
        topic.commit(harness)
        if row_count == 9:
            harness.config = create_harness(expire_after="1s").config
        topic.restore(harness)
        upload_rows(harness, slice(row_count - 3, row_count), upload_time_seconds)
        harness.advance_watermark((upload_time_seconds + 69) * SECOND_NS)
        current = harness.snapshots["m/all"]
        assert (current["window"]["final"], "correction" in current) == (False, row_count > 3)
        harness.processor.operators["m"].mark_published(np.array([0]))
        harness.advance_watermark((upload_time_seconds + 70) * SECOND_NS)
        expected = {} if row_count == 9 else {"m/all": harness.closed_windows[-1]}
        assert harness.snapshots == expected
    emissions = [(s["fit"]["nobs"], s.get("correction")) for s in harness.closed_windows]
    assert emissions == [(3, None), (6, True), (9, True)]


def test_window_that_format_1_closed_is_corrected():
    harness = create_harness()
    upload_rows(harness, slice(5), START_SECONDS + 60)
    harness.finish_input()  # Releases the first rows from screening.
    state = harness.processor.operators["m"].fit_stage.window.series_state
    state.first_open_pane[0] = state.first_unemitted_pane[0] = state.current_pane[0] + 1
    assert harness.snapshots["m/all"]["window"]["final"]
    upload_rows(harness, slice(5, 20), START_SECONDS + 600)
    (corrected,) = harness.closed_windows
    assert (corrected["correction"], harness.rejections) == (True, [])
    assert_matches_statsmodels(corrected, X[:12], Y[:12])
