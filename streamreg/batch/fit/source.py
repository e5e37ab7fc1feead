"""Reads a file as batches of validated rows, for `fit`."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator

from streamreg.batch.file_type import is_table
from streamreg.batch.fit.chunk_validator import ChunkRows, ChunkValidator, FitBatch
from streamreg.batch.fit.fields import FitFields, find_columns_without_numbers, find_text_columns
from streamreg.batch.fit.input_options import InputOptions
from streamreg.batch.fit.lags import FileLags, is_in_time_order
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.request import ColumnSelection, TableBatch
from streamreg.core.arrays import Ints
from streamreg.core.errors import UsageError
from streamreg.formula.formula import Formula
from streamreg.formula.parser import parse_model_terms
from streamreg.formula.tokenizer import extract_names
from streamreg.reporting.snapshot import DEFAULT_SERIES_NAME
lazy from streamreg.batch.fit.level_finder import LevelFinder
lazy from streamreg.batch.permutation import permute_table_batch
lazy from streamreg.batch.reversal import BatchAccessors, BatchStore, reverse_if_newest_first
lazy from streamreg.connectors.files.json_lines import open_json_lines
lazy from streamreg.connectors.files.tables import Table, open_table
lazy from streamreg.formula.condition import parse_condition
lazy from streamreg.reporting.comparison import require_same_response


class FitSource:
    """A file that can be read in several passes, with the same series indices in each.

    The first pass is preceded by others if factors need their levels, or lags the time order.
    """

    fields: FitFields  # known once the first pass has started

    def __init__(self, file: InputFile, options: InputOptions, is_rereadable: bool) -> None:
        self._file, self._options, self._is_rereadable = file, options, is_rereadable
        self.location_unit = "row" if file.is_parquet else "line"
        self.reversal_notice: str | None = None  # set once the file proves to be newest first
        self._validator = ChunkValidator(options, self.location_unit)
        self._formulas: list[Formula] = []
        self._lags = FileLags()
        self._stored_chunks: BatchStore[TableBatch] | None = None

    def close(self) -> None:
        if self._stored_chunks:
            self._stored_chunks.close()

    @property
    def series_count(self) -> int:
        """The number of series that were seen so far."""
        return self._validator.series_count

    def get_series_names(self, series_indices: Ints) -> list[str]:
        if not self._options.series_columns:
            return [DEFAULT_SERIES_NAME] * len(series_indices)
        names = self._validator.series_index.get_names(series_indices)
        return list(map(bytes.decode, names.to_list()))

    @contextlib.contextmanager
    def open_batches(self) -> Iterator[tuple[list[Formula], Iterator[FitBatch]]]:
        """Start a pass. Gives the formulas, which depend on the file, and the batches."""
        if not self._formulas:
            with self._open_table() as table:
                self.fields = self._parse_expressions(table.names)
                chunks = self._read_chunks(table)
                first_chunks = list(itertools.islice(chunks, 1))
                chunks = itertools.chain(first_chunks, chunks)
                if not self._needs_scan(first_chunks):
                    self._formulas = [model.build_formula({}) for model in self.fields.models]
                    yield self._formulas, self._evaluate_chunks(chunks)
                    return
                if not self._is_rereadable:
                    self._stored_chunks = BatchStore(self._file.name)
                    for chunk in chunks:
                        self._stored_chunks.append_batch(chunk)
            self._scan_file()
        with self._open_chunks() as chunks:
            yield self._formulas, self._evaluate_chunks(chunks)

    def _needs_scan(self, first_chunks: list[TableBatch]) -> bool:
        fields, sentinels = self.fields, self._options.missing_sentinels
        return bool(
            fields.factors
            or (fields.lags and self._options.time_column)
            or any(
                find_columns_without_numbers(fields.plain_predictors, chunk, sentinels)
                for chunk in first_chunks
            )
        )

    def _scan_file(self) -> None:
        """Find the text columns, the time order and the levels, each in a pass if it is needed."""
        with self._open_chunks() as chunks:
            names, sentinels = self.fields.plain_predictors, self._options.missing_sentinels
            text_columns = find_text_columns(names, chunks, sentinels)
        self.fields = fields = dataclasses.replace(self.fields, text_columns=text_columns)
        if fields.lags and self._options.time_column:
            with self._open_chunks() as chunks:
                is_sorted = is_in_time_order(self._validator.convert_chunks(fields, chunks))
            if not is_sorted:
                with self._open_chunks() as chunks:
                    self._lags.sort_rows(fields, self._validator.convert_chunks(fields, chunks))
        level_finder = LevelFinder(fields)
        if fields.factors:
            with self._open_chunks() as chunks:
                for rows in self._select_rows(chunks):
                    level_finder.add_rows(
                        rows.chunk.decoded.columns, rows.inputs, rows.row_filter.is_retained
                    )
        self._formulas = level_finder.build_formulas()

    def _evaluate_chunks(self, chunks: Iterator[TableBatch]) -> Iterator[FitBatch]:
        for rows in self._select_rows(chunks):
            yield self._validator.evaluate_formulas(self._formulas, rows)

    def _select_rows(self, chunks: Iterator[TableBatch]) -> Iterator[ChunkRows]:
        converted = self._validator.convert_chunks(self.fields, chunks)
        for rows in self._lags.add_lags(self.fields, converted):
            self._validator.drop_unusable_rows(self.fields, rows)
            yield rows

    @contextlib.contextmanager
    def _open_chunks(self) -> Iterator[Iterator[TableBatch]]:
        if self._stored_chunks:
            yield self._stored_chunks.load_batches(reverse=False)
            return
        with self._open_table() as table:
            yield self._read_chunks(table)

    def _read_chunks(self, table: Table) -> Iterator[TableBatch]:
        """Reverse a newest-first file, since row order shows wrong clocks and repeated hours."""
        options, fields = self._options, self.fields
        number_names = [name for name in fields.names if name not in fields.label_names]
        selection = ColumnSelection(
            [*number_names, *filter(None, [options.weight_column])],
            [*options.series_columns, *fields.label_names],
            options.time_column,
            factor_names=fields.label_names,
        )
        if not selection.names:
            raise UsageError(f"formula {options.formulas[0]!r} refers to no column")
        chunks = table.iter_batches(selection)
        if not options.time_column:
            return chunks
        accessors = BatchAccessors(
            self._validator.get_row_keys, lambda chunk: chunk.line_numbers, permute_table_batch
        )
        on_reversal = functools.partial(setattr, self, "reversal_notice")
        return reverse_if_newest_first(chunks, accessors, self._file.name, on_reversal)

    def _open_table(self) -> contextlib.AbstractContextManager[Table]:
        if not is_table(self._file):
            return open_json_lines(self._file)
        options = self._options
        texts = [*options.formulas, options.condition or ""]
        names = [name for text in texts for name in extract_names(text) if name]
        parse_options = options.parse_options._replace(
            time_name=options.time_column, time_unit=options.time_unit
        )
        return open_table(self._file, parse_options, names + options.reserved_columns)

    def _parse_expressions(self, column_names: list[str]) -> FitFields:
        options, time_zone = self._options, self._options.parse_options.time_zone
        reserved = {name.casefold() for name in options.reserved_columns}
        available = [name for name in column_names if name and name.casefold() not in reserved]
        models = [parse_model_terms(text, available, time_zone) for text in options.formulas]
        condition = (
            None if options.condition is None else parse_condition(options.condition, time_zone)
        )
        for model in models[1:]:
            require_same_response(models[0].response, model.response)
        for model in models:
            if model.uses_time and not options.time_column:
                raise UsageError(f"formula {model.text!r} uses time: name its column with --time")
        if condition and condition.uses_time and not options.time_column:
            raise UsageError(f"--where {condition.text!r} uses time: name its column with --time")
        return FitFields(models, condition)
