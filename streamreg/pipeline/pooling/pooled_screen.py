"""The screen of a model whose series each pool several sources."""

import dataclasses
from typing import override

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.pooling.fast_clock_filter import FastClockFilter
from streamreg.pipeline.pooling.pool_clock import PoolClock
from streamreg.pipeline.pooling.source_table import SourceTable
from streamreg.pipeline.scoring import row_tags
from streamreg.pipeline.screening.duplicate_filter import DuplicateFilter
from streamreg.pipeline.screening.first_rows import FirstRowRule
from streamreg.pipeline.screening.held_keys import HeldKeys
from streamreg.pipeline.screening.held_rows import HeldRows
from streamreg.pipeline.screening.input_rows import (
    InputRows,
    exclude_rows,
    find_duplicate_rows,
    get_references,
)
from streamreg.pipeline.screening.results import RejectedRows, ScreenResult
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.reporting.rejections import RejectionReason
from streamreg.state.schema import pooling as schemas
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.tables import ListStateTable, StatefulComponent
from streamreg.windows.base import NO_INDICES

_SOURCE_FIELD_ID = 1


class PooledRowScreen(RowScreen):
    """Judges duplicates and values by source, and keeps a wrong clock from making rows late."""

    def __init__(
        self, spec: ScreenSpec, first_row_rule: FirstRowRule | None, has_half_life: bool
    ) -> None:
        self._checks_clocks = spec.uses_times and spec.checks_times
        # Under a half-life no row is late, and a stream time that lags would give the newest rows
        # too little weight. So there the pool's clock limits only a jump that a timer accepts.
        self._has_half_life = has_half_life
        defers_warm_up = spec.defers_warm_up or (self._checks_clocks and not has_half_life)
        super().__init__(
            dataclasses.replace(spec, drops_duplicates=False, defers_warm_up=defers_warm_up),
            first_row_rule,
        )
        self._source_filter, self._fast_clock_filter = DuplicateFilter(), FastClockFilter()
        self._source_rows = None
        if spec.drops_duplicates:
            self._source_rows = SourceTable(schemas.SOURCE_ROWS, self._source_filter.series_state)
        self._clock = PoolClock(spec.lateness_ns) if self._checks_clocks else None
        self._held_sources = HeldKeys(self.queues, _SOURCE_FIELD_ID)
        if self._clock:
            self.emitted_stream_time = self._clock.stream_time

    @override
    def list_components(self) -> dict[ComponentSchema, StatefulComponent]:
        components = super().list_components()
        if self._clock:
            components[schemas.PUNCTUAL_SOURCE] = self._fast_clock_filter
            components[schemas.VOTERS] = self._clock
            components[schemas.POOL_STREAM_TIME] = self._clock.stream_time
        return components

    @override
    def list_tables(self) -> dict[str, ListStateTable]:
        list_tables, held = super().list_tables(), self._held_sources
        if self._source_rows:
            list_tables[schemas.SOURCE_ROW_TABLE] = self._source_rows.state_table
        if self._clock:
            list_tables[schemas.SOURCE_CLOCK_TABLE] = self._clock.sources.state_table
        list_tables[schemas.HELD_SOURCE_TABLE] = ListStateTable(
            schemas.HELD_SOURCES, held.linked_lists, held.evict_stale_nodes
        )
        return list_tables

    @override
    def finish_restore(self) -> None:
        state, emitted = self.stream_time.series_state, self.emitted_stream_time.series_state
        is_new = state.is_started & ~emitted.is_started
        emitted.stream_time_ns[is_new] = state.stream_time_ns[is_new]
        emitted.is_started[is_new] = True

    @override
    def screen_rows(self, rows: InputRows, series_indices: Ints) -> ScreenResult:
        assert rows.source_keys is not None
        source_keys, references_ns = rows.source_keys, get_references(rows)
        duplicate_rows, future_rows = self._find_duplicates(rows), NO_INDICES
        row_series = exclude_rows(rows.series_indices, duplicate_rows)
        if self._checks_clocks:
            future_rows = self._fast_clock_filter.find_future_rows(
                row_series, source_keys, rows.event_times_ns, references_ns
            )
        row_series = exclude_rows(row_series, future_rows)
        result = super().screen_rows(rows._replace(series_indices=row_series), series_indices)
        is_trusted = np.full(len(result.accepted.row_ids), self._has_half_life)
        result = self._assign_stream_times(
            result, series_indices, source_keys, references_ns, is_trusted
        )
        held_rows = result.newly_held_rows
        self._held_sources.store_keys(
            row_series[held_rows], result.newly_held_positions, source_keys[held_rows]
        )
        rejected = _add_future_rows(result.rejected, future_rows, rows.event_times_ns)
        return result._replace(duplicate_rows=duplicate_rows, rejected=rejected)

    @override
    def fire_timers(self, series_indices: Ints, idle_times_ns: Ints) -> ScreenResult:
        was_warming_up = self.queues.series_state.is_warming_up.copy()
        result = super().fire_timers(series_indices, idle_times_ns)
        is_trusted = was_warming_up[result.accepted.series_indices] & self._has_half_life
        return self._assign_stream_times(
            result, series_indices, np.zeros(0), NO_INDICES, is_trusted
        )

    @override
    def _prepend_sources(self, held: HeldRows, source_keys: Floats) -> Floats:
        if not len(held.positions):
            return source_keys
        held_keys = self._held_sources.load_keys(held.series_indices, held.positions)
        return np.concatenate([np.nan_to_num(held_keys), source_keys])

    def _find_duplicates(self, rows: InputRows) -> Ints:
        if self._source_rows is None or rows.source_keys is None:
            return NO_INDICES
        nodes = self._source_rows.get_or_insert_nodes(rows.series_indices, rows.source_keys)
        self._source_filter.series_state = self._source_rows.linked_lists.content
        # The key is hashed with the readings, since sources may share a node.
        fields = np.vstack([rows.source_keys, rows.fields])
        source_rows = rows._replace(series_indices=nodes, fields=fields)
        return find_duplicate_rows(self._source_filter, self._spec, source_rows)

    def _assign_stream_times(
        self,
        result: ScreenResult,
        series_indices: Ints,
        source_keys: Floats,
        references_ns: Ints,
        is_trusted: Mask,
    ) -> ScreenResult:
        """Return `result` with the pool's stream times.

        `source_keys` and `references_ns` are by input row, and `is_trusted` by accepted row.
        """
        held, accepted = result.released, result.accepted
        if held_count := len(held.positions):  # A held row has a negative id.
            source_keys = np.roll(self._prepend_sources(held, source_keys), -held_count)
            references_ns = np.concatenate([references_ns, held.content.references_ns])
            self._held_sources.evict_stale_nodes(series_indices)
        if self._clock is None:
            return result
        is_learned = np.ones(len(accepted.row_ids), np.bool_)
        if result.tags is not None:
            is_learned = result.tags[accepted.row_ids] & row_tags.OUTLIER == 0
        stream_times_ns = np.empty(len(is_learned), np.int64)
        numbered = result._replace(accepted=accepted._replace(row_ids=np.arange(len(is_learned))))
        for rows, restarted_indices in numbered.split_at_restarts():
            self._clock.clear_series(restarted_indices)
            row_ids = accepted.row_ids[rows.row_ids]
            stream_times_ns[rows.row_ids] = self._clock.advance_stream_times(
                rows,
                source_keys[row_ids],
                references_ns[row_ids],
                is_learned[rows.row_ids],
                is_trusted[rows.row_ids],
            )
        return result._replace(accepted=accepted._replace(stream_times_ns=stream_times_ns))


def _add_future_rows(rejected: RejectedRows, rows: Ints, event_times_ns: Ints) -> RejectedRows:
    def describe_row(index: int) -> tuple[RejectionReason, str]:
        if index >= len(rows):
            return rejected.describe_row(index - len(rows))
        (time,) = format_timestamps(event_times_ns[rows[[index]]])
        return RejectionReason.FUTURE_TIME, (
            f"the time {time} is over five minutes ahead of its Kafka timestamp, while another "
            "device of the pooled series is on time"
        )

    return RejectedRows(np.concatenate([rows, rejected.row_ids]), describe_row)
