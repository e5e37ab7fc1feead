"""Turns a model's separate readings into whole rows, and accounts for the others."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.pipeline.as_of_join import LATE, PAIRED, UNPAIRED, AsOfJoiner, JoinedRows
from streamreg.pipeline.backlog_timer import BacklogTimer
from streamreg.pipeline.buffered_rejections import BufferedRowRejector
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import ReleasedRows
from streamreg.pipeline.scoring.row_tags import add_tags
from streamreg.pipeline.specs import ModelSpec
from streamreg.reporting.rejections import RejectionReason
from streamreg.state.schema import pipeline as schemas
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import Components
from streamreg.stats.row_batch import RowBatch


class JoinUpdate(NamedTuple):
    """The result of `JoinStage.join_rows`."""

    responses: ReleasedRows  # with the model's columns as values
    is_unpaired: Mask
    outputs: OutputBuffer  # the counts and rejections of those


class JoinStage:
    """The stage of a model with `input.pair_within`, between its reorder buffer and its fit."""

    def __init__(self, spec: ModelSpec, max_age_ns: int, series_index: SeriesIndex) -> None:
        self._model, self._field_count = spec.name, len(spec.inputs.fields)
        self._rejector = BufferedRowRejector(spec.name, series_index)
        self._joiner = AsOfJoiner(self._field_count, max_age_ns)
        self.backlog_timer = BacklogTimer()

    def list_components(self) -> Components:
        """Return its state."""
        field_count = self._field_count
        return {
            schemas.declare_as_of_joiner(field_count - 1): self._joiner,
            schemas.declare_join_history(field_count - 1): self._joiner.history,
            schemas.BACKLOG_TIMER: self.backlog_timer,
        }

    def join_rows(self, released: ReleasedRows, series_indices: Ints) -> JoinUpdate:
        """Pair `released`, whose series are all among the distinct `series_indices`."""
        joined = self._joiner.join_rows(released, len(series_indices))
        outputs, is_unpaired = self._count_failures(joined), joined.statuses != PAIRED
        values = np.zeros((self._field_count, len(is_unpaired), 2))
        values[:, :, 0] = joined.fields.T
        add_tags(values, joined.tags)
        rows = RowBatch(
            joined.series_indices, joined.event_times_ns, joined.stream_times_ns, values
        )
        return JoinUpdate(ReleasedRows(rows, joined.input_rows), is_unpaired, outputs)

    def get_pending_series(self) -> Ints:
        """Return the indices of the series that have a response waiting for its predictors."""
        return np.flatnonzero(self._joiner.history.series_state.pending.status.any(axis=1))

    def finish_input(self) -> OutputBuffer:
        """Count the responses that are still waiting for their predictors."""
        return self._count_failures(self._joiner.flush_pending())

    def _count_failures(self, joined: JoinedRows) -> OutputBuffer:
        late_rows = np.flatnonzero(joined.statuses == LATE)
        cause = "it came after newer readings had replaced its predictors (input.lateness)"
        outputs = self._rejector.reject_rows(
            RejectionReason.LATE, joined, late_rows, [cause] * len(late_rows)
        )
        outputs.counters.unpaired[self._model] = int(np.count_nonzero(joined.statuses == UNPAIRED))
        return outputs
