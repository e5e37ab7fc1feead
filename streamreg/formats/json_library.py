"""Parses JSON messages with msgspec, which defines what is valid and words the errors."""

import numpy as np

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, as_byte_array, get_slice
from streamreg.core.jit import helper, kernel
from streamreg.formats.json_entries import JsonEntries
from streamreg.formats.json_nesting import MAX_DEPTH
from streamreg.formats.json_paths import KeyTree
from streamreg.formats.json_transcoding import CHUNK_MESSAGE_COUNT, transcode_to_msgpack
from streamreg.formats.json_types import KeyNode
from streamreg.formats.packed_rows import read_entries
from streamreg.formats.workers import WorkerPool, call_in_process

_DEPTH_ERROR = f"JSON is nested too deeply: the limit is {MAX_DEPTH} levels"
# Below this size, the round trip to a worker costs more than it saves. A single message stays in
# this process too, because its result may be large, and a worker would add two copies.
_MIN_WORKER_INPUT_BYTES = 128 * 1024
_LINE_FEED, _CARRIAGE_RETURN, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'
_OPENING_BRACKETS, _CLOSING_BRACKETS = tuple(b"{["), tuple(b"}]")


def parse_messages(
    values: BinaryArray, tree: KeyTree, workers: WorkerPool
) -> tuple[JsonEntries, dict[int, str]]:
    """Return the entries of `values`, and the errors by message index."""
    input_bytes = int(np.maximum(values.lengths, 0).sum()) + values.size
    is_too_deep = np.zeros(values.size, np.bool_)

    def write_input(lines: memoryview) -> tuple[KeyNode, list[tuple[int, int, bool]]]:
        chunks = np.zeros((-(-values.size // CHUNK_MESSAGE_COUNT), 3), np.int64)
        _write_lines(values, as_byte_array(lines), chunks, is_too_deep)
        return tree.root, [
            (end, line_count, bracketed_count == line_count)
            for end, line_count, bracketed_count in chunks.tolist()
        ]

    call = (
        workers.call_with_writer
        if input_bytes >= _MIN_WORKER_INPUT_BYTES and values.size > 1
        else call_in_process
    )
    packed, errors = call(transcode_to_msgpack, input_bytes, write_input)
    errors |= dict.fromkeys(np.flatnonzero(is_too_deep).tolist(), _DEPTH_ERROR)
    return read_entries(as_byte_array(packed), tree, values.size), errors


@kernel
def _write_lines(values: BinaryArray, output: Bytes, chunks: Ints, is_too_deep: Mask) -> None:
    """Write each message as one line, replacing line feeds with carriage returns (both whitespace).

    Each row of `chunks` receives the chunk's end offset, line count and bracketed line count. A
    message nested deeper than MAX_DEPTH is blanked and flagged in `is_too_deep`.
    """
    position = 0
    for index in range(len(values.starts)):
        value = values.data[get_slice(values, index)]
        line = output[position : position + len(value) + 1]
        for i in range(len(value)):
            line[i] = _CARRIAGE_RETURN if value[i] == _LINE_FEED else value[i]
        line[len(value)] = _LINE_FEED
        if len(value) >= 3 and (value[0], value[1], value[2]) == (0xEF, 0xBB, 0xBF):
            line[0] = line[1] = line[2] = _SPACE  # RFC 8259 lets a parser ignore a byte order mark.
        if _is_too_deep(value):
            is_too_deep[index] = True
            line[:-1] = _SPACE
        position += len(line)
        chunk = chunks[index // CHUNK_MESSAGE_COUNT]
        chunk[0], chunk[1], chunk[2] = position, chunk[1] + 1, chunk[2] + _is_bracketed(line)


@helper
def _is_bracketed(line: Bytes) -> bool:
    last = len(line) - 1
    while last > 0 and line[last] <= _SPACE:
        last -= 1
    return bool(line[0] in _OPENING_BRACKETS and line[last] in _CLOSING_BRACKETS)


@helper
def _is_too_deep(value: Bytes) -> bool:
    if len(value) <= MAX_DEPTH or _count_opening_brackets(value) <= MAX_DEPTH:
        return False
    depth, in_string, is_escaped = 0, False, False
    for byte in value:
        if in_string:
            in_string = is_escaped or byte != _QUOTE
            is_escaped = byte == _BACKSLASH and not is_escaped
        else:
            in_string = byte == _QUOTE
            depth += (byte in _OPENING_BRACKETS) - (byte in _CLOSING_BRACKETS)
            if depth > MAX_DEPTH:
                return True
    return False


@helper
def _count_opening_brackets(value: Bytes) -> int:
    """Count in uint8 over short slices, so that the compiler vectorizes 32 bytes at a time."""
    total = 0
    for start in range(0, len(value), 128):
        part, count = value[start : start + 128], np.uint8(0)
        for i in range(len(part)):
            count = np.uint8(
                count + ((part[i] == _OPENING_BRACKETS[0]) | (part[i] == _OPENING_BRACKETS[1]))
            )
        total += int(count)
    return total
