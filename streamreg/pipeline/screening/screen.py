"""Screens batches of rows: joins them to the held ones, applies the rules, and holds the rest."""

from collections.abc import Callable

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.formula.expressions import Field
from streamreg.formula.formula import Formula
from streamreg.pipeline.screening.decider import Rules, SeriesLists, allocate_decisions, decide_rows
from streamreg.pipeline.screening.decisions import DECIDED, NO_TIMEOUT, QueuedRows, RowStatus
from streamreg.pipeline.screening.duplicate_filter import DuplicateFilter
from streamreg.pipeline.screening.first_rows import FirstRowRule
from streamreg.pipeline.screening.held_keys import HeldKeys
from streamreg.pipeline.screening.held_rows import (
    HeldRowQueues,
    HeldRows,
    RowContent,
    prepend_held_rows,
)
from streamreg.pipeline.screening.input_rows import (
    InputRows,
    exclude_rows,
    find_duplicate_rows,
    get_references,
)
from streamreg.pipeline.screening.judged_values import NO_SOURCE_KEYS, JudgedValues
from streamreg.pipeline.screening.outlier_rule import NO_FIELD, OutlierRule
from streamreg.pipeline.screening.range_extender import RangeExtender
from streamreg.pipeline.screening.range_renewal import RangeRenewal, RenewalInputs
from streamreg.pipeline.screening.results import (
    ScreenResult,
    build_rejected_rows,
    select_accepted_rows,
)
from streamreg.pipeline.screening.scored_rows import SCORED_BIT, emit_scored_rows
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.screening.term_ranges import RowTerms
from streamreg.pipeline.screening.time_unit_filter import TimeUnitFilter
from streamreg.pipeline.stream_time import ClockRule, SeriesClocks, SeriesStreamTime
from streamreg.pipeline.watermarks import get_wall_time
from streamreg.state.schema import screening as schemas
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.schema.pipeline import STREAM_TIME
from streamreg.state.schema.restart_rules import HELD_KEY_TABLE, HELD_KEYS, declare_range_renewal
from streamreg.state.tables import ListStateTable, StatefulComponent
from streamreg.stats.moments import Moments
from streamreg.windows.base import NO_INDICES

_WARM_UP_ROW_COUNT = 8
_NO_OUTLIERS = np.zeros(0, np.bool_)


