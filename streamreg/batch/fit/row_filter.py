"""Drops the rows of a batch that `fit` cannot use, and records the reasons."""

from collections.abc import Callable

import numpy as np

from streamreg.batch.rejection_summary import RejectionSummary
from streamreg.connectors.files.request import TableBatch
from streamreg.core.arrays import Mask
from streamreg.core.errors import UsageError
from streamreg.formula.logic import Truth
from streamreg.pipeline.field_validation import DATE_ORDER_HINT, FieldStatus, ValidatedColumn
from streamreg.reporting.rejections import RejectionReason


class RowFilter:
    """The mask of the retained rows of one batch. A dropped row counts under its first reason.

    `location_unit` is "line" or "row": what the batch's line numbers count.
    """

    def __init__(self, chunk: TableBatch, location_unit: str) -> None:
        self._line_numbers, self._location_unit = chunk.line_numbers, location_unit
        errors, is_ignored = chunk.decoded.errors, chunk.decoded.is_ignored
        self.is_retained = (
            np.ones(len(chunk.line_numbers), np.bool_) if is_ignored is None else ~is_ignored
        )
        self.read_row_count = int(np.count_nonzero(self.is_retained))
        self.filtered_row_count = 0
        # Where the condition is FALSE. R's summary counts every other dropped row as missing.
        self.is_excluded = np.zeros_like(self.is_retained)
        self.rejections = RejectionSummary()
        is_malformed = np.zeros_like(self.is_retained)
        is_malformed[list(errors)] = True
        self.drop_rows(is_malformed, "malformed", errors.__getitem__)

    def drop_invalid_rows[T](self, name: str, column: ValidatedColumn[T]) -> T:
        """Drop the rows in which the column `name` is not valid, and return its values."""

        def describe_error(row: int) -> str:
            reason, detail = column.describe_error(row)
            if reason == RejectionReason.NO_TIME_UNIT:
                raise UsageError(f"{name} holds numbers: add --time-unit s, ms, us or ns")
            # One such date is a bad cell. With more, only days after the 12th might be fitted.
            if detail.endswith(DATE_ORDER_HINT) and np.count_nonzero(is_invalid) > 1:
                raise UsageError(detail)
            return detail.removesuffix(" (input.ranges)")

        if (statuses := column.statuses).any():
            is_sentinel = statuses == FieldStatus.MISSING_SENTINEL.value
            is_invalid = statuses == FieldStatus.INVALID.value
            self.drop_rows(statuses == FieldStatus.ABSENT.value, f"with no {name}")
            self.drop_rows(is_sentinel, f"with a --na value in {name}")
            self.drop_rows(is_invalid, f"with an unusable {name}", describe_error)
        return column.values

    def filter_rows(self, truth: Truth) -> None:
        """Drop the rows in which a condition is not true, without counting them as rejections."""
        self.filtered_row_count = int(np.count_nonzero(self.is_retained & ~truth.is_true))
        self.is_excluded = truth.is_false
        self.is_retained &= truth.is_true

    def drop_rows(
        self, row_mask: Mask, reason: str, describe_error: Callable[[int], str] | None = None
    ) -> None:
        """Drop the rows of `row_mask`. `describe_error` gives the detail of the first one."""
        is_dropped = row_mask & self.is_retained
        if dropped_count := int(np.count_nonzero(is_dropped)):
            first_row = int(is_dropped.argmax())
            location = f"{self._location_unit} {self._line_numbers[first_row]}"
            detail = describe_error(first_row) if describe_error else None
            self.rejections.add_rejections(reason, dropped_count, location, detail)
            self.is_retained &= ~is_dropped
