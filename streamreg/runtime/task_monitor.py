"""A stream task's periodic checks: topic changes, lag and stalls."""

import time

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.group import RebalanceRequiredError
from streamreg.connectors.kafka.topics import ServiceTopics, check_topics_unchanged
from streamreg.runtime.commands.backfills import BackfillRunner
from streamreg.runtime.context import ServiceContext
from streamreg.runtime.input_processor import InputProcessor
from streamreg.runtime.offset_tracker import OffsetTracker

_TOPIC_CHECK_INTERVAL_SECONDS = 5.0
_STALL_TIMEOUT_SECONDS = 60


class TaskMonitor:
    """Reports a task's lag, and requests a rebalance if the task cannot make progress."""

    def __init__(
        self,
        admin: KafkaAdmin,
        topics: ServiceTopics,
        input_processor: InputProcessor,
        offset_tracker: OffsetTracker,
        backfills: BackfillRunner,
        context: ServiceContext,
    ) -> None:
        self._admin, self._topics, self._context = admin, topics, context
        self._input, self._offset_tracker = input_processor, offset_tracker
        self._backfills = backfills
        self._last_topic_check_seconds = self._last_progress_seconds = time.monotonic()
        self._last_offsets = input_processor.processed_offsets

    def run_checks(self, now_seconds: float) -> None:
        """Report lag. Raises RebalanceRequiredError if a topic changed or the task stalled."""
        if now_seconds > self._last_topic_check_seconds + _TOPIC_CHECK_INTERVAL_SECONDS:
            self._last_topic_check_seconds = now_seconds
            check_topics_unchanged(self._admin, self._topics, self._offset_tracker.shard_assignment)
        # Neither a restart nor a rebalance would end another producer's transaction.
        is_blocked = self._input.end_offsets.is_blocked(self._input.merger.fetched_offsets)
        if self._input.is_fetching:
            self._report_lag(is_blocked)
        self._check_progress(now_seconds, is_blocked)

    def _report_lag(self, is_blocked: bool) -> None:
        committed_offsets = self._offset_tracker.committed_offsets
        group_offsets = self._input.get_group_offsets(committed_offsets)
        self._context.metrics.lag_by_partition = self._input.get_lag_by_partition(group_offsets)
        self._context.metrics.backfill_lag_by_model = self._backfills.get_lag_by_model()
        has_uncommitted_input = any(self._input.get_lag_by_partition(committed_offsets).values())
        self._context.health.record_lag_sample(has_uncommitted_input and not is_blocked)

    def _check_progress(self, now_seconds: float, is_blocked: bool) -> None:
        offsets = self._input.processed_offsets
        # A peer's restore takes as long as its state requires, and a rebalance would restart it.
        is_waiting = is_blocked or not self._input.is_fetching
        if offsets != self._last_offsets or is_waiting or self._input.fetchable_lag == 0:
            self._last_offsets, self._last_progress_seconds = offsets, now_seconds
        stalled_seconds = now_seconds - self._last_progress_seconds
        if stalled_seconds > _STALL_TIMEOUT_SECONDS:
            raise RebalanceRequiredError(
                f"offsets did not advance for {stalled_seconds:.0f} s "
                f"(timeout={_STALL_TIMEOUT_SECONDS} s, lag={self._input.fetchable_lag})"
            )
