"""Figures of a sample other than its value, which an alert's message and extra fields need.

A rule defines its details as a flat table. They are stored, so that lists of firing alerts can
show them after a restart. A row of zeros means that no sample has had details.
"""

from typing import Any

from streamreg.core import tables
from streamreg.core.arrays import Ints


class LatestDetails:
    """The details of each series' latest sample."""

    def __init__(self, empty_table: Any) -> None:
        self.series_state = empty_table

    def store_samples(self, series_indices: Ints, details: Any) -> None:
        """Store each series' last row of `details`, which has a row for each sample."""
        for stored_column, column in zip(self.series_state, details, strict=True):
            stored_column[series_indices] = column

    def get_rows(self, series_indices: Ints) -> Any:
        """Return a table with the stored details of these series."""
        return tables.take_rows(self.series_state, series_indices)


def split_details(details: Any, sample_count: int) -> list[Any]:
    """Return each row of `details` as a named tuple of Python scalars, or None if it is None."""
    if details is None:
        return [None] * sample_count
    columns = (column.tolist() for column in details)
    return [details._make(row) for row in zip(*columns, strict=True)]
