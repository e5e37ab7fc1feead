"""Tails other instances' shards on a thread, so that any instance can answer for every series."""

import threading
import time
from collections import defaultdict

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.batch_consumer import OffsetOutOfRangeError
from streamreg.connectors.kafka.changelog_reader import ChangelogReader
from streamreg.core.errors import TransientError
from streamreg.core.messages import TopicPartition
from streamreg.query.replica import RebuildRequiredError, StateReplica
from streamreg.query.store_view import StoreView
from streamreg.state.codec import StateEntry, StatePage

_END_OFFSET_INTERVAL_SECONDS = 1.0
_RETRY_DELAY_SECONDS = 1.0
_ASSIGNMENT_POLL_SECONDS = 0.1


class _ClosedError(Exception):
    """Ends a load early, because the tailer was closed."""


class ChangelogTailer:
    """The thread that loads the replica's remote shards, and applies each later commit."""

    def __init__(
        self, config: ServiceConfig, admin: KafkaAdmin, shard_count: int, replica: StateReplica
    ) -> None:
        self._config, self._admin, self._replica = config, admin, replica
        self._shard_count = shard_count
        replica.set_shard_count(shard_count)
        self._shards: frozenset[int] = frozenset()
        self._view: StoreView | None = None  # of `_shards`; None if they must be loaded again
        self._next_offsets: dict[TopicPartition, int] = {}
        self._pending_entries: defaultdict[int, list[StateEntry]] = defaultdict(list)  # by shard
        self._close_event = threading.Event()
        self._write_lock = threading.Lock()  # held while the replica is being written
        self._error: Exception | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name="changelog-tailer", daemon=True).start()

    def close(self) -> None:
        """Wait for the page being loaded: an exit inside numpy's C++ code aborts the process."""
        self._close_event.set()
        with self._write_lock:
            pass

    def raise_if_failed(self) -> None:
        """Raise the error that stopped the thread, such as state in an unknown format."""
        if self._error:
            raise self._error

    @property
    def _is_assignment_current(self) -> bool:
        return self._shards is self._replica.remote_shards

    def _run(self) -> None:
        while not self._close_event.is_set():
            if not self._is_assignment_current:
                self._shards, self._view = self._replica.remote_shards, None
            if not self._shards:
                self._close_event.wait(_ASSIGNMENT_POLL_SECONDS)
                continue
            try:
                self._tail_topic()
            except RebuildRequiredError, OffsetOutOfRangeError:
                self._view = None
            except _ClosedError:
                return
            except TransientError:  # The daemon meets the same outage, and logs it.
                self._close_event.wait(_RETRY_DELAY_SECONDS)
            except Exception as error:
                self._error = error
                return

    def _tail_topic(self) -> None:
        shards, start_offsets = sorted(self._shards), self._next_offsets if self._view else None
        with ChangelogReader(self._config, self._admin, shards, start_offsets) as reader:
            view = self._view = self._view or self._rebuild_replica(reader)
            while not self._close_event.is_set():
                start_time_ns = time.time_ns()
                deadline = time.monotonic() + _END_OFFSET_INTERVAL_SECONDS
                end_offsets = reader.fetch_end_offsets()
                while not reader.has_reached(end_offsets) and not self._close_event.is_set():
                    self._apply_next_entries(reader, _END_OFFSET_INTERVAL_SECONDS)
                view.as_of_ns = start_time_ns
                while (timeout_seconds := deadline - time.monotonic()) > 0:
                    self._apply_next_entries(reader, timeout_seconds)

    def _rebuild_replica(self, reader: ChangelogReader) -> StoreView:
        start_time_ns = time.time_ns()
        snapshot = reader.read_snapshot(
            self._shard_count, lambda _: self._check_assignment(), is_owner=False
        )
        self._pending_entries.clear()
        self._next_offsets = dict(reader.next_offsets)
        pages = map(self._require_open, iter(snapshot.pop_page, None))
        with self._write_lock:
            return self._replica.load_remote_shards(
                self._shards, pages, snapshot.checkpoints.values(), start_time_ns
            )

    def _check_assignment(self) -> None:
        if not self._is_assignment_current:
            raise RebuildRequiredError("the remote shards have changed")

    def _apply_next_entries(self, reader: ChangelogReader, timeout_seconds: float) -> None:
        self._check_assignment()
        for entry in reader.poll_entries(self._shard_count, timeout_seconds):
            (entries := self._pending_entries[entry.shard]).append(entry)
            # A series whose state spans pages, or that is deleted and then created again, is
            # consistent only after the whole commit.
            has_deletion = isinstance(entries[0], StatePage) and entries[0].is_deletion
            needs_commit = has_deletion or self._replica.has_multi_page_series
            if not (isinstance(entry, StatePage) and needs_commit):
                with self._write_lock:
                    self._replica.apply_entries(self._require_open(entries))
                del self._pending_entries[entry.shard]
        self._next_offsets = dict(reader.next_offsets)

    def _require_open[T](self, value: T) -> T:
        """Return `value`, or raise _ClosedError if `close` was called."""
        if self._close_event.is_set():
            raise _ClosedError
        return value
