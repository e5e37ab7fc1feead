"""Each shard's position in the command topic, and the requests after it."""

import functools
import logging
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.connectors.kafka.command_topic import CommandTopic
from streamreg.core.errors import StreamregError
from streamreg.runtime.commands.messages import Reply, Request, decode_message
from streamreg.state.command_state import TopicOffsets

log = logging.getLogger(__name__)

_ACCESS_RETRY_SECONDS = 10.0


class PendingRequest(NamedTuple):
    request: Request
    shards: list[int]  # those that have yet to execute it


class CommandInbox:
    """A request counts as executed once it is popped, so commit `positions` with its effects.

    A shard with no position in the topic starts at its end: earlier commands were meant for state
    that no longer exists. So a client repeats its lookup until every shard has answered.
    """

    def __init__(
        self, config: ServiceConfig, admin: KafkaAdmin, positions: Mapping[int, TopicOffsets | None]
    ) -> None:
        self._config, self._admin, self.positions = config, admin, dict(positions)
        self._topic: CommandTopic | None = None
        self._records: deque[tuple[int, bytes]] = deque()
        self._end_offset = 0
        self._retry_seconds = 0.0

    def fetch_requests(self) -> None:
        """Read the new records. Without access to the topic, the service runs with no commands."""
        if self._records or time.monotonic() < self._retry_seconds:
            return
        try:
            if self._topic is None or self._topic.fetch_end_offset() != self._end_offset:
                self._read_topic()
        except BrokerError:
            raise
        except StreamregError as error:
            _warn_commands_off(str(error))
            self._topic, self._retry_seconds = None, time.monotonic() + _ACCESS_RETRY_SECONDS

    def pop_request(self) -> PendingRequest | None:
        """Return the next request that was fetched, and move every shard's position past it."""
        while self._records:
            offset, value = self._records.popleft()
            shards = self._advance_positions(offset + 1)
            try:
                message = decode_message(value)
            except ValueError as error:
                topic = self._config.commands_topic
                log.error("skipping offset %d of %s, which is no command: %s", offset, topic, error)
                continue
            if not isinstance(message, Reply):
                return PendingRequest(message, shards)
        return None

    def _read_topic(self) -> None:
        with CommandTopic(self._config, self._admin) as topic:  # It may have been recreated.
            self._topic, self._end_offset = topic, topic.fetch_end_offset()
            offsets = {
                shard: min(position.offsets[0], self._end_offset)
                if position and topic.metadata.matches_id(position.topic_id)
                else self._end_offset
                for shard, position in self.positions.items()
            }
            if (start_offset := min(offsets.values())) < self._end_offset:
                self._records += topic.read_records(start_offset, self._end_offset)
        self.positions = {
            shard: TopicOffsets(topic.metadata.id, [offset]) for shard, offset in offsets.items()
        }

    def _advance_positions(self, next_offset: int) -> list[int]:
        """Move the shards that are before `next_offset` to it, and return them."""
        moved = {
            shard: TopicOffsets(position.topic_id, [next_offset])
            for shard, position in self.positions.items()
            if position and position.offsets[0] < next_offset
        }
        self.positions |= moved
        return list(moved)


@functools.cache  # Each task would repeat it.
def _warn_commands_off(cause: str) -> None:
    log.warning("live commands are off: %s", cause)
