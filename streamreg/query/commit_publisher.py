"""Applies a task's commits to the replica on a thread, since a slow query may hold its lock."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from streamreg.query.replica import StateReplica
from streamreg.query.store_view import StoreView
from streamreg.query.task_view import TaskCommit


class CommitPublisher:
    """A FIFO queue of commits that have succeeded. Call every method on the task's thread."""

    def __init__(self, replica: StateReplica) -> None:
        self._replica, self._executor = replica, ThreadPoolExecutor(1, "commit-publisher")
        self._pending: deque[tuple[Future[None], int]] = deque()  # with its pre-image bytes

    def publish_commit(self, commit: TaskCommit, max_pending_bytes: int) -> None:
        """Queue `commit`. Blocks while the queue's pre-images exceed `max_pending_bytes`."""
        as_of_ns = max(checkpoint.commit_time_ns for checkpoint in commit.checkpoints)
        self._pop_finished()
        if sum(size_bytes for _, size_bytes in self._pending) > max_pending_bytes:
            self.wait_until_published()
        future = self._executor.submit(self._replica.publish_commit, commit, as_of_ns)
        self._pending.append((future, commit.pre_image_bytes))

    def confirm_current(self, view: StoreView) -> None:
        """Advance the time of `view`, whose task is not committing, unless a commit is queued."""
        self._pop_finished()
        if not self._pending:
            view.as_of_ns = time.time_ns()

    def wait_until_published(self) -> None:
        """Block until queries see every commit, and raise any error in applying one."""
        while self._pending:
            self._pending.popleft()[0].result()

    def _pop_finished(self) -> None:
        while self._pending and self._pending[0][0].done():
            self._pending.popleft()[0].result()