class RowScreen:
    """Decides which rows of each series a model learns, and gives them their stream times."""

    def __init__(self, spec: ScreenSpec, first_row_rule: FirstRowRule | None = None) -> None:
        """A paired model ignores `first_row_rule`, which needs whole rows."""
        self._spec, field_count = spec, len(spec.field_names)
        self.stream_time, self.clock_rule = SeriesStreamTime(), ClockRule()
        self.emitted_stream_time = self.stream_time  # that of `AcceptedRows`
        self.outlier_rule, self.queues = OutlierRule(field_count), HeldRowQueues(field_count)
        self._judged_values, self._range_extender = JudgedValues(spec), RangeExtender(field_count)
        checks_times = spec.uses_times and spec.checks_times
        self._duplicate_filter = DuplicateFilter() if spec.drops_duplicates else None
        self._time_unit_filter = None
        if checks_times and spec.time_unit and spec.time_unit != "s":
            self._time_unit_filter = TimeUnitFilter(spec.time_unit)
        self.rejects_rows = checks_times or spec.checks_values
        rows_per_reading = field_count if spec.is_paired else 1
        self._warm_up_row_count = _WARM_UP_ROW_COUNT * rows_per_reading * self.rejects_rows
        self._first_row_rule = None if spec.is_paired else first_row_rule
        if self._first_row_rule:
            self._warm_up_row_count = self._first_row_rule.row_count
        self._lists = SeriesLists(*np.zeros((4, 0), np.int64))
        self._renewal, field = RangeRenewal(spec), spec.restart and spec.restart.field
        self.held_keys = HeldKeys(self.queues, field.field_id) if field else None

    def list_components(self) -> dict[ComponentSchema, StatefulComponent]:
        """Return its state, other than the held rows themselves."""
        components: dict[ComponentSchema, StatefulComponent] = {
            STREAM_TIME: self.stream_time,
            schemas.CLOCK_HISTORY: self.clock_rule,
            schemas.declare_value_ranges(len(self._spec.field_names)): self.outlier_rule,
            schemas.HELD_ROW_QUEUE: self.queues,
        }
        if schema := self._judged_values.schema:
            components[schema] = self._judged_values
        if self._duplicate_filter:
            components[schemas.RECENT_ROWS] = self._duplicate_filter
        if self._time_unit_filter:
            components[schemas.ELAPSED_TIMES] = self._time_unit_filter
        if self._renewal.is_enabled:
            components[declare_range_renewal(len(self._spec.field_names))] = self._renewal
        return components

    def list_tables(self) -> dict[str, ListStateTable]:
        """Return the tables that its settings add to those of the held rows."""
        if (keys := self.held_keys) is None:
            return {}
        return {
            HELD_KEY_TABLE: ListStateTable(HELD_KEYS, keys.linked_lists, keys.evict_stale_nodes)
        }

    def finish_restore(self) -> None:
        """Start `emitted_stream_time` for the stored series, where it is a clock of its own."""

    def ensure_capacity(self, series_count: int) -> None:
        """Allocate state for `series_count` series. A state store does this for its components."""
        for component in self.list_components().values():
            component.series_state = tables.ensure_capacity(component.series_state, series_count)
        self.queues.linked_lists.ensure_capacity(series_count, 0)

    def has_pending_rows(self) -> Mask:
        """Return, by series index, whether it holds a row that it has not emitted."""
        queues = self.queues.series_state
        is_emitted = queues.is_warming_up & (queues.timeout_ns == NO_TIMEOUT)
        has_pending: Mask = (queues.timeout_ns != 0) & ~is_emitted
        return has_pending

    def list_unscreened_series(self) -> Ints:
        """Return the series that were stored before screening existed."""
        has_no_history = self.clock_rule.series_state.row_count == 0
        return np.flatnonzero(self.stream_time.series_state.is_started & has_no_history)

    def adopt_series(self, series_indices: Ints, formula: Formula, moments: Moments) -> None:
        """Start to screen such series, from the `moments` of their windows."""
        stream_times_ns = self.stream_time.series_state.stream_time_ns[series_indices]
        self.clock_rule.adopt_series(series_indices, stream_times_ns, moments.nobs)
        ranges = self.outlier_rule.series_state
        for index, variable in enumerate(formula.variables):
            if isinstance(variable, Field):
                field = formula.fields.index(variable.name)
                ranges.value_count[series_indices, field] = moments.nobs
                ranges.min_max[series_indices, field] = moments.min_max[:, index]

    def screen_rows(self, rows: InputRows, series_indices: Ints) -> ScreenResult:
        """Screen `rows`, whose series are the distinct `series_indices`."""
        row_series, times_ns = rows.series_indices, rows.event_times_ns
        references_ns = get_references(rows)
        duplicate_rows = wrong_unit_rows = NO_INDICES
        if self._duplicate_filter:
            duplicate_rows = find_duplicate_rows(self._duplicate_filter, self._spec, rows)
            row_series = exclude_rows(row_series, duplicate_rows)
        if self._time_unit_filter:
            wrong_unit_rows = self._time_unit_filter.find_wrong_units(
                row_series, times_ns, references_ns, get_wall_time()
            )
            row_series = exclude_rows(row_series, wrong_unit_rows)
        fields = self._spec.select_fields(rows.fields)
        arrived = QueuedRows(row_series, times_ns, references_ns, fields, NO_INDICES)
        idle_times_ns = np.full(len(series_indices), DECIDED)
        result = self._decide_rows(
            arrived,
            wrong_unit_rows,
            rows.locate_rows,
            series_indices,
            idle_times_ns,
            rows.restart_keys,
            NO_SOURCE_KEYS if rows.source_keys is None else rows.source_keys,
        )
        return result._replace(duplicate_rows=duplicate_rows)

    def accept_ordinary_series(
        self, row_series: Ints, fields: Floats, series_count: int
    ) -> Mask | None:
        """Accept the rows of each series whose ranges they barely extend, without emitting them.

        Returns the mask of the rows that still need `screen_rows`, or None if none does. Only the
        value ranges are updated, so the spec must have no times and no `inputs`.
        """
        is_ordinary = ~self.has_pending_rows()[:series_count]
        other_count = self._range_extender.extend_ranges(
            self.outlier_rule.series_state, is_ordinary, row_series, fields
        )
        return ~is_ordinary[row_series] if other_count else None

    def fire_timers(self, series_indices: Ints, idle_times_ns: Ints) -> ScreenResult:
        """Decide the held rows of distinct series whose timeouts are at most `idle_times_ns`."""
        fields = np.zeros((len(self._spec.field_names), 0))
        no_rows = QueuedRows(NO_INDICES, NO_INDICES, NO_INDICES, fields, NO_INDICES)
        return self._decide_rows(
            no_rows, NO_INDICES, np.copy, series_indices, idle_times_ns, np.zeros(0), NO_SOURCE_KEYS
        )

    def finish_input(self) -> ScreenResult:
        """Decide every held row, as at the end of a file."""
        series_indices = np.flatnonzero(self.queues.series_state.timeout_ns)
        return self.fire_timers(series_indices, np.full(len(series_indices), NO_TIMEOUT))

    def _decide_rows(
        self,
        arrived: QueuedRows,
        wrong_unit_rows: Ints,
        locate_rows: Callable[[Ints], Ints],
        series_indices: Ints,
        idle_times_ns: Ints,
        arrived_keys: Floats | None,
        source_keys: Floats,
    ) -> ScreenResult:
        held = self.queues.load_rows(series_indices)
        rows, held_count = prepend_held_rows(held, arrived), len(held.positions)
        keys = None
        if self.held_keys and arrived_keys is not None:
            held_keys = self.held_keys.load_keys(held.series_indices, held.positions)
            keys = np.concatenate([held_keys, arrived_keys])
        decisions = allocate_decisions(len(rows.series_indices))
        decisions.statuses[:held_count] = held.content.statuses & ~SCORED_BIT
        was_rejected = decisions.statuses[:held_count] >= RowStatus.FUTURE_TIME
        self._lists = tables.ensure_capacity(self._lists, len(self.queues.series_state.first))
        judged = self._judged_values.select_values(rows, self._prepend_sources(held, source_keys))
        decide_rows(
            self._get_rules(
                judged.terms,
                self._renewal.build_inputs(judged.readings, keys),
                self._find_initial_outliers(judged.readings, series_indices),
            ),
            judged.numbers,
            held_count,
            series_indices,
            idle_times_ns,
            self._lists,
            decisions,
        )
        decisions.statuses[held_count + wrong_unit_rows] = RowStatus.WRONG_TIME_UNIT
        emitted_count, restart_count, rejected_count = decisions.counts.tolist()
        emitted_rows = decisions.emitted_rows[:emitted_count]
        restarts, stored_statuses, tags = (
            decisions.restarts[:restart_count],
            decisions.statuses,
            None,
        )

        rejected_rows = setting_rows = NO_INDICES
        if rejected_count or len(wrong_unit_rows):
            is_rejected = decisions.statuses >= RowStatus.FUTURE_TIME
            is_rejected[:held_count] &= ~was_rejected
            rejected_rows = np.flatnonzero(is_rejected)
        if restart_count:
            setting_rows = emitted_rows[decisions.statuses[emitted_rows] == RowStatus.CLOCK_SET]
        suspect_rows = NO_INDICES
        if self._spec.scores_suspects:
            suspect_rows = self._find_suspect_rows(series_indices)
            clock_times_ns = self.stream_time.series_state.stream_time_ns
            decisions.stream_times_ns[suspect_rows] = clock_times_ns[
                rows.series_indices[suspect_rows]
            ]
        if self._spec.scores_rows and (
            held_count or rejected_count or len(suspect_rows) or decisions.is_warm_up.any()
        ):
            emitted_rows, restarts, tags, stored_statuses = emit_scored_rows(
                rows,
                decisions,
                held.content.statuses,
                self.queues.series_state.is_warming_up,
                suspect_rows,
                is_timer=not len(arrived.series_indices),
                keeps_positions=self._spec.keeps_positions,
            )
            tags = np.roll(tags, -held_count)
        if held_count:
            self.queues.update_rows(
                held, stored_statuses[:held_count], decisions.is_held[:held_count]
            )
        new_rows, new_positions = self._hold_rows(
            arrived, stored_statuses[held_count:], decisions.is_held[held_count:], locate_rows
        )
        if self.held_keys and keys is not None:
            keys = np.roll(keys, -held_count)  # A held row has a negative id.
            self.held_keys.store_keys(
                arrived.series_indices[new_rows], new_positions, keys[new_rows]
            )
            if held_count:
                self.held_keys.evict_stale_nodes(series_indices)
        return ScreenResult(
            select_accepted_rows(rows, emitted_rows, held_count, decisions),
            build_rejected_rows(self._spec, judged.numbers, rejected_rows, held_count, decisions),
            restarts,
            build_rejected_rows(self._spec, rows, setting_rows, held_count, decisions),
            int(decisions.evidence[setting_rows, 0].sum()),
            NO_INDICES,
            held,
            new_rows,
            new_positions,
            keys,
            tags,
        )

    def _prepend_sources(self, held: HeldRows, source_keys: Floats) -> Floats:
        """Return the devices of the `held` rows and then `source_keys`, if the model pools them."""
        return NO_SOURCE_KEYS

    def _find_initial_outliers(self, rows: QueuedRows, series_indices: Ints) -> Mask:
        """Return `Rules.is_initial_outlier` for `rows`, of the distinct `series_indices`."""
        if not self._first_row_rule:
            return _NO_OUTLIERS
        is_started = self.stream_time.series_state.is_started[series_indices]
        is_new = self.queues.series_state.is_warming_up[series_indices] | ~is_started
        if not is_new.any():
            return _NO_OUTLIERS
        candidates = np.flatnonzero(np.isin(rows.series_indices, series_indices[is_new]))
        is_outlier = np.zeros(len(rows.series_indices), np.bool_)
        is_outlier[self._first_row_rule.find_outliers(rows, candidates)] = True
        return is_outlier

    def _find_suspect_rows(self, series_indices: Ints) -> Ints:
        """Return the head of each queue that `decide_rows` has just left at a suspect value."""
        holding = series_indices[self.queues.series_state.timeout_ns[series_indices] != 0]
        is_suspect = self._lists.awaited_field[holding] != NO_FIELD
        is_suspect &= ~self.queues.series_state.is_warming_up[holding]
        heads: Ints = self._lists.head[holding[is_suspect]]
        return heads

    def _get_rules(
        self, terms: RowTerms, renewal: RenewalInputs, is_initial_outlier: Mask
    ) -> Rules:
        spec = self._spec
        return Rules(
            SeriesClocks(
                self.stream_time.series_state, self.clock_rule.series_state, spec.lateness_ns
            ),
            self.outlier_rule.series_state,
            terms,
            self.queues.series_state,
            spec.checks_times,
            spec.uses_times,
            spec.checks_values,
            spec.screens_after_join,
            spec.has_late_rows,
            self._warm_up_row_count,
            spec.defers_warm_up or spec.scores_rows,
            spec.lateness_ns if spec.restart else 0,
            renewal,
            is_initial_outlier,
        )

    def _hold_rows(
        self,
        arrived: QueuedRows,
        statuses: Bytes,
        is_held: Mask,
        locate_rows: Callable[[Ints], Ints],
    ) -> tuple[Ints, Ints]:
        """Store the arrived rows that are undecided, and return them with their positions."""
        rows = np.flatnonzero(is_held)
        if not len(rows):
            return rows, rows
        rows = rows[arrived.series_indices[rows].argsort(kind="stable")]
        content = RowContent(
            arrived.event_times_ns[rows],
            arrived.references_ns[rows],
            arrived.fields[:, rows].T,
            statuses[rows],
            locate_rows(rows),
        )
        return rows, self.queues.append_rows(arrived.series_indices[rows], content)
