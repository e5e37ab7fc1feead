"""The input and the output of a rule that judges one row by the rows that follow it."""

from enum import IntEnum
from typing import NamedTuple

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper

NO_ROW = -1
# A rule returns a status and a timeout. The status applies once the series has been idle for the
# timeout, unless a further row changes it.
DECIDED = -1
PROMPT_TIMEOUT_NS = 2 * 10**9  # It also expires as soon as there is no lag.
NO_TIMEOUT = 2**63 - 1  # It expires only at the end of a file, or with the series.


class RowStatus(IntEnum):
    """What happens to a row. The values are stored."""

    PENDING = 0
    ACCEPTED = 1
    EARLY = 2  # accepted, but the stream time does not advance to it
    CLOCK_SET = 3  # accepted, and the series' earlier rows had a clock that was not set
    FUTURE_TIME = 4
    PAST_TIME = 5
    WRONG_TIME_UNIT = 6
    OUTLIER = 7


class QueuedRows(NamedTuple):
    """Rows of many series. Those of one series form a linked list, in order of arrival."""

    series_indices: Ints
    event_times_ns: Ints
    references_ns: Ints  # see `stream_time.compute_references`
    fields: Floats  # (fields, rows); NaN where a row of a paired model lacks the field
    next_rows: Ints  # NO_ROW for the last row of a series


@helper
def is_accepted(status: int) -> bool:
    return RowStatus.ACCEPTED.value <= status <= RowStatus.CLOCK_SET.value


@helper
def insert_sorted(values: Floats, count: int, value: float) -> None:
    """Insert `value` among the first `count` of `values`, which are ascending."""
    while count and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value
