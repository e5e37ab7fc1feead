"""Transcodes the selected fields of JSON messages to MessagePack, in a fixed order.

msgspec does both steps in C, so no Python statement runs for a plain, valid message. Worker
processes import this module, so it has no heavy imports.
"""

import contextlib
import io
from collections.abc import Buffer, Callable
from typing import Any

import msgspec

from streamreg.formats.json_nesting import build_nested_parser
from streamreg.formats.json_non_finite import replace_non_finite_numbers
from streamreg.formats.json_types import PARSE_ERRORS, KeyNode, build_message_decoder

# This many parsed messages fit in the CPU cache.
CHUNK_MESSAGE_COUNT = 256


def transcode_to_msgpack(
    lines: memoryview, root: KeyNode, chunks: list[tuple[int, int, bool]]
) -> tuple[bytearray, dict[int, str]]:
    """Return MessagePack arrays with an entry for each line, and the errors of the nil entries.

    Each of `chunks` is its end offset in `lines`, its line count, and whether all of its lines
    start and end with a bracket.
    """
    decoder, encoder, output = build_message_decoder(root), msgspec.msgpack.Encoder(), bytearray()
    errors: dict[int, str] = {}
    start = first_row = 0
    for end, line_count, is_bracketed in chunks:
        # In JSON, an opening bracket never directly follows a closing one. So no value spans two
        # bracketed lines, and equal counts of values and lines mean one value for each line.
        rows = _decode_chunk(decoder, lines[start:end]) if is_bracketed else []
        if len(rows) != line_count:
            content = replace_non_finite_numbers(bytes(lines[start:end]))
            if is_bracketed and len(content) != end - start:
                rows = _decode_chunk(decoder, content)
            if len(rows) != line_count:
                rows, line_errors = _decode_each_line(root, io.BytesIO(content).readlines())
                errors |= {first_row + index: error for index, error in line_errors.items()}
        encoder.encode_into(rows, output, -1)
        rows.clear()  # The next chunk then reuses this memory, which is in the CPU cache.
        start, first_row = end, first_row + line_count
    return output, errors


def _decode_chunk(decoder: msgspec.json.Decoder[Any], chunk: Buffer) -> list[Any]:
    try:
        return decoder.decode_lines(chunk)
    except PARSE_ERRORS:
        return []


def _decode_each_line(root: KeyNode, lines: list[bytes]) -> tuple[list[Any], dict[int, str]]:
    """Return the value of each line, and the errors by line index."""
    rows: list[Any] = []
    errors, remaining_lines = {}, iter(lines)
    decode: Callable[[bytes], Any] = build_message_decoder(root).decode
    parse_nested = build_nested_parser(root)
    while len(rows) < len(lines):
        with contextlib.suppress(*PARSE_ERRORS):
            rows.extend(map(decode, remaining_lines))  # On an error, earlier rows stay.
            break
        try:
            rows.append(parse_nested(lines[len(rows)]))
            decode = parse_nested  # Later lines probably need it too.
        except PARSE_ERRORS as error:
            errors[len(rows)] = _describe_error(error)
            rows.append(None)
    return rows, errors


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "JSON is not valid UTF-8"
    return str(error).replace("Input data was truncated", "JSON is empty or cut off")
