"""The rule for gross values.

A value is suspect if it is outside the range of its series' accepted values by more than a multiple
of that range. It is accepted if it starts a run of distant values, and rejected if an ordinary one
comes first. The multiple grows with a row's extrapolation ratio, so only an ordinary value at the
same level refutes the first row of a level. In a pool, only one of the same device does.

Such a first row may be accepted with no run to confirm it. It then leaves the ranges as they are,
and its terms are scaled down by its *coverage*: the width of the range over the value's distance
from it. So the limit widens only for the next row at that level.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper
from streamreg.pipeline.screening.decisions import (
    DECIDED,
    NO_ROW,
    NO_TIMEOUT,
    QueuedRows,
    insert_sorted,
)
from streamreg.pipeline.screening.implausible_values import is_implausible
from streamreg.pipeline.screening.term_ranges import (
    RowTerms,
    get_extrapolation_ratio,
    is_same_source,
    record_terms,
)

NO_FIELD = -1
FULL_COVERAGE = 1.0
CONFIRMING_RUN_LENGTH = 5
_RANGE_MULTIPLE = 10.0
# A value beyond this fraction of the limit is distant: the signal has not returned to its range.
_DISTANT_RATIO = 0.1
# The range of fewer values says less, so the multiple is larger: 46 for 7 values, and 215 for 4.
# That keeps false rejections rare even for lognormal noise.
_FULL_SAMPLE_SIZE, _SMALL_SAMPLE_DECADES = 256, 4.0
# Equal values have no range, so this multiple of their magnitude stands for it. Zeros have neither.
_CONSTANT_RANGE_MULTIPLE = 10.0
_DRIFT_MULTIPLE = 4.0
_FIRST_ROWS_PER_OUTLIER = 4
# A warm-up has provisional results, so it can wait for this many rows for a level to recur.
_MAX_WARM_UP_WAIT_ROW_COUNT = 32
# A pool waits for a device's next row for this many rows of another device, and of all others.
_MAX_WAIT_ROUND_COUNT, _MAX_WAIT_ROW_COUNT = 8, 1024


class ValueRanges(NamedTuple):
    """The accepted values, by series index and field."""

    value_count: Ints
    min_max: Floats  # (series, fields, 2)


class OutlierRule:
    """Owns the state of the rule."""

    def __init__(self, field_count: int) -> None:
        self.series_state = ValueRanges(
            np.zeros((0, field_count), np.int64), np.zeros((0, field_count, 2))
        )


@helper
def count_if_within_ranges(
    ranges: ValueRanges, series_index: int, rows: QueuedRows, row: int
) -> bool:
    """Count the values of `row` and return True, unless one needs judging or changes a range."""
    counts = ranges.value_count
    for field in range(len(rows.fields)):
        value, count = rows.fields[field, row], counts[series_index, field]
        low, high = ranges.min_max[series_index, field, 0], ranges.min_max[series_index, field, 1]
        if low <= value <= high and count > 0:
            counts[series_index, field] = count + 1
        elif not math.isnan(value):
            # Undoing the counts in this rare case is faster than a second loop for every row.
            for counted in range(field):
                counts[series_index, counted] -= not math.isnan(rows.fields[counted, row])
            return False
    return True


@helper
def are_near_ranges(ranges: ValueRanges, series_index: int, rows: QueuedRows, row: int) -> bool:
    """Return whether every value of `row` is within the narrowest limit, and so is not suspect."""
    for field in range(len(rows.fields)):
        value = rows.fields[field, row]
        low, high = ranges.min_max[series_index, field, 0], ranges.min_max[series_index, field, 1]
        if max(low - value, value - high) > _RANGE_MULTIPLE * (high - low):
            return False
    return True


@helper
def judge_values(
    ranges: ValueRanges,
    terms: RowTerms,
    series_index: int,
    rows: QueuedRows,
    row: int,
    field_count: int,
    gap_ratio: float,
    reordering_ns: int,
    is_warming_up: bool,
) -> tuple[int, int, float]:
    """Return the field for which `row` is an outlier or NO_FIELD, the timeout, and the coverage.

    Only the first `field_count` fields are judged. `gap_ratio` is the gap in time before `row`,
    relative to the time that the ranges cover. An ordinary value that precedes `row` by at most
    `reordering_ns` says nothing of what follows it.
    """
    outlier_field, timeout_ns, row_coverage = NO_FIELD, DECIDED, FULL_COVERAGE
    for field in range(field_count):
        value, count = rows.fields[field, row], ranges.value_count[series_index, field]
        low, high = ranges.min_max[series_index, field, 0], ranges.min_max[series_index, field, 1]
        # A trend or a meter goes on during a gap.
        drift = _DRIFT_MULTIPLE * gap_ratio * (high - low)
        if low - drift <= value <= high + drift or not _is_suspect(value, low, high, count):
            continue
        is_outlier, is_decided, coverage = _judge_suspect_value(
            terms, series_index, rows, row, field, (low, high, count), reordering_ns, is_warming_up
        )
        row_coverage = min(row_coverage, coverage)
        if is_outlier and is_decided:
            return field, DECIDED, row_coverage
        if is_outlier:
            outlier_field = field
        if not is_decided:
            timeout_ns = NO_TIMEOUT
    return outlier_field, timeout_ns, row_coverage


@helper
def _judge_suspect_value(
    terms: RowTerms,
    series_index: int,
    rows: QueuedRows,
    row: int,
    field: int,
    value_range: tuple[float, float, int],
    reordering_ns: int,
    is_warming_up: bool,
) -> tuple[bool, bool, float]:
    """Return whether the value is an outlier, whether that is final, and the value's coverage.

    `value_range` has the minimum, the maximum and the count of the field's accepted values.
    """
    value, is_response = rows.fields[field, row], field == len(rows.fields) - 1
    low, high, count = value_range
    max_ratio = 1.0 if is_implausible(value, low, high) else math.inf
    ratio = get_extrapolation_ratio(terms, series_index, row, NO_ROW, is_response)
    ratio = run_ratio = min(ratio, max_ratio)
    run_length, own_run_length, run_low, run_high = 1, 1, low, high
    # Of the ordinary rows that say nothing: those at another level, and those of another device.
    other_level_count, wait_row_count, wait_round_count, first_other_row = 0, 0, 0, NO_ROW
    later_row, is_decided = rows.next_rows[row], False
    while later_row != NO_ROW and not is_decided:
        later_value = rows.fields[field, later_row]
        later_ratio = get_extrapolation_ratio(terms, series_index, row, later_row, is_response)
        lead_ns = rows.event_times_ns[row] - rows.event_times_ns[later_row]
        is_own = is_same_source(terms, row, later_row)
        is_distant = _is_suspect(later_value, low, high, count, _DISTANT_RATIO)
        if is_distant and (is_own or first_other_row == NO_ROW):
            run_length, own_run_length = run_length + 1, own_run_length + is_own
            run_low, run_high = min(run_low, later_value), max(run_high, later_value)
            run_ratio, wait_row_count, wait_round_count = min(run_ratio, later_ratio), 0, 0
        elif math.isnan(later_value) or 0 < lead_ns <= reordering_ns:
            pass
        elif not is_own:
            if first_other_row == NO_ROW:
                first_other_row, run_length = later_row, own_run_length
            wait_row_count += 1
            wait_round_count += is_same_source(terms, first_other_row, later_row)
        elif _is_suspect(value, low, high, count, min(later_ratio, max_ratio)):
            return True, True, FULL_COVERAGE
        else:
            other_level_count += 1
        is_decided = (
            run_length >= CONFIRMING_RUN_LENGTH
            or other_level_count >= (_MAX_WARM_UP_WAIT_ROW_COUNT if is_warming_up else 1)
            or wait_round_count >= _MAX_WAIT_ROUND_COUNT
            or wait_row_count >= _MAX_WAIT_ROW_COUNT
        )
        later_row = rows.next_rows[later_row]
    is_outlier = _is_suspect(value, low, high, count, ratio)
    if run_length > 1 and (is_decided or not is_outlier):
        # A glitch just before a real step is far from the new level too.
        is_outlier = _is_suspect(value, run_low, run_high, _FULL_SAMPLE_SIZE, run_ratio)
    is_confirmed = run_length >= CONFIRMING_RUN_LENGTH and not _is_suspect(
        value, run_low, run_high, _FULL_SAMPLE_SIZE
    )
    if is_confirmed or ratio < math.inf:
        return is_outlier, is_decided, FULL_COVERAGE
    return is_outlier, is_decided, (high - low) / max(low - value, value - high)


@helper
def record_row(
    ranges: ValueRanges,
    terms: RowTerms,
    series_index: int,
    rows: QueuedRows,
    row: int,
    coverage: float,
    is_counted: bool,
) -> None:
    """Extend a series' ranges by its accepted `row`, which may already be in their counts."""
    record_terms(terms, series_index, row, coverage)
    if coverage < FULL_COVERAGE:
        return
    min_max = ranges.min_max
    for field in range(len(rows.fields)):
        value = rows.fields[field, row]
        if not math.isnan(value):
            is_first = ranges.value_count[series_index, field] == 0
            if is_first or value < min_max[series_index, field, 0]:
                min_max[series_index, field, 0] = value
            if is_first or value > min_max[series_index, field, 1]:
                min_max[series_index, field, 1] = value
            ranges.value_count[series_index, field] += not is_counted


