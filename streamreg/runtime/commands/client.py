"""Sends requests through the command topic, and waits until every shard has answered."""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Iterator

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.connectors.kafka.command_topic import CommandTopic
from streamreg.core.errors import StreamregError, UsageError
from streamreg.runtime.commands.messages import (
    Command,
    Lookup,
    Reply,
    Request,
    decode_message,
    encode_message,
)
lazy from streamreg.runtime.commands.offline import OfflineTask

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.05
_LOOKUP_RETRY_SECONDS = 3.0
_LOOKUP_TIMEOUT_SECONDS = 120.0  # Instances that are restoring answer late.
_REPLY_TIMEOUT_SECONDS = 600.0  # between the replies to a command, which report its progress
_OUTAGE_TIMEOUT_SECONDS = 60.0
_GROUP_CHECK_SECONDS = 1.0


def create_request_id() -> str:
    return uuid.uuid4().hex[:12]


class CommandClient(contextlib.ExitStack):
    """While no instance runs, it executes the requests itself. Use it as a context manager."""

    def __init__(self, config: ServiceConfig, admin: KafkaAdmin) -> None:
        super().__init__()
        self._config, self._admin = config, admin
        self._topic = self.enter_context(CommandTopic(config, admin))
        self._next_offset = self._topic.fetch_end_offset()
        self._offline_task: OfflineTask | None = None
        self._next_group_check_seconds = 0.0
        self.callback(self._close_offline_task)

    def look_up(self, lookup: Lookup) -> list[Reply]:
        """Return the replies of all shards. From then on they execute every command."""
        retry_seconds, deadline_seconds = 0.0, time.monotonic() + _LOOKUP_TIMEOUT_SECONDS
        replies: list[Reply] = []
        # A shard answers nothing from before it first read the topic.
        self._retry_during_outage(self._run_offline_task)
        while not _is_complete(replies):
            if time.monotonic() > deadline_seconds and self._offline_task is None:
                raise StreamregError(
                    f"{self._config.name} has not answered in {_LOOKUP_TIMEOUT_SECONDS:g} s, and "
                    "nothing was changed. Its instances may be restoring, or Kafka's ACLs may not "
                    f"allow them Read and Write on Topic {self._config.commands_topic}"
                )
            if time.monotonic() > retry_seconds:
                self._retry_during_outage(lambda: self._topic.append_record(encode_message(lookup)))
                retry_seconds = time.monotonic() + _LOOKUP_RETRY_SECONDS
            replies += self._poll_replies(lookup)
        return replies

    def execute_command(self, command: Command) -> Iterator[int]:
        """Send `command`, and end once it is committed. Yields the offsets yet to be relearned."""
        replies: list[Reply] = []
        deadline_seconds = time.monotonic() + _REPLY_TIMEOUT_SECONDS
        try:
            self._topic.append_record(encode_message(command))
            while not _is_complete(replies):
                if time.monotonic() > deadline_seconds and self._offline_task is None:
                    raise StreamregError(
                        f"{self._config.name} has not answered in {_REPLY_TIMEOUT_SECONDS:g} s, "
                        f"and will still execute command {command.id}. See its instances' logs"
                    )
                for reply in self._poll_replies(command):
                    deadline_seconds = time.monotonic() + _REPLY_TIMEOUT_SECONDS
                    replies.append(reply)
                    if reply.remaining_offset_count:
                        yield reply.remaining_offset_count
        except BrokerError, KeyboardInterrupt:
            log.warning("if Kafka has command %s, the service will still execute it", command.id)
            raise

    def _poll_replies(self, request: Request) -> Iterator[Reply]:
        for _, value in self._retry_during_outage(self._read_new_records):
            try:
                message = decode_message(value)
            except ValueError:  # The service logs it.
                continue
            if isinstance(message, Reply) and message.id == request.id:
                if message.error:
                    raise UsageError(message.error)
                yield message

    def _read_new_records(self) -> list[tuple[int, bytes]]:
        self._run_offline_task()
        if (end_offset := self._topic.fetch_end_offset()) <= self._next_offset:
            time.sleep(_POLL_INTERVAL_SECONDS)
            return []
        records = self._topic.read_records(self._next_offset, end_offset)
        self._next_offset = end_offset
        return records

    def _retry_during_outage[T](self, request: Callable[[], T]) -> T:
        deadline_seconds = time.monotonic() + _OUTAGE_TIMEOUT_SECONDS
        while True:
            try:
                return request()
            except BrokerError:
                # An instance that starts also fences the task, and continues from its last commit.
                self._close_offline_task()
                if time.monotonic() > deadline_seconds:
                    raise
                time.sleep(_GROUP_CHECK_SECONDS)

    def _run_offline_task(self) -> None:
        if time.monotonic() > self._next_group_check_seconds:
            if self._admin.get_group_member_count(self._config.name):
                self._close_offline_task()
            elif self._offline_task is None:
                log.info("no instance of %s runs, so reading its state", self._config.name)
                self._offline_task = OfflineTask(self._config, self._admin)
            self._next_group_check_seconds = time.monotonic() + _GROUP_CHECK_SECONDS
        if self._offline_task is not None:
            self._offline_task.run_once()

    def _close_offline_task(self) -> None:
        task, self._offline_task = self._offline_task, None
        if task is not None:
            task.close()


def _is_complete(replies: list[Reply]) -> bool:
    shards = {shard for each in replies if not each.remaining_offset_count for shard in each.shards}
    return bool(replies) and len(shards) == replies[0].shard_count
