"""Joins and fits a model's ordered rows, and builds the outputs that they cause."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.alerts.detectors.residual import ScoredRows
from streamreg.core.arrays import Ints
from streamreg.pipeline.buffered_rejections import BufferedRowRejector, RowErrors
from streamreg.pipeline.fit_stage import FitStage
from streamreg.pipeline.join_stage import JoinStage
from streamreg.pipeline.model_reader import ModelReader
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import WAS_BUFFERED, ReleasedRows
from streamreg.pipeline.restarts.alert_cutoff import AlertCutoff
from streamreg.pipeline.scoring.row_tags import find_outliers
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.term_stage import NO_RESPONSE, TermStage, TermUpdate
from streamreg.reporting.rejections import RejectionReason
from streamreg.reporting.scores import ScoreBatch
from streamreg.state.series_index import SeriesIndex
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES


class FitUpdate(NamedTuple):
    """The outputs of some rows, and the indices of those that were not learned."""

    outputs: OutputBuffer
    late_rows: Ints  # Their window has closed.
    superseded_rows: Ints = NO_INDICES  # They precede their series' restart.
    cutoff: AlertCutoff | None = None
    row_errors: RowErrors = frozendict()  # of the other rejected rows


class RowFitter(NamedTuple):
    """In each method, the rows' series are all among the distinct `series_indices`."""

    spec: ModelSpec
    join_stage: JoinStage | None
    term_stage: TermStage | None
    fit_stage: FitStage
    reader: ModelReader
    series_index: SeriesIndex

    def prepare_rows(self, released: ReleasedRows, series_indices: Ints) -> TermUpdate:
        """Return the rows to fit: joined, with their lags, and without the filtered ones."""
        if not self.term_stage:
            if self.spec.inputs.condition:
                is_filtered = released.rows.values[-1, :, 0] == NO_RESPONSE
                if is_filtered.any():
                    released = released.select_rows(np.flatnonzero(~is_filtered))
            return TermUpdate(released, OutputBuffer(), {})
        if not self.join_stage:
            return self.term_stage.evaluate_rows(released, None)
        responses, is_unpaired, outputs = self.join_stage.join_rows(released, series_indices)
        update = self.term_stage.evaluate_rows(responses, is_unpaired)
        outputs.extend(update.outputs)
        return update._replace(outputs=outputs)

    def prepare_and_fit(self, released: ReleasedRows, series_indices: Ints) -> FitUpdate:
        """Apply `prepare_rows` and `fit_released`."""
        released, outputs, row_errors = self.prepare_rows(released, series_indices)
        update = self.fit_released(released, series_indices)
        update.outputs.extend(outputs)
        return update._replace(row_errors={**row_errors, **update.row_errors})

    def fit_released(self, released: ReleasedRows, series_indices: Ints) -> FitUpdate:
        """Fit `released`, and return the rejected ones as their `input_rows`."""
        update = self.fit_rows(released.rows, series_indices)
        late_rows = update.late_rows
        # Only a join buffers late rows, unless `lateness` has changed since they arrived.
        was_buffered = released.input_rows[late_rows] == WAS_BUFFERED
        rejector = BufferedRowRejector(self.spec.name, self.series_index)
        if self.spec.inputs.has_join and len(buffered_rows := late_rows[was_buffered]):
            causes = ["its window has closed (input.lateness)"] * len(buffered_rows)
            update.outputs.extend(
                rejector.reject_rows(RejectionReason.LATE, released.rows, buffered_rows, causes)
            )
        outputs, row_errors = rejector.split_errors(released, update.row_errors)
        update.outputs.extend(outputs)
        return update._replace(
            late_rows=released.input_rows[late_rows[~was_buffered]], row_errors=row_errors
        )

    def fit_rows(self, rows: RowBatch, series_indices: Ints) -> FitUpdate:
        """Fit `rows`. With a `restart.alert`, they must be at most `FitStage.max_chunk_rows`."""
        spec, outputs, late_rows, cutoff = self.spec, OutputBuffer(), [NO_INDICES], None
        row_count, row_errors = len(rows.series_indices), {}
        chunk_rows = self.fit_stage.max_chunk_rows or max(row_count, 1)
        for start in range(0, row_count, chunk_rows):
            chunk = rows.select_rows(slice(start, start + chunk_rows))
            update = self.fit_stage.update(chunk, series_indices)
            late_rows.append(start + update.late_rows)
            cutoff = update.cutoff
            outputs.counters.rows[spec.name] += update.accepted_row_count
            if scored := update.scored:
                for row in update.outlier_rows.tolist():
                    detail = self._describe_outlier(scored, row)
                    row_errors[start + row] = RejectionReason.OUTLIER, detail
                if spec.publishes_scores:
                    outputs.scores += self._build_score_batches(scored)
            if spec.alerts:
                is_behind = chunk.stream_times_ns - chunk.event_times_ns > spec.lateness_ns
                is_behind[update.late_rows] = is_behind[update.outlier_rows] = False
                if scored and is_behind.any():
                    is_behind &= ~find_outliers(chunk.values)
                if cutoff:
                    is_behind &= ~cutoff.is_deferred
                if behind_count := np.count_nonzero(
                    chunk.series_indices[is_behind] != NO_SERIES_INDEX
                ):
                    outputs.counters.out_of_order[spec.name] += int(behind_count)
            outputs.alerts += self.reader.build_alerts(update.alert_events)
            if update.closed_windows:
                outputs.closed_windows += self.reader.build_window_snapshots(update.closed_windows)
        return FitUpdate(outputs, np.concatenate(late_rows), NO_INDICES, cutoff, row_errors)

    def _build_score_batches(self, scored: ScoredRows) -> list[ScoreBatch]:
        rows, scores = scored
        selected = np.flatnonzero(rows.series_indices != NO_SERIES_INDEX)
        if not len(selected):
            return []
        columns = (
            rows.series_indices,
            rows.event_times_ns,
            rows.values[-1, :, 0],
            scores.expected,
            scores.residuals,
            scores.z_scores,
        )
        copies: Any = (column[selected] for column in columns)
        return [ScoreBatch.from_rows(self.spec.name, self.series_index, *copies)]

    def _describe_outlier(self, scored: ScoredRows, row: int) -> str:
        return (
            f"{self.spec.formula.response} is {scored.rows.values[-1, row, 0]:.10g}, which is more "
            f"than {self.spec.outlier_sigma:g} sigmas from the fit (outliers.sigma)"
        )
