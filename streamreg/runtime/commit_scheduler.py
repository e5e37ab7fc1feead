"""Decides when a stream task commits, and how many snapshots a commit publishes."""

import math
import time

from streamreg.connectors.kafka.transactions import CALL_TIMEOUT_SECONDS, DEFAULT_GZIP_LEVEL
from streamreg.pipeline.output_buffer import OutputBuffer

# Queries see committed state, so commits do not wait for a long `output.every`.
MAX_COMMIT_INTERVAL_SECONDS = 1.0
_FIRST_COMMIT_DELAY_SECONDS = 0.2
_MAX_BACKLOG_COMMIT_TIME_FRACTION = 0.33
# A snapshot costs as much as a hundred messages, so fewer are published during a backlog.
_MAX_SNAPSHOTS_PER_COMMIT = 10_000
_MAX_SNAPSHOTS_PER_BACKLOG_COMMIT = 4000
# The default gzip level doubles the cost of a snapshot, and the fast one adds a quarter. Under this
# much lag, outputs are small beside the input and are not compressed.
_FAST_GZIP_LEVEL, _MAX_DEFAULT_GZIP_RECORD_COUNT, _MAX_GZIP_LAG = 2, 5000, 100_000
_MAX_BUFFERED_RECORD_COUNT = 10_000
_MAX_BUFFERED_REJECTION_BYTES = 16 * 2**20
_MAX_BUFFERED_SCORE_BYTES = 64 * 2**20  # about 300,000 rows
# A commit must end well within its deadline. But with a limit below the state of the active series,
# every row causes a write, so the limit grows with the measured rate.
INITIAL_DIRTY_BYTE_LIMIT = 2**30
_MAX_STATE_WRITE_SECONDS = CALL_TIMEOUT_SECONDS / 4


class CommitScheduler:
    """The due time of the next periodic commit, on the monotonic clock."""

    def __init__(self, output_interval_seconds: float) -> None:
        self._interval_seconds = min(output_interval_seconds, MAX_COMMIT_INTERVAL_SECONDS)
        self.due_seconds = time.monotonic() + _FIRST_COMMIT_DELAY_SECONDS
        self._caught_up_due_seconds = math.inf

    def start_interval(self, now_seconds: float) -> None:
        """Schedule the next commit one interval after `now_seconds`."""
        self.due_seconds = now_seconds + self._interval_seconds
        self._caught_up_due_seconds = math.inf

    def defer_for_backlog(self, start_seconds: float, commit_duration_seconds: float) -> None:
        """Delay the next commit so that commits take a bounded fraction of the time."""
        min_interval_seconds = commit_duration_seconds / _MAX_BACKLOG_COMMIT_TIME_FRACTION
        self._caught_up_due_seconds = max(self.due_seconds, start_seconds + commit_duration_seconds)
        self.due_seconds = max(self.due_seconds, start_seconds + min_interval_seconds)

    def end_backlog(self) -> None:
        """Shorten any deferral to one commit's duration. A slow commit alone causes a backlog."""
        self.request_commit_by(self._caught_up_due_seconds)

    def request_commit_by(self, due_seconds: float) -> None:
        self.due_seconds = min(self.due_seconds, due_seconds)


def get_snapshot_limit(has_backlog: bool) -> int:
    return _MAX_SNAPSHOTS_PER_BACKLOG_COMMIT if has_backlog else _MAX_SNAPSHOTS_PER_COMMIT


def get_gzip_level(record_count: int, total_lag: int) -> int:
    """Return the level for a commit with `record_count` outputs, or 0 for no compression."""
    if total_lag > _MAX_GZIP_LAG:
        return 0
    is_large = record_count > _MAX_DEFAULT_GZIP_RECORD_COUNT
    return _FAST_GZIP_LEVEL if is_large else DEFAULT_GZIP_LEVEL


def compute_dirty_byte_limit(written_bytes: int, duration_seconds: float) -> int:
    """Return how much state may await a commit, given the size and duration of a large one."""
    writable_bytes = written_bytes * _MAX_STATE_WRITE_SECONDS / duration_seconds
    return max(INITIAL_DIRTY_BYTE_LIMIT, int(writable_bytes))


def exceeds_buffer_limits(outputs: OutputBuffer, dirty_bytes: int, dirty_byte_limit: int) -> bool:
    """Return whether the uncommitted outputs or state are large enough to commit early."""
    return (
        outputs.record_count > _MAX_BUFFERED_RECORD_COUNT
        or outputs.rejected_bytes > _MAX_BUFFERED_REJECTION_BYTES
        or outputs.score_bytes > _MAX_BUFFERED_SCORE_BYTES
        or dirty_bytes > dirty_byte_limit
    )
