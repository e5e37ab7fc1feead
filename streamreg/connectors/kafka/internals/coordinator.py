"""Access to the join state and poll timeout of a consumer's group coordinator."""

import contextlib
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any


class GroupCoordinator:
    """Wraps the private coordinator of a `KafkaConsumer`."""

    def __init__(self, consumer: Any) -> None:
        self._coordinator = consumer._coordinator
        # A leader would watch the other members' topics too. It would then rebalance again when
        # their metadata arrives, and fail if it lacks their ACLs. The assignor needs no metadata.
        consumer._subscription.group_subscribe = lambda topics: None
        self._join_group = self._coordinator.join_group_async
        self._coordinator.join_group_async = self._resume_join
        self._find_coordinator = self._coordinator.ensure_coordinator_ready
        self._coordinator.ensure_coordinator_ready = self._find_coordinator_if_unknown

    @property
    def is_rejoin_requested(self) -> bool:
        """Whether the heartbeat thread or `request_rejoin` has flagged a rebalance."""
        return bool(self._coordinator.rejoin_needed)

    def will_join_on_poll(self) -> bool:
        """Return whether the next poll joins the group, on request or for changed metadata."""
        return bool(self._coordinator.need_rejoin())

    def request_rejoin(self) -> None:
        self._coordinator.request_rejoin()

    @contextlib.contextmanager
    def suspend_poll_timeout(self) -> Iterator[None]:
        """Keep the heartbeat thread from leaving the group for a lack of polls.

        The heartbeat has its own copy of the setting, so the rebalance timeout is unchanged.
        """
        heartbeat = self._coordinator.heartbeat
        timeout_ms = heartbeat.config["max_poll_interval_ms"]
        heartbeat.config["max_poll_interval_ms"] = math.inf
        try:
            yield
        finally:
            heartbeat.poll()
            heartbeat.config["max_poll_interval_ms"] = timeout_ms

    def _find_coordinator_if_unknown(self, timeout_ms: float | None = None) -> bool:
        """Spare each poll a wait for the network thread, whose heartbeats detect a lost one."""
        is_known = self._coordinator.coordinator_id is not None
        return is_known or bool(self._find_coordinator(timeout_ms))

    async def _resume_join(self, timeout_ms: float | None = None) -> bool:
        """Join the group, or await the join that an earlier poll left in flight.

        kafka-python discards a join that completed between two polls, and sends another. That
        starts a second rebalance, in which every instance restores again.
        """
        if task := self._coordinator._join_task:
            self._coordinator._join_task = SimpleNamespace(
                is_done=False, add_callback=task.add_callback, add_errback=task.add_errback
            )
        return bool(await self._join_group(timeout_ms))
