"""Detects that a reader of the state topic has missed a change."""

from collections.abc import Iterable

from streamreg.state.codec import FIRST_PAGE_NUMBER, ShardCheckpoint, StateEntry, StatePage


class ContinuityChecker:
    """Follows the entries that come after `checkpoints`.

    A patch or a deletion is missed if compaction removes it before it is read. An offline reset
    deletes pages without naming their series.
    """

    def __init__(self, checkpoints: Iterable[ShardCheckpoint] = ()) -> None:
        # By shard, the deletion epoch and the number of the next page.
        self._positions = {
            each.shard: (each.deletion_epoch, each.next_page_number) for each in checkpoints
        }

    def accept_entry(self, entry: StateEntry) -> bool:
        """Return whether `entry` is the next of its shard. If not, the shard must be read again."""
        epoch, number = self._positions.get(entry.shard, (0, FIRST_PAGE_NUMBER))
        if not isinstance(entry, StatePage):
            return (entry.deletion_epoch, entry.next_page_number) == (epoch, number)
        if entry.number == number:
            self._positions[entry.shard] = epoch, number + 1
        return entry.number == number
