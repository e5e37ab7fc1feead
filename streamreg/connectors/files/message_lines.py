"""Reads a file that has one message on each line."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from streamreg.connectors.files.input_file import InputFile
from streamreg.core.binary_arrays import BinaryArray, as_byte_array
from streamreg.core.errors import StreamregError
from streamreg.core.messages import BATCH_BYTES, MessageBatch, TopicPartition, build_message_batch

MAX_LINE_BYTES = 64 * 2**20
_BLANK_BYTES = b" \t\r\xef\xbb\xbf"
_MULTILINE_ARRAY_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[(?![^\n]*\]\s*?(?:\n|$))[^\n]*\n")


def require_line_delimited(file: InputFile) -> None:
    """Raise StreamregError if `file` is a multi-line JSON array, or has CR line endings."""
    if _MULTILINE_ARRAY_PATTERN.match(file.head):
        raise StreamregError(f"{file.name} is one JSON array over many lines; write a row a line")
    if b"}\r{" in file.head and b"\n" not in file.head:
        raise StreamregError(f"{file.name} has CR alone at its line ends; save it with LF or CRLF")


def read_lines(file: BinaryIO, name: str, record_timestamp_ms: int) -> Iterator[MessageBatch]:
    """Yield batches of the non-blank lines, with line numbers as offsets.

    Every message gets the record timestamp `record_timestamp_ms`.
    """
    first_line_number = 1
    while content := file.read(BATCH_BYTES):
        rest_of_line = file.readline(MAX_LINE_BYTES)
        data = as_byte_array(bytearray().join([content, rest_of_line, b"\n"]))
        ends = np.flatnonzero(data == ord("\n"))
        if len(rest_of_line) == MAX_LINE_BYTES:
            raise StreamregError(
                f"{name}, line {first_line_number + content.count(10)}: longer than the limit of "
                f"{MAX_LINE_BYTES // 2**20} MiB; each line must be one message"
            )
        starts = np.append(0, ends[:-1] + 1)
        lines = BinaryArray(data, starts, ends - starts)
        line_indices = _find_nonblank_lines(lines)
        batch = build_message_batch(
            lines.take(line_indices), TopicPartition(name, 0), 0, record_timestamp_ms
        )
        yield batch._replace(offsets=first_line_number + line_indices)
        first_line_number += len(ends) - 1


def _find_nonblank_lines(lines: BinaryArray) -> np.ndarray:
    is_nonblank = lines.lengths > 0
    indented_indices = np.flatnonzero(
        is_nonblank & np.isin(lines.data[lines.starts], list(_BLANK_BYTES))
    )
    is_nonblank[indented_indices] = [
        bool(line.strip(_BLANK_BYTES)) for line in lines.take(indented_indices).to_list()
    ]
    return np.flatnonzero(is_nonblank)
