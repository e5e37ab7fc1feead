"""Validates a file's chunks for `fit`: series and times, then fields, then formulas."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.batch.fit.fields import FitFields
from streamreg.batch.fit.input_options import InputOptions
from streamreg.batch.fit.row_filter import RowFilter
from streamreg.batch.rejection_summary import RejectionSummary
from streamreg.connectors.files.request import TableBatch
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.columns import Column
from streamreg.formats.sentinels import match_sentinels
from streamreg.formula.design_rows import DesignRows
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import Formula
from streamreg.formula.spellings import Spellings
from streamreg.pipeline.field_validation import (
    FieldStatus,
    ValidatedColumn,
    join_series_names,
    validate_series_names,
)
from streamreg.pipeline.row_validator import (
    RowValidator,
    ValidationPolicy,
    find_undefined_term,
    format_field_values,
)
from streamreg.stats.moments import NO_SERIES_INDEX
lazy from streamreg.batch.fit.series_lookup import index_series_names
lazy from streamreg.batch.row_order import RowKeys
lazy from streamreg.pipeline.category_keys import convert_to_category_keys
lazy from streamreg.pipeline.repeated_hours import RepeatedHourResolver
lazy from streamreg.state.series_index import SeriesIndex


class FitBatch(NamedTuple):
    """The retained rows of a part of the file, and an account of the dropped ones."""

    rows_by_formula: list[DesignRows]
    line_numbers: Ints
    dropped_series_indices: Ints  # of the dropped rows whose series is known
    read_row_count: int
    filtered_row_count: int
    rejections: RejectionSummary


class ChunkRows(NamedTuple):
    """A chunk with its columns converted. `row_filter` has dropped rows with no series or time."""

    chunk: TableBatch
    row_filter: RowFilter
    series_indices: Ints
    inputs: ExpressionInputs
    columns: Mapping[str, ValidatedColumn[Floats]]
    weights: ValidatedColumn[Floats] | None


class ChunkValidator:
    """Gives a series the same index in every pass over a file."""

    def __init__(self, options: InputOptions, location_unit: str) -> None:
        self._options, self._location_unit = options, location_unit

    @functools.cached_property
    def series_index(self) -> SeriesIndex:
        return SeriesIndex()

    @property
    def series_count(self) -> int:
        """The number of series that were seen so far."""
        return self.series_index.index_limit if self._options.series_columns else 1

    def get_row_keys(self, chunk: TableBatch) -> RowKeys:
        row_filter = RowFilter(chunk, "line")
        series_indices, times = self._validate_keys(chunk, row_filter)
        assert times is not None
        keys = RowKeys(series_indices, times.values, chunk.line_numbers)
        return keys.take(row_filter.is_retained)

    def convert_chunks(
        self, fields: FitFields, chunks: Iterable[TableBatch]
    ) -> Iterator[ChunkRows]:
        """Convert the chunks of one pass, and add their series to the series index."""
        time_zone = self._options.parse_options.time_zone
        resolver = RepeatedHourResolver(time_zone) if time_zone else None
        return (self._convert_chunk(fields, resolver, chunk) for chunk in chunks)

    def drop_unusable_rows(self, fields: FitFields, rows: ChunkRows) -> None:
        """Apply the condition, and then drop the rows that lack an input. `rows` has its lags."""
        row_filter = rows.row_filter
        if condition := fields.condition:
            truth = condition.evaluate_truth(rows.inputs)
            is_undecided = ~(truth.is_true | truth.is_false)
            for name in condition.fields:  # A bad cell that makes it NA is reported.
                if name not in condition.key_fields:
                    column = rows.columns[name]
                    is_bad = is_undecided & (column.statuses == FieldStatus.INVALID.value)
                    column = column._replace(statuses=column.statuses * is_bad)
                    row_filter.drop_invalid_rows(name, column)
            row_filter.filter_rows(truth)
        for name in fields.required_names:
            row_filter.drop_invalid_rows(name, rows.columns[name])
        if rows.weights:
            row_filter.drop_invalid_rows(str(self._options.weight_column), rows.weights)
        for name in fields.required_lag_names:
            row_filter.drop_rows(np.isnan(rows.inputs.fields[name]), f"with no {name}")

    def evaluate_formulas(self, formulas: Sequence[Formula], rows: ChunkRows) -> FitBatch:
        """Return the retained rows in which every formula is defined."""
        chunk, row_filter, series_indices, inputs, _, weights = rows
        validator, rows_by_formula = self._create_validator(chunk), []
        for formula in formulas:
            design_rows, is_valid = validator.validate_rows(
                formula, inputs, weights.values if weights else None
            )
            describe_error = functools.partial(_describe_undefined_term, formula, design_rows)
            row_filter.drop_rows(~is_valid, "with an undefined term", describe_error)
            rows_by_formula.append(design_rows._replace(series_indices=series_indices))
        is_retained = row_filter.is_retained
        dropped_indices = series_indices[~is_retained & ~row_filter.is_excluded]
        return FitBatch(
            [each.select_rows(is_retained) for each in rows_by_formula],
            chunk.line_numbers if is_retained.all() else chunk.line_numbers[is_retained],
            dropped_indices[dropped_indices != NO_SERIES_INDEX],
            row_filter.read_row_count,
            row_filter.filtered_row_count,
            row_filter.rejections,
        )

    def _convert_chunk(
        self, fields: FitFields, resolver: RepeatedHourResolver | None, chunk: TableBatch
    ) -> ChunkRows:
        decoded, validator = chunk.decoded.columns, self._create_validator(chunk)
        row_filter, weights = RowFilter(chunk, self._location_unit), None
        series_indices, times = self._validate_keys(chunk, row_filter)
        columns = {
            name: validator.validate_field(name, name, decoded[name]) for name in fields.names
        }
        values = {name: column.values for name, column in columns.items()}
        if fields.condition or fields.lags:  # These also read the rows that are not valid.
            values = {
                name: np.where(column.statuses, np.nan, column.values)
                for name, column in columns.items()
            }
        for name in fields.key_names:
            values[name], is_sentinel = self._convert_keys(
                decoded[name], fields.spellings.get(name)
            )
            if name in fields.predictor_key_names:
                statuses = columns[name].statuses * (np.isnan(values[name]) | is_sentinel)
                columns[name] = columns[name]._replace(statuses=statuses)
        if weight_column := self._options.weight_column:
            weights = validator.validate_weights(weight_column, decoded[weight_column])
        event_times_ns = times.values if times else None
        if resolver and times:
            is_resolved = row_filter.is_retained.copy()
            if not (fields.condition or fields.lags):
                for column in [*columns.values(), *filter(None, [weights])]:
                    is_resolved &= column.statuses == FieldStatus.VALID.value
            resolver.ensure_capacity(self.series_count)
            event_times_ns = resolver.resolve_times(
                np.where(is_resolved, series_indices, NO_SERIES_INDEX),
                times.values,
                times.is_ambiguous,
                np.array(list(values.values())),
            )
        inputs = ExpressionInputs(len(series_indices), values, event_times_ns)
        return ChunkRows(chunk, row_filter, series_indices, inputs, columns, weights)

    def _convert_keys(self, column: Column, spellings: Spellings | None) -> tuple[Floats, Mask]:
        is_sentinel = match_sentinels(column, self._options.missing_sentinels)
        keys = convert_to_category_keys(column, spellings)
        return np.where(is_sentinel, np.nan, keys), is_sentinel

    def _create_validator(self, chunk: TableBatch) -> RowValidator:
        options = self._options
        return RowValidator(
            ValidationPolicy(
                missing_sentinels=options.missing_sentinels,
                time_unit=chunk.time_unit or options.time_unit,
                time_zone=options.parse_options.time_zone,
                date_order=options.parse_options.date_order,
            )
        )

    def _validate_keys(
        self, chunk: TableBatch, row_filter: RowFilter
    ) -> tuple[Ints, ValidatedColumn[Ints] | None]:
        """Return each row's series index and time, and drop the rows that lack either."""
        options, row_count, columns = self._options, len(chunk.line_numbers), chunk.decoded.columns
        series_indices, times = np.zeros(row_count, np.int64), None
        if options.series_columns:
            parts = [
                row_filter.drop_invalid_rows(by, validate_series_names(by, columns[by]))
                for by in options.series_columns
            ]
            dictionaries = [chunk.dictionaries.get(by) for by in options.series_columns]
            series_indices = index_series_names(
                self.series_index,
                join_series_names(parts),
                row_filter.is_retained,
                dictionaries[0] if len(dictionaries) == 1 else None,
            )
        if name := options.time_column:
            validator, no_record_timestamps = self._create_validator(chunk), np.full(row_count, -1)
            times = validator.validate_event_times(name, columns[name], no_record_timestamps)
            row_filter.drop_invalid_rows(name, times)
        return series_indices, times


def _describe_undefined_term(formula: Formula, rows: DesignRows, row: int) -> str:
    term = find_undefined_term(formula, rows.values, row)
    return f"{term} at {format_field_values(formula, rows.inputs.fields, row)}"
