"""Runs a stream task for each assignment, through rebalances and outages."""

import contextlib
import logging
import threading
import time

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.connectors.kafka.batch_consumer import OffsetOutOfRangeError
from streamreg.connectors.kafka.changelog_reader import fetch_shard_count
from streamreg.connectors.kafka.clients import check_settings
from streamreg.connectors.kafka.group import GroupAssignment, GroupMember, RebalanceRequiredError
from streamreg.connectors.kafka.input_end import find_input_end_offsets
from streamreg.connectors.kafka.topics import MissingTopicError, ServiceTopics, prepare_topics
from streamreg.connectors.kafka.transactions import FencedError
from streamreg.core.errors import StreamregError, TransientError
from streamreg.core.throttle import WarningThrottle
from streamreg.runtime.changelog_tailer import ChangelogTailer
from streamreg.runtime.config_rollout import ConfigRollout
from streamreg.runtime.context import ServiceContext
from streamreg.runtime.health import LifecycleState
from streamreg.runtime.offset_tracker import Offsets
from streamreg.runtime.task_factory import start_stream_task
from streamreg.runtime.topic_tailer import TopicTailer
from streamreg.runtime.warm_up import prepare_kernels, warm_up_kernels
lazy from streamreg.notify.notifier import Notifier

log = logging.getLogger(__name__)

_RETRY_BACKOFF_SECONDS = 1.0
_RECOVERY_CONFIRMATION_SECONDS = 3.0  # long enough for a commit to fail again
_PRODUCER_RECONNECT_GRACE_SECONDS = 30.0  # after an outage, before a series counts as silent
_SHUTDOWN_FLUSH_TIMEOUT_SECONDS = 4.0
_GROUP_POLL_SECONDS, _STANDBY_WAIT_SECONDS = 0.1, 0.4


