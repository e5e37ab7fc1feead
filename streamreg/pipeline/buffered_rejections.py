"""Rejects rows that were buffered. They have no message, so the detail identifies them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.as_of_join import JoinedRows
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import WAS_BUFFERED, ReleasedRows
from streamreg.reporting.rejections import Rejection, RejectionReason
from streamreg.state.series_index import SeriesIndex
from streamreg.stats.row_batch import RowBatch

type RowErrors = Mapping[int, tuple[RejectionReason, str]]


class BufferedRowRejector(NamedTuple):
    """Builds the rejections of one model."""

    model: str
    series_index: SeriesIndex

    def split_errors(
        self, released: ReleasedRows, errors: RowErrors
    ) -> tuple[OutputBuffer, RowErrors]:
        """Reject the rows of `errors` that were buffered. Return the others by input row."""
        outputs, input_rows = OutputBuffer(), released.input_rows
        buffered_rows = sorted(row for row in errors if input_rows[row] == WAS_BUFFERED)
        for reason in dict.fromkeys(errors[row][0] for row in buffered_rows):
            rows = [row for row in buffered_rows if errors[row][0] == reason]
            causes = [errors[row][1] for row in rows]
            outputs.extend(self.reject_rows(reason, released.rows, np.array(rows), causes))
        row_errors = {input_rows.item(row): errors[row] for row in sorted(errors)}
        row_errors.pop(WAS_BUFFERED, None)
        return outputs, row_errors

    def reject_rows(
        self,
        reason: RejectionReason,
        rows: RowBatch | JoinedRows,
        row_indices: Ints,
        causes: list[str],
    ) -> OutputBuffer:
        """Return a rejection for each of `row_indices`, with its entry of `causes`."""
        if not len(row_indices):
            return OutputBuffer()
        names = self.series_index.decode_names(rows.series_indices[row_indices])
        times = format_timestamps(rows.event_times_ns[row_indices])
        details = (
            f"model {self.model!r}, series {name!r}, response at {time}: {cause}"
            for name, time, cause in zip(names, times, causes, strict=True)
        )
        return OutputBuffer.from_rejections(
            [
                Rejection.from_detail(reason, detail)._replace(series=name)
                for detail, name in zip(details, names, strict=True)
            ]
        )
