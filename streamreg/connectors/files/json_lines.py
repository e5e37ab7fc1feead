"""Reads JSON Lines as a table, with the decoder for JSON messages."""

import contextlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO

from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.message_lines import read_lines, require_line_delimited
from streamreg.connectors.files.request import ColumnSelection, TableBatch
from streamreg.core.columns import ValueKind
from streamreg.core.errors import UsageError, suggest_name
from streamreg.core.messages import MessageBatch
from streamreg.core.resource_limits import get_cpu_count
from streamreg.formats.connect_messages import ConnectDecoder
from streamreg.formats.field_paths import VALUE_PATH
from streamreg.formats.json_fields import flatten_value, parse_document
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.workers import WorkerPool

_MAX_WORKER_COUNT = 4


@contextlib.contextmanager
def open_json_lines(file: InputFile) -> Iterator[JsonLinesTable]:
    require_line_delimited(file)
    with file.open() as stream:
        yield JsonLinesTable(file, stream)


class JsonLinesTable:
    """A Table whose column names are JSON paths."""

    def __init__(self, file: InputFile, stream: BinaryIO) -> None:
        self._file_name, self._stream = file.name, stream
        paths: dict[str, Any] = {}
        for line in file.head.removeprefix(b"\xef\xbb\xbf").splitlines():
            document = parse_document(line)
            for row in document if isinstance(document, list) else [document]:
                paths |= flatten_value(row) if isinstance(row, dict | str) else {}
        paths.pop(VALUE_PATH, None)
        self.names = list(paths)  # only the paths in file.head

    def iter_batches(self, selection: ColumnSelection) -> Iterator[TableBatch]:
        """Yield the rows in order, then raise UsageError if a selected field never occurred."""
        absent_names = set(selection.names) - set(self.names)
        for batch in self._decode_batches(selection):
            absent_names = {
                name
                for name in absent_names
                if batch.decoded.columns[name].has_kind(ValueKind.ABSENT).all()
            }
            yield batch
        if absent_names and self.names:
            name = min(absent_names)
            raise UsageError(
                f"{self._file_name} has no field {name!r}; {suggest_name(name, self.names)}"
            )

    def _decode_batches(self, selection: ColumnSelection) -> Iterator[TableBatch]:
        worker_count = min(get_cpu_count(), _MAX_WORKER_COUNT)
        exact_paths = [name for name in selection.names if name not in selection.measurement_names]
        with (
            contextlib.closing(WorkerPool(worker_count)) as workers,
            ThreadPoolExecutor(worker_count) as pool,
        ):
            json_decoder = JsonDecoder(selection.names, exact_paths, None, workers)
            decoder = ConnectDecoder(json_decoder, selection.measurement_names, None)

            def decode(messages: MessageBatch) -> TableBatch:
                decoded, line_numbers = decoder.decode(messages), messages.offsets
                return TableBatch(
                    decoded,
                    line_numbers
                    if decoded.message_indices is None
                    else line_numbers[decoded.message_indices],
                )

            pending: deque[Future[TableBatch]] = deque()
            for messages in read_lines(self._stream, self._file_name, record_timestamp_ms=-1):
                pending.append(pool.submit(decode, messages))
                if len(pending) > worker_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
