import pytest

from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.runtime.commit_scheduler import (
    CommitScheduler,
    compute_dirty_byte_limit,
    exceeds_buffer_limits,
)


@pytest.mark.parametrize(
    ("duration_seconds", "dirty_gibibytes", "is_exceeded"),
    [(3, 2.4, False), (3, 2.6, True), (20, 1, False), (20, 1.1, True)],
)
def test_more_state_may_await_a_commit_where_it_is_written_faster(
    duration_seconds, dirty_gibibytes, is_exceeded
):
    limit = compute_dirty_byte_limit(2**30, duration_seconds)
    assert exceeds_buffer_limits(OutputBuffer(), dirty_gibibytes * 2**30, limit) == is_exceeded


@pytest.mark.parametrize(("duration_seconds", "expected_delay_seconds"), [(0.1, 1), (2, 2)])
def test_catching_up_shortens_a_deferral(duration_seconds, expected_delay_seconds):
    scheduler = CommitScheduler(output_interval_seconds=1)
    scheduler.start_interval(100)
    scheduler.defer_for_backlog(100, duration_seconds)
    assert scheduler.due_seconds >= 100 + max(3 * duration_seconds, 1)

    scheduler.end_backlog()
    assert scheduler.due_seconds == 100 + expected_delay_seconds

    scheduler.start_interval(200)
    scheduler.end_backlog()
    assert scheduler.due_seconds == 201
