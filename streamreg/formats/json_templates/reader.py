"""Matches batches against the templates, and learns from the messages that do not match."""

import threading

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.formats.json_entries import JsonEntries
from streamreg.formats.json_paths import KeyTree
from streamreg.formats.json_templates.learner import MAX_STEP_COUNT, StepLearner
from streamreg.formats.json_templates.matcher import CAPACITY_EXCEEDED, match_messages
from streamreg.formats.json_templates.scalars import PADDING_BYTES
from streamreg.formats.json_templates.table import TemplateTable, build_table

_MAX_ROUND_COUNT = 4  # of learning, in one batch
_SAMPLE_MESSAGE_COUNT = 32  # in one round
# Learning a byte takes a hundred times as long as parsing it. So where nothing ever matches, as
# with keys that never repeat, it gets one byte in this many, after an initial allowance.
_UNMATCHED_BYTES_PER_LEARNED_BYTE, _MAX_ALLOWANCE_BYTES = 4096, 2**19
_MAX_MESSAGE_BYTES = 2**20  # to learn from; a larger one can still match
_TABLE_BYTES_PER_STEP = 16  # what building the table costs, as bytes learned


class TemplateReader:
    """Reads the values that `tree` selects. It is thread-safe."""

    def __init__(self, tree: KeyTree) -> None:
        self._column_count, self._learner = tree.column_count, StepLearner(tree)
        self._table = build_table(self._learner.list_steps_by_state())
        self._lock, self._allowance_bytes = threading.Lock(), float(_MAX_ALLOWANCE_BYTES)
        self._last_row_count = 0

    def read_messages(self, values: BinaryArray) -> tuple[JsonEntries, Ints]:
        """Return the entries, and the indices of the messages that did not match.

        Each of those has one empty entry, unless no message matched.
        """
        entries, unmatched = self._match_messages(values, table := self._table)
        for _ in range(_MAX_ROUND_COUNT):
            if len(unmatched):
                self._learn_messages(values.take(unmatched))
            if not len(unmatched) or table is self._table:
                break
            entries, unmatched = self._match_messages(values, table := self._table)
        return entries, unmatched

    def _match_messages(
        self, values: BinaryArray, table: TemplateTable
    ) -> tuple[JsonEntries, Ints]:
        input_bytes = int(values.lengths.sum()) + values.size  # A null has a length of -1.
        text, scratch = np.empty((2, input_bytes + PADDING_BYTES), np.uint8)
        successors, is_matched = np.zeros(len(table.steps), np.int64), np.empty(values.size, bool)
        capacity = values.size + min(self._last_row_count * 5 // 4, input_bytes // 2)
        while True:
            entries = JsonEntries.allocate(self._learner.column_count, capacity, text)
            entry_count, text_size = match_messages(
                values, scratch, table, successors, entries, is_matched
            )
            if entry_count != CAPACITY_EXCEEDED:
                break
            capacity = 2 * capacity + input_bytes // 256
        self._last_row_count = entry_count - values.size
        entries = JsonEntries._make(
            [
                *(array[: self._column_count, :entry_count] for array in entries[:3]),
                entries.array_lengths[:entry_count],
                text[:text_size].copy(),
            ]
        )
        try:
            str(entries.text_data.data, "utf-8")
        except UnicodeDecodeError:  # The library finds the message.
            is_matched[:] = False
        return entries, np.flatnonzero(~is_matched)

    def _learn_messages(self, values: BinaryArray) -> None:
        """Learn a sample of `values`, as far as the allowance permits."""
        with self._lock:
            earned_bytes = values.lengths.sum() / _UNMATCHED_BYTES_PER_LEARNED_BYTE
            self._allowance_bytes = min(self._allowance_bytes + earned_bytes, _MAX_ALLOWANCE_BYTES)
            if self._allowance_bytes <= 0:
                return
            old_step_count = self._learner.step_count
            if old_step_count == MAX_STEP_COUNT:  # They may be from an earlier kind of message.
                self._learner.clear()
                old_step_count = 0
            for index in range(0, values.size, -(-values.size // _SAMPLE_MESSAGE_COUNT)):
                length = values.lengths.item(index)
                if self._allowance_bytes > 0 and length <= _MAX_MESSAGE_BYTES:
                    self._allowance_bytes -= length
                    self._learner.learn_message(values.get_bytes(index) or b"")
            if self._learner.step_count > old_step_count:
                self._allowance_bytes -= self._learner.step_count * _TABLE_BYTES_PER_STEP
                self._table = build_table(self._learner.list_steps_by_state())
