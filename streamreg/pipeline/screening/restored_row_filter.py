"""Finds the rows of a recreated input topic that their series has already had.

The old offsets mean nothing there, so each series keeps a summary of its rows: their count, their
time range, the hashes of the first and the last few, and a Bloom filter. In a new topic a row is
restored if it is in that time range, and nothing in the summary shows it to be new. Rows with no
time field may have new record timestamps too; they are recognized by the series' first rows.
"""

import zlib
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import YEAR_NS
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.screening.row_hashes import RowHasher, wrap_index
from streamreg.pipeline.stream_time import StreamTimeState
from streamreg.state.schema.restored_rows import BLOOM_WORD_COUNT, HEAD_ROW_COUNT, TAIL_ROW_COUNT
from streamreg.stats.moments import NO_SERIES_INDEX, to_unsigned

_HASH_COUNT = HEAD_ROW_COUNT + TAIL_ROW_COUNT
_BLOOM_BIT_COUNT = 64 * BLOOM_WORD_COUNT
# Further into a new topic, readings that equal an old row's are a coincidence.
_MAX_PROBED_ROW_COUNT = 64
# An earlier time may be from a clock that was not set, so it does not extend the time range.
_MIN_SET_TIME_NS = YEAR_NS
_UNKNOWN_ROW_COUNT, _UNKNOWN_MIN_TIME_NS, _MAX_TIME_NS = 2**62, 1, 2**63 - 1


class _Finding(IntEnum):
    """What a series' rows in the new topic have shown so far. The values are stored."""

    NONE = 0
    SAME_TIMES = 1
    NEW_TIMESTAMPS = 2
    DIFFERENT_ROWS = 3


class _Summary(NamedTuple):
    """The rows that each series has had from this topic and from its predecessors."""

    topic_hash: Ints  # of the topic id, at the last row; 0 if there is none
    row_count: Ints
    min_time_ns: Ints
    max_time_ns: Ints
    hashes: NDArray[np.uint32]  # the head, then the tail as a ring buffer; 0 is empty
    bloom_words: Ints
    has_repeats: Mask  # whether the readings of a row of the head have recurred, with no time field


class _Progress(NamedTuple):
    """How far each series' old rows have been found again. It is empty once all have been."""

    remaining_count: Ints
    probed_count: Ints
    finding: Ints
    min_time_ns: Ints
    max_time_ns: Ints
    hashes: NDArray[np.uint32]  # those of the summary that are not found yet


class _State(NamedTuple):
    summary: _Summary
    progress: _Progress


class RestoredRowFilter:
    """The filter of one model and one input topic."""

    def __init__(self, has_time_field: bool) -> None:
        self._has_time_field, self._topic_hash = has_time_field, 0
        ints = np.zeros(0, np.int64)  # shared, since growth replaces each array
        hashes = np.zeros((0, _HASH_COUNT), np.uint32)
        bloom_words, has_repeats = np.zeros((0, BLOOM_WORD_COUNT), np.int64), np.zeros(0, np.bool_)
        self.series_state = _State(
            _Summary(ints, ints, ints, ints, hashes, bloom_words, has_repeats),
            _Progress(ints, ints, ints, ints, ints, hashes),
        )

    @property
    def has_summary(self) -> Mask:
        """By series index."""
        has_summary: Mask = self.series_state.summary.topic_hash != 0
        return has_summary

    def set_topic_id(self, topic_id: str) -> None:
        """Name the topic that the next rows come from."""
        self._topic_hash = _hash_topic_id(topic_id)

    def replace_topic_id(self, old_id: str, new_id: str) -> Ints:
        """Record that both ids name the same topic. Return the series whose state changed."""
        topic_hashes = self.series_state.summary.topic_hash
        series_indices = np.flatnonzero(topic_hashes == _hash_topic_id(old_id))
        topic_hashes[series_indices] = _hash_topic_id(new_id)
        return series_indices

    def assume_rows(self, series_indices: Ints, topic_id: str) -> None:
        """Treat these series as having had any row of `topic_id` up to their stream time."""
        summary = self.series_state.summary
        summary.topic_hash[series_indices] = _hash_topic_id(topic_id)
        summary.row_count[series_indices] = _UNKNOWN_ROW_COUNT
        summary.min_time_ns[series_indices] = _UNKNOWN_MIN_TIME_NS
        summary.max_time_ns[series_indices] = _MAX_TIME_NS
        summary.bloom_words[series_indices] = -1

    def find_restored(
        self,
        series_indices: Ints,
        event_times_ns: Ints,
        fields: Floats,
        clocks: StreamTimeState,
        hash_rows: RowHasher,
    ) -> Ints:
        """Return the restored rows, and record the others."""
        is_restored = np.zeros(len(series_indices), np.bool_)
        _find_restored(
            *self.series_state,
            self._topic_hash,
            self._has_time_field,
            series_indices,
            event_times_ns,
            hash_rows(event_times_ns if self._has_time_field else None, fields),
            clocks,
            is_restored,
        )
        return np.flatnonzero(is_restored)


