"""The kernel that follows a table's steps through each message.

Indices are unsigned where it matters, since numba checks a signed one for being negative.
"""

import numpy as np

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, append_bytes, read_byte
from streamreg.core.jit import helper, kernel
from streamreg.core.words import WORD_BYTES, count_low_zero_bytes, load_word
from streamreg.formats.json_entries import ARRAY_ELEMENT, NO_ARRAY, JsonEntries
from streamreg.formats.json_templates import scalars
from streamreg.formats.json_templates.scalars import (
    ABSENT,
    BACKSLASH,
    NO_MATCH,
    PADDING_BYTES,
    QUOTE,
    TEXT,
)
from streamreg.formats.json_templates.table import HEAD_BYTES, NO_STEP, Action, Scope, TemplateTable

CAPACITY_EXCEEDED = -1
_FAIL, _END, _OPEN, _SKIP, _READ, _READ_EXACT = map(int, Action)
_MESSAGE, _ROW, _NEW_ROW, _ROW_ARRAY = map(int, Scope)
_FIRST_LETTER = ord("A")


@kernel
def match_messages(
    values: BinaryArray,
    scratch: Bytes,
    table: TemplateTable,
    successors: Ints,
    entries: JsonEntries,
    is_matched: Mask,
) -> tuple[int, int]:
    """Fill `entries`, and return their count or CAPACITY_EXCEEDED, and the size of their text.

    A message that does not match gets one empty entry. `scratch` and `entries.text_data` need room
    for all messages and PADDING_BYTES. `successors` has the step that last followed each step,
    which is tried before the radix tree.
    """
    entry_count = text_size = 0
    for index in range(len(is_matched)):
        data, start = values.data, values.starts[index]
        end = start + max(values.lengths[index], 0)
        if start == end or end + PADDING_BYTES > len(data):
            data, start, end = scratch, 0, append_bytes(scratch, 0, data[start:end])
            scratch[end] = 0
        last_entry, new_text_size = _match_message(
            data, start, end, table, successors, entries, entry_count, text_size
        )
        if last_entry == len(entries.array_lengths):
            return CAPACITY_EXCEEDED, 0
        is_matched[index] = new_text_size != NO_MATCH
        if new_text_size == NO_MATCH:
            for entry in range(entry_count, last_entry + 1):
                for column in range(len(entries.kinds)):
                    entries.kinds[column, entry] = ABSENT
            entries.array_lengths[entry_count] = NO_ARRAY
            entry_count += 1
        else:
            entry_count, text_size = last_entry + 1, new_text_size
    return entry_count, text_size


@helper
def _match_message(
    data: Bytes,
    position: int,
    end: int,
    table: TemplateTable,
    successors: Ints,
    entries: JsonEntries,
    message_entry: int,
    text_size: int,
) -> tuple[int, int]:
    """Return the last entry that the message needs, and the new text size or NO_MATCH."""
    last_entry, previous_index = message_entry, np.uint64(NO_STEP)
    if last_entry == len(entries.array_lengths):
        return last_entry, NO_MATCH
    entries.array_lengths[np.uint64(message_entry)] = NO_ARRAY
    while True:
        step_index = np.uint64(successors[previous_index])
        step = table.steps[step_index]
        next_position, kind, integer, text_end = _read_step(
            data, position, end, table.literals, step, entries.text_data, text_size
        )
        if next_position > end:
            successors[previous_index] = _find_step(data, position, end, table, previous_index)
            if np.uint64(successors[previous_index]) == step_index:
                return last_entry, NO_MATCH
            continue
        position, previous_index = next_position, step_index
        if step["action"] == _SKIP:
            continue
        if step["action"] == _END:
            return last_entry, text_size
        entry = message_entry
        if step["scope"] != _MESSAGE:
            if step["scope"] == _NEW_ROW:
                last_entry += 1
                if last_entry == len(entries.array_lengths):
                    return last_entry, NO_MATCH
                entries.array_lengths[np.uint64(last_entry)] = ARRAY_ELEMENT
            if step["scope"] != _ROW:
                entries.array_lengths[np.uint64(message_entry)] = last_entry - message_entry
            entry = message_entry if step["scope"] == _ROW_ARRAY else last_entry
        if step["column_index"] >= 0:
            cell = np.uint64(step["column_index"]), np.uint64(entry)
            if entries.kinds[cell] != ABSENT:  # The library decides between repeated keys.
                return last_entry, NO_MATCH
            entries.kinds[cell], entries.integers[cell] = kind, integer
            if kind == TEXT:
                entries.text_lengths[cell] = text_end - text_size
        if kind == TEXT:
            text_size = text_end + 1  # With the quote, so that no character spans two strings.


@helper
def _find_step(
    data: Bytes, position: int, end: int, table: TemplateTable, previous_index: np.uint64
) -> int:
    """Return the only step that can match at `position`, or NO_STEP."""
    node: int = table.root_nodes[np.uint64(table.steps[previous_index]["next_state"])]
    while node < 0:
        branch = np.uint64(-node)
        byte_position = position + table.branch_offsets[branch]
        byte = read_byte(data, byte_position) if byte_position < end else 0
        node = table.branch_children[branch, byte]
    return node


@helper
def _read_step(
    data: Bytes, position: int, end: int, literals: Bytes, step: np.void, text: Bytes, size: int
) -> tuple[int, int, int, int]:
    """Return the next position, which exceeds `end` unless the step matches, and then its value.

    That is a kind, an integer as in a Column, and the new size of `text` for a string.
    """
    if not _matches_literal(data, position, end, literals, step):
        return NO_MATCH, ABSENT, 0, 0
    action, position = step["action"], position + step["literal_length"]
    if action < _SKIP:
        kind: int = np.int64(step["opened_kind"])  # type: ignore[assignment]
        is_valid = action == _OPEN or (action == _END and position == end)
        return position if is_valid else NO_MATCH, kind, 0, 0
    if read_byte(data, position) == (BACKSLASH if step["is_embedded"] else QUOTE):
        if step["is_embedded"]:
            position, new_size = scalars.copy_embedded_string(data, position, end, text, size)
        else:
            position, new_size = scalars.copy_string(data, position, end, text, size)
        return position if step["allows_text"] else NO_MATCH, TEXT, size, new_size
    if read_byte(data, position) >= _FIRST_LETTER:
        position, kind, integer = scalars.read_constant(data, position)
    elif action == _SKIP:
        position, kind, integer = scalars.skip_number(data, position, end), ABSENT, 0
    else:
        position, kind, integer = scalars.read_number(data, position, end, action == _READ_EXACT)
    return position, kind, integer, 0


@helper
def _matches_literal(data: Bytes, position: int, end: int, literals: Bytes, step: np.void) -> bool:
    if position + step["literal_length"] > end or (
        (load_word(data, position) & step["mask_0"] ^ step["word_0"])
        | (load_word(data, position + WORD_BYTES) & step["mask_1"] ^ step["word_1"])
    ):
        return False
    offset = HEAD_BYTES
    while offset < step["literal_length"]:
        expected = load_word(literals, step["literal_start"] + offset)
        equal_count = count_low_zero_bytes(load_word(data, position + offset) ^ expected)
        if equal_count < WORD_BYTES:
            return bool(offset + equal_count >= step["literal_length"])
        offset += WORD_BYTES
    return True