@helper
def estimate_ranges(
    ranges: ValueRanges, series_index: int, rows: QueuedRows, first_row: int, values: Floats
) -> None:
    """Set the ranges of a new series to those of the ordinary values in its list of rows.

    They are the densest three quarters, and each neighbour that is not suspect. `values` is a
    buffer as long as the list.
    """
    for field in range(len(rows.fields)):
        count, row = 0, first_row
        while row != NO_ROW:
            if not math.isnan(rows.fields[field, row]):
                insert_sorted(values, count, rows.fields[field, row])
                count += 1
            row = rows.next_rows[row]
        ranges.value_count[series_index, field] = count
        if count == 0:
            continue
        first, width = 0, count - count // _FIRST_ROWS_PER_OUTLIER - 1
        for start in range(1, count - width):
            if values[start + width] - values[start] < values[first + width] - values[first]:
                first = start
        last = first + width
        while True:
            low, high, core_count = values[first], values[last], last - first + 1
            if first > 0 and not _is_suspect(values[first - 1], low, high, core_count):
                first -= 1
            elif last + 1 < count and not _is_suspect(values[last + 1], low, high, core_count):
                last += 1
            else:
                break
        ranges.value_count[series_index, field] = core_count
        ranges.min_max[series_index, field, 0], ranges.min_max[series_index, field, 1] = low, high


@helper
def _is_suspect(value: float, low: float, high: float, count: int, ratio: float = 1.0) -> bool:
    if not (value < low or value > high) or count < 2:
        return False
    limit = _RANGE_MULTIPLE * (high - low if high > low else _CONSTANT_RANGE_MULTIPLE * abs(low))
    if count < _FULL_SAMPLE_SIZE:
        limit *= 10.0 ** (_SMALL_SAMPLE_DECADES / (count - 1))
    return 0 < limit * ratio < max(low - value, value - high)