class Daemon:
    """The service's lifecycle. It commits and returns once `stop_event` is set.

    With `until_caught_up` it also returns once the input present at its start is published.
    """

    def __init__(
        self, config: ServiceConfig, stop_event: threading.Event, until_caught_up: bool = False
    ) -> None:
        check_settings(config.kafka)
        self.context = ServiceContext(config)
        self._config, self._health = config, self.context.health
        self._until_caught_up = until_caught_up
        self._stop_offsets: Offsets | None = None
        self._stop_event = stop_event
        self._is_reconnecting, self._outage_throttle = False, WarningThrottle()
        self._rollout = ConfigRollout(config)
        self._has_loaded_kernels = False

    def prepare_kernels(self, exit_stack: contextlib.ExitStack) -> None:
        """Load the kernels, or start to compile them. It may fork, so call it before the others."""
        self._has_loaded_kernels = prepare_kernels(self._config, exit_stack)

    def connect_to_kafka(self, exit_stack: contextlib.ExitStack) -> None:
        """Connect to Kafka and prepare the topics. Unlike `run`, it does not retry."""
        config = self._config
        self._admin = admin = exit_stack.enter_context(KafkaAdmin(config.kafka))
        self._rollout.require_no_conflict(admin, self._stop_event)
        topics = prepare_topics(admin, config)
        self._state_topic = topics.state
        self._shard_count = fetch_shard_count(config, admin, topics.state)
        if self._until_caught_up:
            partitions = [
                partition
                for topic in topics.inputs.values()
                for partition in topic.topic_partitions
            ]
            self._stop_offsets = find_input_end_offsets(config.kafka, admin, partitions)
        self._tailer = ChangelogTailer(config, admin, self._shard_count, self.context.replica)
        exit_stack.callback(self._tailer.close)
        alerts_tail = self.context.alert_history.tail
        exit_stack.callback(TopicTailer(config.kafka, admin, topics.alerts.name, alerts_tail).close)

    def run(self) -> None:
        """Process input until stopped. Retries from the last commit after a Kafka error."""
        if not self._has_loaded_kernels:
            warm_up_kernels(self._config)
        if self._config.keeps_replica:
            self._tailer.start()
        while not self._stop_event.is_set():
            try:
                self._run_group_member()
            except (TransientError, MissingTopicError) as error:
                self._record_outage(error)
                self._stop_event.wait(_RETRY_BACKOFF_SECONDS)

    def _run_group_member(self) -> None:
        config = self._config
        if not self._is_reconnecting:
            self._health.record_heartbeat(LifecycleState.JOINING)
        input_topics = self._prepare_topics().inputs
        rollout = self._rollout
        member = GroupMember(
            config.kafka, config.name, input_topics, self._shard_count, candidate=rollout.candidate
        )
        with contextlib.closing(member):
            while self._should_continue():
                if (assignment := member.assignment) is None:
                    # A rebalance waits for the slowest member, which a restart here would not help.
                    self._health.record_heartbeat(self._health.phase)
                    member.poll(_GROUP_POLL_SECONDS)
                    continue
                shard_assignment = assignment.shard_assignment
                rollout.record_assignment(shard_assignment)
                difference_count = len(shard_assignment.config_differences)
                self.context.metrics.config_difference_count = difference_count
                if rollout.is_fallback_delayed or not shard_assignment.assigned_shards:
                    self._wait_as_standby(shard_assignment)
                    member.poll(_GROUP_POLL_SECONDS)
                    continue
                try:
                    self._run_task(member, assignment)
                except (RebalanceRequiredError, FencedError) as reason:
                    log.info("%s; rebalancing", reason)
                    if member.assignment is assignment:
                        member.request_rejoin(self._prepare_topics().inputs)

    def _run_task(self, member: GroupMember, assignment: GroupAssignment) -> None:
        health = self._health
        grace_seconds = _PRODUCER_RECONNECT_GRACE_SECONDS if self._is_reconnecting else 0
        self.context.metrics.record_assignment(assignment.shard_assignment)
        health.record_heartbeat(LifecycleState.RESTORING)
        with contextlib.ExitStack() as exit_stack:
            exit_stack.callback(health.record_heartbeat, LifecycleState.JOINING)
            with member.suspend_poll_timeout():
                topics = self._prepare_topics()
                # Fetched before the restore, during which other instances may commit alerts.
                alert_offsets = self._fetch_notifier_offsets(topics, assignment)
                task = start_stream_task(
                    self._config,
                    self._admin,
                    topics,
                    member,
                    assignment,
                    self.context,
                    exit_stack,
                    grace_seconds,
                    self._stop_offsets,
                )
            notifier = None
            if alert_offsets:
                notifier = self._start_notifier(topics, alert_offsets)
                exit_stack.callback(notifier.close)
            recovered_at_seconds = time.monotonic() + _RECOVERY_CONFIRMATION_SECONDS
            while member.assignment is assignment:
                health.record_heartbeat(task.phase)
                if not self._should_continue():
                    task.flush(time.monotonic() + _SHUTDOWN_FLUSH_TIMEOUT_SECONDS)
                    return
                if self._stop_offsets is not None and task.has_reached(self._stop_offsets):
                    task.finish_input()
                    if notifier:
                        notifier.wait_until_delivered(self._stop_event)
                    self._stop_event.set()
                    return
                task.run_once()
                if notifier:
                    notifier.raise_if_failed()
                if self._is_reconnecting and time.monotonic() > recovered_at_seconds:
                    log.info("recovered; processing has resumed")
                    self._is_reconnecting = False

    def _fetch_notifier_offsets(
        self, topics: ServiceTopics, assignment: GroupAssignment
    ) -> Offsets:
        """Return the end of the alerts topic, or nothing unless this instance notifies."""
        if not self._config.notify or assignment.shard_assignment.instance_index != 0:
            return {}
        partitions = topics.alerts.topic_partitions
        return self._admin.get_end_offsets(partitions, include_open_transactions=False)

    def _start_notifier(self, topics: ServiceTopics, start_offsets: Offsets) -> Notifier:
        context = self.context
        return Notifier(
            self._config,
            topics,
            start_offsets,
            context.replica,
            context.receiver_metrics,
            context.dashboard_url,
        )

    def _wait_as_standby(self, shard_assignment: ShardAssignment) -> None:
        if self._health.phase != LifecycleState.STANDBY:
            if shard_assignment.instance_index >= shard_assignment.shard_count:
                log.info("every shard has an instance; this one stands by, and answers queries")
            self.context.metrics.record_assignment(None)
            self.context.enter_standby()
            self._health.reset_stall_timer()
            self._is_reconnecting = False
        self._health.record_heartbeat(LifecycleState.STANDBY)
        self._stop_event.wait(_STANDBY_WAIT_SECONDS)
        if self._stop_offsets is not None:
            group_offsets = self._admin.get_group_offsets(self._config.name)
            if all(
                group_offsets.get(partition, 0) >= stop_offset
                for partition, stop_offset in self._stop_offsets.items()
            ):
                self._stop_event.set()

    def _should_continue(self) -> bool:
        self._tailer.raise_if_failed()
        return not self._stop_event.is_set()

    def _prepare_topics(self) -> ServiceTopics:
        topics = prepare_topics(self._admin, self._config)
        if not topics.state.matches_id(self._state_topic.id):
            raise StreamregError(
                f"the topic {topics.state.name} was deleted, and the stored state with it. The "
                "next start rebuilds the state from the input that is retained"
            )
        return topics

    def _record_outage(self, error: Exception) -> None:
        self._health.record_heartbeat(LifecycleState.RECONNECTING)
        if isinstance(error, OffsetOutOfRangeError):
            return
        if not self._is_reconnecting:
            self._is_reconnecting, self._outage_throttle = True, WarningThrottle()
        if self._outage_throttle.try_acquire():  # The cause may change while an outage lasts.
            log.warning("%s; retrying from the last commit", error)
