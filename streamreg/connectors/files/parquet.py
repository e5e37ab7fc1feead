"""Reads the cells of a Parquet file with PyArrow, which unlike Polars verifies page checksums."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.connectors.files.arrow_cells import convert_array, is_text_type
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.progress import ProgressBar
from streamreg.connectors.files.request import CellBatch
from streamreg.core.errors import StreamregError

_BATCH_VALUE_COUNT = 2**18
_MIN_BATCH_ROW_COUNT = 2048
_READ_BUFFER_BYTES = 2**16  # Without a buffer, a row group's whole column is read into memory.
_PLAIN_TEXT_OVERHEAD_BYTES = 4  # the length before each value


class ParquetReader:
    """Reads `file` in row order. `cleanup` closes it."""

    def __init__(self, file: InputFile, cleanup: contextlib.ExitStack) -> None:
        self._file_name = file.name
        with self._translate_errors():
            self._source = cleanup.enter_context(pa.OSFile(bytes(file.path)))
            footer = pq.ParquetFile(self._source, arrow_extensions_enabled=False)
            self._metadata, self._schema = footer.metadata, footer.schema_arrow
            self.names: list[str] = self._schema.names
        self._progress_bar = cleanup.enter_context(ProgressBar(file.name, self._metadata.num_rows))

    def iter_batches(self, column_indices: list[int]) -> Iterator[CellBatch]:
        """Yield the cells of `column_indices` in each batch."""
        names, read_row_count = [self.names[index] for index in column_indices], 0
        batch_row_count = max(_BATCH_VALUE_COUNT // len(names), _MIN_BATCH_ROW_COUNT)
        with self._translate_errors():
            reader = pq.ParquetFile(
                self._source,
                metadata=self._metadata,
                read_dictionary=self._find_dictionary_columns(names),
                buffer_size=_READ_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, distant dates would wrap.
                page_checksum_verification=True,
                arrow_extensions_enabled=False,
            )
            batches = _read_row_groups(reader, names, batch_row_count)
            for group in _group_small_batches(batches, batch_row_count):
                columns = {
                    index: convert_array(_concatenate_column(group, name))
                    for index, name in zip(column_indices, names, strict=True)
                }
                row_count = sum(map(len, group))
                row_numbers = np.arange(read_row_count + 1, read_row_count + row_count + 1)
                yield CellBatch(columns, row_numbers, {})
                self._progress_bar.advance_progress(row_count)
                read_row_count += row_count
        if read_row_count != self._metadata.num_rows:
            raise self._build_error(
                f"it is corrupt; its footer declares {self._metadata.num_rows:,} rows, "
                f"but {read_row_count:,} could be decoded"
            )

    def _find_dictionary_columns(self, names: Sequence[str]) -> list[str]:
        """Return the text columns of `names` that are too small to be in the plain encoding.

        For another column, PyArrow would build a dictionary as large as the row group.
        """
        metadata = self._metadata
        text_names = {name for name in names if is_text_type(self._schema.field(name).type)}
        row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        return [
            leaf.path
            for index, leaf in enumerate(metadata.schema)
            if leaf.path in text_names
            and sum(group.column(index).total_uncompressed_size for group in row_groups)
            < _PLAIN_TEXT_OVERHEAD_BYTES * metadata.num_rows
        ]

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise self._build_error(str(error).partition("\n")[0]) from None

    def _build_error(self, reason: str) -> StreamregError:
        return StreamregError(f"cannot read {self._file_name} as Parquet: {reason}")


def _read_row_groups(
    reader: pq.ParquetFile, names: list[str], target_row_count: int
) -> Iterator[pa.RecordBatch]:
    """Split each row group into equal batches, which are few, since each repeats the dictionary."""
    for index in range(reader.num_row_groups):
        row_count = reader.metadata.row_group(index).num_rows
        batch_count = max(round(row_count / target_row_count), 1)
        batch_row_count = max(math.ceil(row_count / batch_count), 1)
        yield from reader.iter_batches(batch_row_count, [index], names, use_threads=False)


def _group_small_batches(
    batches: Iterable[pa.RecordBatch], target_row_count: int
) -> Iterator[list[pa.RecordBatch]]:
    """Group consecutive batches that are far below `target_row_count`, until they reach it."""
    group: list[pa.RecordBatch] = []
    row_count, min_row_count = 0, target_row_count // 8
    for batch in batches:
        if group and (
            row_count >= target_row_count or max(len(group[-1]), len(batch)) >= min_row_count
        ):
            yield group
            group, row_count = [], 0
        group.append(batch)
        row_count += len(batch)
    if group:
        yield group


def _concatenate_column(batches: Sequence[pa.RecordBatch], name: str) -> pa.Array:
    arrays = [batch.column(name) for batch in batches]
    for array in arrays:
        array.validate(full=True)  # The reader does not check that text is UTF-8.
    if len(arrays) == 1:
        return arrays[0]
    if pa.types.is_dictionary(arrays[0].type):  # Their union could overflow the type of the codes.
        arrays = [array.dictionary_decode() for array in arrays]
    return pa.concat_arrays(arrays)
