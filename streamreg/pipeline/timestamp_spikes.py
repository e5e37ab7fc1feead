"""Lowers isolated future record timestamps in the sort keys by which partitions are merged.

A partition keeps its own order, so a row that sorted last would hold back every row after it.
"""

from streamreg.core.arrays import Ints, Mask
from streamreg.core.durations import YEAR_NS
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.partition_clock import CONFIRMATION_ROW_COUNT
from streamreg.pipeline.stream_time import MAX_CLOCK_SKEW_NS


@kernel
def suppress_spikes(
    event_times_ns: Ints, record_timestamps_ns: Ints, partition_starts: Ints, is_lagging: Mask
) -> None:
    """Give each spike the timestamp before it, in place, as event time too if it was that.

    Partition p has the rows from partition_starts[p] to partition_starts[p + 1], and at least one.
    """
    for partition in range(len(is_lagging)):
        rows = slice(partition_starts[partition], partition_starts[partition + 1])
        _suppress_in_partition(
            event_times_ns[rows], record_timestamps_ns[rows], is_lagging[partition]
        )


@helper
def _suppress_in_partition(event_times_ns: Ints, timestamps_ns: Ints, is_lagging: bool) -> None:
    start = 0
    while start < len(timestamps_ns):
        if start and timestamps_ns[start] - MAX_CLOCK_SKEW_NS <= timestamps_ns[start - 1]:
            start += 1
            continue
        stop, is_confirmed = _find_jump_end(timestamps_ns, start)
        if is_confirmed or (stop == len(timestamps_ns) and not (start and is_lagging)):
            start += 1
        elif stop == len(timestamps_ns):
            # Unfetched rows may refute it, so it must not show how far the partition has come.
            timestamps_ns[start:] = timestamps_ns[start - 1]
            return
        else:
            previous_ns = timestamps_ns[start - 1 if start else stop]
            # A return to well before the jump is the start of another series' history.
            if timestamps_ns[stop] >= previous_ns - MAX_CLOCK_SKEW_NS:
                for row in range(start, stop):
                    if event_times_ns[row] == timestamps_ns[row]:
                        event_times_ns[row] = previous_ns
                    timestamps_ns[row] = previous_ns
            start = stop


@helper
def _find_jump_end(timestamps_ns: Ints, start: int) -> tuple[int, bool]:
    """Return the first row that is well before row `start`, unless enough others confirm it."""
    distinct_count = 1
    for row in range(start + 1, len(timestamps_ns)):
        # A time in 1970 is from a clock that was not set, and refutes nothing.
        if YEAR_NS < timestamps_ns[row] < timestamps_ns[start] - MAX_CLOCK_SKEW_NS:
            return row, False
        distinct_count += timestamps_ns[row] != timestamps_ns[row - 1]
        if distinct_count == CONFIRMATION_ROW_COUNT:
            return row, True
    return len(timestamps_ns), False
