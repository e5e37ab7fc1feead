import pytest

from tests.pipeline.screening.streams import (
    TREND,
    assert_fits_rows,
    build_rows,
    create_harness,
    get_times,
    replay_rows,
    send_live,
)
from tests.support.harness import ProcessorHarness


def test_repeated_transmissions_are_learned_and_counted_once_by_all_models():
    rows = build_rows(12)
    harness = create_harness(models={"m": {"formula": TREND}, "other": {"formula": "y ~ x"}})
    replay_rows(harness, [row for row in rows for _ in range(3)])
    assert_fits_rows(harness.snapshots["m/all"], rows)
    assert_fits_rows(harness.snapshots["other/all"], rows, "x")
    assert (harness.counters.duplicates, harness.rejections) == (24, [])


def test_the_last_16_rows_are_remembered_through_restarts():
    rows = build_rows(40)
    sent_rows = rows[:30] + rows[14:30] + rows[30:]
    harness = send_live(create_harness(), sent_rows, sorted(get_times(sent_rows)))
    assert_fits_rows(harness.snapshots["m/all"], rows)
    assert harness.counters.duplicates == 16


@pytest.mark.parametrize(
    "other", [{"t": 1}, {"x": 3}, {"y": 3}, {"z": 3}, {"s": "b"}, {"x": 2, "y": 1}], ids=str
)
def test_a_row_that_differs_in_anything_counts(other):
    row = {"s": "a", "t": 0, "x": 1, "y": 2, "z": 0}
    models = {"m": {"formula": "y ~ x"}, "other": {"formula": "z ~ x"}}
    harness = replay_rows(create_harness(models=models, series="s"), [row, row | other])
    assert (harness.counters.rows["m"], harness.counters.duplicates) == (2, 0)


@pytest.mark.parametrize("settings", [{}, {"time": "t", "time_unit": "s", "duplicates": "keep"}])
def test_repeats_count_with_keep_or_with_no_time(settings):
    rows = build_rows(12) * 2
    assert_fits_rows(replay_rows(ProcessorHarness(**settings), rows).snapshots["m/all"], rows, "x")


@pytest.mark.parametrize(("time", "learned_count"), [(b"", 3), (b" 1790000000000000000", 1)])
def test_equal_lines_with_no_time_of_their_own_all_count(time, learned_count):
    harness = ProcessorHarness(format="influx")
    harness.process_messages([b"m x=1,y=2" + time] * 3, through_kafka=True)
    assert harness.counters.rows["m"] == learned_count
