"""Marks the buffered rows of distinct series as scored, so that they are learned without a score.

A backfill does so for the rows whose scores were published before its command.
"""

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.pipeline.reorder_buffer import ReorderBuffer
from streamreg.pipeline.scoring.row_tags import SCORED, add_tags, read_tags
from streamreg.pipeline.screening.held_rows import HeldRowQueues
from streamreg.pipeline.screening.joined_screen import JoinedScreen
from streamreg.pipeline.screening.scored_rows import SCORED_BIT


def mark_held_rows(queues: HeldRowQueues, series_indices: Ints) -> None:
    rows = queues.load_rows(series_indices)
    statuses = rows.content.statuses | SCORED_BIT
    queues.update_rows(rows, statuses, is_held=np.ones(len(statuses), np.bool_))


def mark_reordering_rows(buffer: ReorderBuffer, series_indices: Ints) -> None:
    links, values = buffer.linked_lists.links, buffer.linked_lists.content.values
    nodes = np.flatnonzero(links.is_live & np.isin(links.series_index, series_indices))
    values[nodes, :, -2:] = _tag_as_scored(values[nodes, :, -2:])
    links.is_dirty[nodes] = True


def mark_joined_rows(screen: JoinedScreen, series_indices: Ints) -> None:
    held_indices = np.intersect1d(series_indices, screen.get_held_series())
    values = screen.series_state.values
    values[held_indices, :, -1] = _tag_as_scored(values[held_indices, :, -1])


def _tag_as_scored(last_values: Floats) -> Floats:
    """`last_values` has shape (..., 2). It may include free slots, which an insert overwrites."""
    values = last_values.reshape(1, -1, 2)
    add_tags(values, read_tags(values) | np.uint8(SCORED))
    return values.reshape(last_values.shape)
