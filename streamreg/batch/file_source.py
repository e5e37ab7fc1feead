"""Reads a file as batches of validated observations, for `replay`."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from streamreg.batch.file_type import is_table
from streamreg.batch.message_source import select_message_reader
from streamreg.batch.permutation import permute_observations
from streamreg.batch.reversal import BatchAccessors, reverse_if_newest_first
from streamreg.batch.row_order import RowKeys
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.request import ColumnSelection, ParseOptions, TableBatch
from streamreg.core import binary_arrays
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.errors import UsageError
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.core.timestamps import NO_TIME
from streamreg.formats.field_paths import TIME_PATH
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.observations import ObservationBatch
from streamreg.pipeline.validation_spec import ValidationSpec
from streamreg.pipeline.validator import MessageValidator
lazy from streamreg.connectors.files.tables import open_table


@contextlib.contextmanager
def open_batches(
    file: InputFile,
    spec: ValidationSpec,
    parse_options: ParseOptions,
    on_reversal: Callable[[str], object],
) -> Iterator[Iterator[ObservationBatch]]:
    """Open `file` for one pass. The context owns the reader's threads and worker processes.

    The offset of each row is its line number, and its record timestamp is the current time.
    A newest-first file is read in reverse, and `on_reversal` receives a notice of that.
    """
    accessors = BatchAccessors(
        _get_row_keys, lambda batch: batch.messages.offsets, permute_observations
    )
    with _open_in_file_order(file, spec, parse_options) as batches:
        if spec.time_path:
            batches = reverse_if_newest_first(batches, accessors, file.name, on_reversal)
        yield batches


@contextlib.contextmanager
def _open_in_file_order(
    file: InputFile, spec: ValidationSpec, parse_options: ParseOptions
) -> Iterator[Iterator[ObservationBatch]]:
    now_ms = time.time_ns() // MILLISECOND_NS
    policy = replace(spec.policy, date_order=parse_options.date_order or spec.policy.date_order)
    spec = replace(spec, policy=policy, has_record_timestamps=False)
    if is_table(file, spec.format) or (parse_options.column_names and is_table(file)):
        spec = replace(spec, is_tabular=True)
        selection = _select_columns(spec)
        parse_options = parse_options._replace(
            date_order=policy.date_order,
            time_zone=policy.time_zone,
            time_name=spec.time_path,
            time_unit=policy.time_unit,
            column_names=parse_options.column_names or spec.format.csv_columns,
        )
        with open_table(file, parse_options, selection.names) as table:
            chunks = table.iter_batches(_add_optional_columns(selection, spec, table.names))
            yield (_validate_chunk(chunk, spec, file.name, now_ms) for chunk in chunks)
    else:
        read_messages, spec = select_message_reader(file, spec)
        with file.open() as stream, DecodePool(spec) as pool:
            yield pool.decode_batches(read_messages(stream, file.name, now_ms))


def _get_row_keys(batch: ObservationBatch) -> RowKeys:
    keys = RowKeys(batch.series_hashes, batch.event_times_ns, batch.messages.offsets)
    return keys.take(batch.is_accepted & (batch.event_times_ns != NO_TIME))


def _validate_chunk(
    chunk: TableBatch, spec: ValidationSpec, file_name: str, timestamp_ms: int
) -> ObservationBatch:
    """Validate rows of a table as if each were a message with an empty value."""
    if chunk.time_unit:  # The reader has converted dates to numbers.
        spec = replace(spec, policy=replace(spec.policy, time_unit=chunk.time_unit))
    empty_values = binary_arrays.from_list([b""]).take(np.zeros(len(chunk.line_numbers), np.int64))
    messages = build_message_batch(empty_values, TopicPartition(file_name, 0), 0, timestamp_ms)
    messages = messages._replace(offsets=chunk.line_numbers)
    return MessageValidator(spec).validate_batch(messages, chunk.decoded)


def _select_columns(spec: ValidationSpec) -> ColumnSelection:
    if spec.time_path == TIME_PATH:
        raise UsageError(f"input.time is {TIME_PATH}, which a table lacks: set it to a column")
    long_format = spec.long_format
    number_paths = [long_format.value_path] if long_format else list(spec.field_paths.values())
    factor_paths = [spec.field_paths[name] for name in spec.key_fields]
    if long_format and factor_paths:
        factor_paths.append(long_format.value_path)
    text_paths = {*spec.series_paths, *set(factor_paths).intersection(number_paths)}
    label_paths = [
        path
        for path in spec.format.label_paths
        if path in text_paths or path not in (*number_paths, *_list_optional_paths(spec))
    ]
    sentinels = spec.format.text_sentinels
    return ColumnSelection(number_paths, label_paths, spec.time_path, factor_paths, sentinels)


def _list_optional_paths(spec: ValidationSpec) -> list[str]:
    """In long format, a factor or a field of `restart` or `where` may name a reading instead."""
    filter_paths = [condition.path for condition in spec.conditions]
    paths = (
        [*spec.restart_paths.values(), *spec.row_field_paths.values()] if spec.long_format else []
    )
    return [path for path in paths if path not in filter_paths]


def _add_optional_columns(
    selection: ColumnSelection, spec: ValidationSpec, column_names: list[str]
) -> ColumnSelection:
    paths = [path for path in _list_optional_paths(spec) if path in column_names]
    return selection._replace(label_names=[*selection.label_names, *paths])
