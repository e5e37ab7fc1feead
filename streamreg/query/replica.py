"""The committed state of every shard, from which queries are answered.

An owned shard is read from the stream task's store, and any other from a replica that follows the
state topic. After a rebalance or an outage, a shard's last store answers until the next is loaded.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.pipeline.counters import ProcessingCounters
from streamreg.query.directory import SeriesCounts, SeriesDirectory
from streamreg.query.locks import BigReaderLock
from streamreg.query.shard_replica import ShardReplica
from streamreg.query.store_view import StoreView, iter_all_updates
from streamreg.query.task_view import TaskCommit, TaskView
from streamreg.state.codec import ShardCheckpoint, StateEntry, StatePage
from streamreg.state.command_state import Backfill
from streamreg.state.continuity import ContinuityChecker
from streamreg.state.rejection_examples import RejectionExample, select_examples
from streamreg.state.store import decode_page_names


class NotAvailableError(Exception):
    """Some shard has not been loaded yet."""


class RebuildRequiredError(Exception):
    """The replica of the remote shards cannot follow the state topic, and must be loaded again."""


class StateReplica:
    """Coordinates the stores that queries read. It is thread-safe.

    A query holds the lock, by `read` or `scan`, until it has copied what it needs, so it sees one
    commit of each shard. The stream task never takes it while it processes rows.
    """

    def __init__(self, config: Config) -> None:
        self._spec, self._lock = build_pipeline_spec(config), BigReaderLock()
        self._directory = SeriesDirectory(self._spec, self._lock)
        self.update_listeners = self._directory.update_listeners
        self.deletion_listeners = self._directory.deletion_listeners
        self._shard_replica: ShardReplica | None = None
        self._continuity = ContinuityChecker()
        # These three are replaced whole, so they are read without the lock.
        self.remote_shards: frozenset[int] = frozenset()  # the shards that the tailer follows
        self._checkpoints: dict[int, ShardCheckpoint] = {}
        self._series_counts: dict[str, SeriesCounts] = {}

    @property
    def is_available(self) -> bool:
        return bool(self._directory.views) and all(self._directory.views)

    @property
    def as_of_ns(self) -> int | None:
        """Every commit before this Unix nanosecond is applied."""
        times_ns = (view.as_of_ns or 0 if view else 0 for view in self._directory.views)
        return min(times_ns, default=0) or None

    @property
    def owned_shard_count(self) -> int:
        """The number of shards that the tailer does not follow: all, before any assignment."""
        return len(self._directory.views) - len(self.remote_shards)

    @property
    def remote_series_count(self) -> int:
        replica = self._shard_replica
        return replica.processor.store.series_index.series_count if replica else 0

    @property
    def counters(self) -> ProcessingCounters:
        """The sum over all instances, since the service's first start."""
        checkpoints = self._checkpoints.values()
        return sum(
            (ProcessingCounters.from_flat_dict(checkpoint.counters) for checkpoint in checkpoints),
            ProcessingCounters(),
        )

    @property
    def rejection_examples(self) -> list[RejectionExample]:
        """Those of all instances, newest first."""
        stored = (checkpoint.rejection_examples or () for checkpoint in self._checkpoints.values())
        examples = sorted(itertools.chain(*stored), key=lambda each: each.time_ns, reverse=True)
        return list(select_examples(examples))

    @property
    def backfills(self) -> list[Backfill]:
        """The unfinished backfills of the configured models."""
        states = (each.commands for each in self._checkpoints.values() if each.commands)
        records = (record for state in states for record in state.backfills)
        return [record for record in records if record.model in self._spec.models]

    @property
    def total_lag(self) -> int:
        """The sum over all instances, each at its last commit."""
        return sum(checkpoint.lag for checkpoint in self._checkpoints.values())

    @property
    def commit_time_ns(self) -> int | None:
        """The Unix time of the latest commit, or None if there is none."""
        checkpoints = self._checkpoints.values()
        return max((checkpoint.commit_time_ns for checkpoint in checkpoints), default=0) or None

    @property
    def kafka_time_ns(self) -> int | None:
        """The Kafka time at `as_of_ns`, or else the wall clock if no checkpoint has one."""
        now_ns, has_lag = self.as_of_ns or self.commit_time_ns or 0, self.total_lag > 0
        # With no lag, wall time moves it on, although an idle instance commits nothing.
        times_ns = [
            each.kafka_time_ns + (0 if has_lag else max(now_ns - each.commit_time_ns, 0))
            for each in self._checkpoints.values()
            if each.kafka_time_ns
        ]
        return max(times_ns, default=None if has_lag else now_ns)

    @property
    def has_multi_page_series(self) -> bool:
        return bool((replica := self._shard_replica) and replica.has_multi_page_series)

    @contextlib.contextmanager
    def try_lock(self, timeout_seconds: float) -> Iterator[bool]:
        """Yield whether the lock was acquired in time. If so, `read` does not block this thread."""
        is_acquired = self._lock.lookup.acquire(timeout=timeout_seconds)
        try:
            yield is_acquired
        finally:
            if is_acquired:
                self._lock.lookup.release()

    @contextlib.contextmanager
    def read(self) -> Iterator[SeriesDirectory]:
        """Lock the replica and yield its series, or raise NotAvailableError."""
        with self._lock.lookup:
            yield self._get_available_directory()

    @contextlib.contextmanager
    def scan(self) -> Iterator[SeriesDirectory]:
        """Like `read`, for work that grows with the number of series. It does not block `read`.

        It must not be called within `read`.
        """
        with self._lock.scan:
            yield self._get_available_directory()

    def get_series_counts(self) -> dict[str, SeriesCounts]:
        """Return the counts by model at the last checkpoint, without waiting for the lock."""
        return self._series_counts

    def set_shard_count(self, shard_count: int) -> None:
        """Call it once, before any shard is assigned."""
        self._directory.views[:] = [None] * shard_count

    def assign_shards(self, owned_shards: Collection[int]) -> None:
        """Have the tailer follow all other shards. Every earlier commit must be published."""
        with self._lock.write():
            remote_shards = frozenset(range(len(self._directory.views))) - set(owned_shards)
            if remote_shards != self.remote_shards:
                self.remote_shards, self._shard_replica = remote_shards, None

    def count_stale_series(self) -> int:
        """Return the number of series whose store is about to be replaced."""
        with self._lock.scan:
            return self._directory.count_shard_series(self._list_stale_shards())

    def release_stale_stores(self) -> None:
        """Free the stores that are about to be replaced. Queries fail until they have been."""
        with self._lock.write():
            for shard in self._list_stale_shards():
                self._directory.views[shard] = None

    def attach_task(self, task: TaskView, checkpoints: Collection[ShardCheckpoint]) -> None:
        """Read the shards of `checkpoints` from the store that `task` has just restored."""
        with self._lock.write():
            shards = [checkpoint.shard for checkpoint in checkpoints]
            self._directory.replace_shards(shards, task.view, iter_all_updates(task.processor))
            self._store_checkpoints(checkpoints)

    def publish_commit(self, commit: TaskCommit, as_of_ns: int) -> None:
        """Apply a commit of the attached task, which has succeeded, as one change for queries."""
        with self._lock.scan:
            # Most series keep their entries, and finding those need not block lookups.
            updates, unchanged = commit.updates, None
            if not commit.deletions:
                updates, unchanged = self._directory.split_updates(updates)
            with self._lock.write():
                for deletion in commit.deletions:
                    self._directory.delete_series(deletion.model, deletion.names)
                generations = [view.pop_generation() for view in commit.view.models.values()]
                self._directory.apply_updates(updates, unchanged)
                self._store_checkpoints(commit.checkpoints)
                commit.view.as_of_ns = as_of_ns
        generations.clear()  # Freeing the pre-images takes too long to do under the lock.

    def load_remote_shards(
        self,
        shards: frozenset[int],
        pages: Iterable[StatePage],
        checkpoints: Collection[ShardCheckpoint],
        as_of_ns: int,
    ) -> StoreView:
        """Load `shards`, which are `remote_shards`, from their live pages, and return their view.

        Queries read the old stores meanwhile. Raises RebuildRequiredError after a rebalance.
        """
        replica = ShardReplica(self._spec)
        replica.load_snapshot(pages)
        replica.view.as_of_ns = as_of_ns
        with self._lock.write():
            if shards is not self.remote_shards:
                raise RebuildRequiredError("the remote shards changed while they were loaded")
            self._shard_replica, self._continuity = replica, ContinuityChecker(checkpoints)
            updates = iter_all_updates(replica.processor)
            self._directory.replace_shards(shards, replica.view, updates)
            self._store_checkpoints(checkpoints)
        return replica.view

    def apply_entries(self, entries: Sequence[StateEntry]) -> None:
        """Load the remote shards' entries in the order written, as one change for queries.

        Raises RebuildRequiredError, and loads none, after a rebalance or if an entry was missed.
        """
        with self._lock.write():
            if (replica := self._shard_replica) is None:
                raise RebuildRequiredError("the remote shards have changed")
            for entry in entries:
                if not self._continuity.accept_entry(entry):
                    raise RebuildRequiredError(f"a change before {entry.key!r} was missed")
            for entry in entries:
                if isinstance(entry, ShardCheckpoint):
                    self._directory.apply_updates(replica.finish_load())
                    self._store_checkpoints([entry])
                elif not entry.is_deletion:
                    replica.load_page(entry)
                elif entry.model in self._spec.models:
                    self._directory.apply_updates(replica.finish_load())
                    names = decode_page_names(entry)
                    self._directory.delete_series(entry.model, names)
                    replica.delete_series(entry.model, names)
            self._directory.apply_updates(replica.finish_load())

    def _get_available_directory(self) -> SeriesDirectory:
        if not self.is_available:
            raise NotAvailableError("the stored state is being restored; try again shortly")
        return self._directory

    def _store_checkpoints(self, checkpoints: Iterable[ShardCheckpoint]) -> None:
        self._checkpoints = self._checkpoints | {each.shard: each for each in checkpoints}
        self._series_counts = self._directory.count_series()

    def _list_stale_shards(self) -> list[int]:
        """Between `assign_shards` and `attach_task`, all but a kept replica's shards are stale."""
        kept_shards = self.remote_shards if self._shard_replica else ()
        return [shard for shard in range(len(self._directory.views)) if shard not in kept_shards]