def _hash_topic_id(topic_id: str) -> int:
    return zlib.crc32(topic_id.encode()) + 1


@kernel
def _find_restored(
    summary: _Summary,
    progress: _Progress,
    topic_hash: int,
    has_time_field: bool,
    series_indices: Ints,
    event_times_ns: Ints,
    row_hashes: Ints,
    clocks: StreamTimeState,
    is_restored: Mask,
) -> None:
    for row in range(len(series_indices)):
        signed_index = series_indices[row]
        series = to_unsigned(signed_index)
        if signed_index == NO_SERIES_INDEX:
            continue
        time_ns, row_hash = event_times_ns[row], row_hashes[row]
        if summary.topic_hash[series] != topic_hash:
            summary.topic_hash[series] = topic_hash
            if summary.row_count[series]:
                _start_progress(summary, progress, series, clocks)
        if progress.remaining_count[series]:
            is_restored[row] = _judge_row(
                summary, progress, series, time_ns, row_hash, has_time_field
            )
            progress.probed_count[series] += 1
            progress.remaining_count[series] -= is_restored[row]
            if not progress.remaining_count[series]:
                _clear_progress(progress, series)
            if is_restored[row]:
                continue
        if not has_time_field and _is_in_head(summary, series, row_hash):
            summary.has_repeats[series] = True
        _record_row(summary, series, time_ns, row_hash)


@helper
def _is_in_head(summary: _Summary, series: int, row_hash: int) -> bool:
    is_in_head = False
    for index in range(HEAD_ROW_COUNT):
        is_in_head |= summary.hashes[series, index] == _shorten_hash(row_hash)
    return is_in_head


@helper
def _record_row(summary: _Summary, series: int, time_ns: int, row_hash: int) -> None:
    row_count, short_hash = summary.row_count[series], _shorten_hash(row_hash)
    if row_count == 0 or time_ns > summary.max_time_ns[series]:
        summary.max_time_ns[series] = time_ns
    min_time_ns = summary.min_time_ns[series]
    if time_ns >= _MIN_SET_TIME_NS and (min_time_ns == 0 or time_ns < min_time_ns):
        summary.min_time_ns[series] = time_ns
    if row_count < HEAD_ROW_COUNT:
        summary.hashes[series, row_count] = short_hash
    summary.hashes[series, HEAD_ROW_COUNT + wrap_index(row_count, TAIL_ROW_COUNT)] = short_hash
    for bit in _get_bloom_bits(row_hash):
        summary.bloom_words[series, bit >> 6] |= 1 << (bit & 63)
    summary.row_count[series] = row_count + 1


@helper
def _start_progress(
    summary: _Summary, progress: _Progress, series: int, clocks: StreamTimeState
) -> None:
    _clear_progress(progress, series)
    progress.remaining_count[series] = summary.row_count[series]
    progress.min_time_ns[series] = summary.min_time_ns[series]
    # The stream time excludes wrong times from the future, which would cover new rows.
    limit_ns = clocks.stream_time_ns[series] if clocks.is_started[series] else _MAX_TIME_NS
    progress.max_time_ns[series] = min(summary.max_time_ns[series], limit_ns)
    for index in range(_HASH_COUNT):
        progress.hashes[series, index] = summary.hashes[series, index]


@helper
def _clear_progress(progress: _Progress, series: int) -> None:
    progress.probed_count[series], progress.finding[series] = 0, _Finding.NONE.value
    progress.min_time_ns[series] = progress.max_time_ns[series] = 0
    progress.hashes[series, :] = 0


