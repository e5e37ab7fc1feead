"""Splits SenML names into a series and a reading.

A record's name is `bn` followed by `n`, and RFC 8428 gives no meaning to where one ends: a resolved
record has all of it in `n`. So a name that ends in a configured reading is split before that.
"""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, ValueKind

SEPARATORS = ":/"
_IS_SEPARATOR = np.isin(np.arange(256), list(SEPARATORS.encode()))
_IS_NOT_LETTER = ~np.isin(np.arange(256), list(string.ascii_letters.encode()))
# Joining copies a base name for each record, so one pack could otherwise take gigabytes.
MAX_EXPANSION_FACTOR = 8


class SplitNames(NamedTuple):
    base_names: Column
    names: Column
    oversized_packs: Ints  # whose names exceed MAX_EXPANSION_FACTOR times their size


def split_names(
    base_names: Column,
    names: Column,
    reading_names: Sequence[str],
    is_base_name_used: bool,
    message_indices: Ints,
    pack_sizes: Ints,
) -> SplitNames:
    """Return the columns `bn` and `n`, with `n` one of `reading_names` where possible."""
    bases, own_names = base_names.texts, names.texts
    is_exact = np.zeros(bases.size, np.bool_)
    for reading_name in reading_names:
        is_exact |= binary_arrays.match_string(own_names, reading_name.encode())
    unchanged = SplitNames(base_names, names, message_indices[:0])
    if is_exact.all():
        return unchanged

    has_both_parts = (bases.lengths > 0) & (own_names.lengths > 0)
    is_candidate = ~is_exact
    if not is_base_name_used:  # The prefix is dropped, so `oil/temp` could be mixed with `temp`.
        is_candidate &= ~has_both_parts & ~np.isin(message_indices, message_indices[is_exact])
    # The last part of the name is `n`, or `bn` in a record that has no `n`.
    tails = names.merge_where(own_names.lengths > 0, base_names).texts
    needs_separator = has_both_parts | (not is_base_name_used)
    suffix_lengths = _match_suffixes(tails, reading_names, is_candidate, needs_separator)
    rows = np.flatnonzero(suffix_lengths)
    if not len(rows):
        return unchanged

    prefixes = bases._replace(lengths=np.where(has_both_parts, bases.lengths, 0))
    name_bytes = (prefixes.lengths + tails.lengths)[rows]
    name_bytes_by_pack = np.bincount(message_indices[rows], name_bytes, len(pack_sizes))
    is_oversized = name_bytes_by_pack > MAX_EXPANSION_FACTOR * np.maximum(pack_sizes, 0)
    rows = rows[~is_oversized[message_indices[rows]]]
    full_names = binary_arrays.join_rows([prefixes.take(rows), tails.take(rows)], b"")
    text_data = np.concatenate([names.text_data, full_names.data])
    starts = len(names.text_data) + full_names.starts
    prefix_lengths = full_names.lengths - suffix_lengths[rows]
    # A reading that is configured by its full name keeps its base name.
    has_prefix = prefix_lengths > 0
    prefixes = BinaryArray(text_data, starts, prefix_lengths).take(has_prefix)
    suffixes = BinaryArray(text_data, starts + prefix_lengths, suffix_lengths[rows])
    return SplitNames(
        _replace_rows(base_names, rows[has_prefix], prefixes),
        _replace_rows(names, rows, suffixes),
        np.flatnonzero(is_oversized),
    )


def _match_suffixes(
    texts: BinaryArray, suffixes: Sequence[str], is_candidate: Mask, needs_separator: Mask
) -> Ints:
    """Return the length of the longest of `suffixes` that is a whole word of each text, or 0."""
    suffix_lengths = np.zeros(texts.size, np.int64)
    for suffix in sorted(map(str.encode, suffixes), key=len):
        rows = np.flatnonzero(is_candidate & (texts.lengths >= len(suffix)))
        starts = texts.starts[rows] + texts.lengths[rows] - len(suffix)
        endings = BinaryArray(texts.data, starts, np.full(len(rows), len(suffix)))
        previous_bytes = texts.data[starts - 1]
        is_word = (starts == texts.starts[rows]) | np.where(
            needs_separator[rows], _IS_SEPARATOR[previous_bytes], _IS_NOT_LETTER[previous_bytes]
        )
        suffix_lengths[rows[is_word & binary_arrays.match_string(endings, suffix)]] = len(suffix)
    return suffix_lengths


def _replace_rows(column: Column, rows: Ints, texts: BinaryArray) -> Column:
    """Return `column` with `texts` in `rows`. Their buffer must start with the column's."""
    kinds, starts, lengths = column.kinds.copy(), column.integers.copy(), column.text_lengths.copy()
    kinds[rows], starts[rows], lengths[rows] = ValueKind.TEXT, texts.starts, texts.lengths
    return Column(kinds, starts, lengths, texts.data)