@helper
def _judge_row(
    summary: _Summary,
    progress: _Progress,
    series: int,
    time_ns: int,
    row_hash: int,
    has_time_field: bool,
) -> bool:
    """Return whether a row is restored, and update the series' finding."""
    is_older = _MIN_SET_TIME_NS <= time_ns < progress.min_time_ns[series]
    is_in_range = not is_older and time_ns <= progress.max_time_ns[series]
    finding = progress.finding[series]
    if not (is_in_range or has_time_field):
        return _judge_by_readings(summary, progress, series, row_hash)
    is_head = _remove_hash(progress.hashes[series, :HEAD_ROW_COUNT], row_hash)
    if _remove_hash(progress.hashes[series, HEAD_ROW_COUNT:], row_hash) or is_head:
        progress.finding[series] = _Finding.SAME_TIMES.value
        return True
    if not is_in_range or finding == _Finding.DIFFERENT_ROWS.value:
        return False
    is_restored = _is_in_bloom_filter(summary, series, row_hash)
    has_head = summary.hashes[series, 0] != 0
    if has_head and time_ns == progress.max_time_ns[series]:
        # Rows that share the last time are old only until the last of them has been found.
        is_tail_pending = _has_other_hash(progress.hashes[series, HEAD_ROW_COUNT:], 0)
        is_restored = is_restored and is_tail_pending and finding != _Finding.NONE.value
    elif has_head and time_ns == progress.min_time_ns[series]:
        is_restored = is_restored and finding != _Finding.NONE.value
    if finding == _Finding.NONE.value:
        progress.finding[series] = (
            _Finding.SAME_TIMES.value if is_restored else _Finding.DIFFERENT_ROWS.value
        )
    return is_restored


@helper
def _judge_by_readings(summary: _Summary, progress: _Progress, series: int, row_hash: int) -> bool:
    """Judge a row that has no time field, and whose record timestamp is not an old one."""
    probed_count, head = progress.probed_count[series], summary.hashes[series, :HEAD_ROW_COUNT]
    pending_head = progress.hashes[series, :HEAD_ROW_COUNT]
    if progress.finding[series] == _Finding.NEW_TIMESTAMPS.value:
        is_restored = _is_in_bloom_filter(summary, series, row_hash)
        if not is_restored:
            progress.finding[series] = _Finding.DIFFERENT_ROWS.value
            pending_head[:] = 0
        return is_restored
    if summary.has_repeats[series]:
        # One equal row says little here, so the whole head must recur in order, and must vary.
        is_restored = (
            probed_count < HEAD_ROW_COUNT
            and pending_head[probed_count] == _shorten_hash(row_hash)
            and _has_other_hash(head, head[0])
        )
        if not is_restored:
            pending_head[:] = 0
        elif probed_count == HEAD_ROW_COUNT - 1:
            progress.finding[series] = _Finding.NEW_TIMESTAMPS.value
        return bool(is_restored)
    if probed_count < _MAX_PROBED_ROW_COUNT and _remove_hash(pending_head, row_hash):
        progress.finding[series] = _Finding.NEW_TIMESTAMPS.value
        return True
    return _remove_hash(progress.hashes[series, HEAD_ROW_COUNT:], row_hash)


@helper
def _remove_hash(hashes: NDArray[np.uint32], row_hash: int) -> bool:
    """Clear one occurrence of `row_hash`, and return whether there was one."""
    for index in range(len(hashes)):
        if hashes[index] == _shorten_hash(row_hash):
            hashes[index] = 0
            return True
    return False


@helper
def _has_other_hash(hashes: NDArray[np.uint32], short_hash: int) -> bool:
    has_other = False
    for each in hashes:
        has_other |= each != short_hash
    return has_other


@helper
def _is_in_bloom_filter(summary: _Summary, series: int, row_hash: int) -> bool:
    is_present = True
    for bit in _get_bloom_bits(row_hash):
        is_present &= summary.bloom_words[series, bit >> 6] >> (bit & 63) & 1 == 1
    return is_present


@helper
def _get_bloom_bits(row_hash: int) -> tuple[int, int]:
    first_bit = wrap_index(row_hash >> 32, _BLOOM_BIT_COUNT)
    return first_bit, wrap_index(row_hash >> 48, _BLOOM_BIT_COUNT)


@helper
def _shorten_hash(row_hash: int) -> int:
    return row_hash & 0xFFFFFFFF
