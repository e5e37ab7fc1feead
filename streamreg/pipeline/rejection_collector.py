"""Turns the rows that models set aside into one rejection for each message."""

from collections.abc import Mapping

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.held_messages import HeldMessages
from streamreg.pipeline.merged_batch import ALREADY_REJECTED, MergedBatch
from streamreg.pipeline.screening.results import RejectedRows, ScreenResult
from streamreg.reporting.rejections import Rejection
from streamreg.state.series_index import SeriesIndex


def build_model_rejections(
    rows: RejectedRows,
    result: ScreenResult,
    merged: MergedBatch,
    held_messages: HeldMessages,
    series_index: SeriesIndex,
) -> list[Rejection]:
    """Return a rejection for the first of `rows` in each message. `result` has their origins."""
    if not len(rows.row_ids):
        return []
    locations = result.locate_rows(rows.row_ids, merged.locate_rows)
    selected = _find_distinct_rows(locations)
    selected = selected[locations[selected, 0] != ALREADY_REJECTED]
    row_ids, released = rows.row_ids[selected], result.released
    input_messages = iter(merged.quote_messages(row_ids[row_ids >= 0]))
    names = series_index.decode_names(_get_series_indices(row_ids, result, merged))
    rejections = []
    for index, row_id, name in zip(selected.tolist(), row_ids.tolist(), names, strict=True):
        if row_id >= 0:
            message = next(input_messages)
        else:
            position = int(released.series_indices[row_id]), int(released.positions[row_id])
            message = held_messages.get_message(*position, locations[index].tolist())
        if message is not None:
            reason, detail = rows.describe_row(index)
            rejections.append(Rejection(reason, detail, *message, name))
    return rejections


def merge_rejections(
    invalid: list[Rejection],
    rejections_by_model: Mapping[str, list[Rejection]],
    held_messages_by_model: Mapping[str, HeldMessages],
) -> list[Rejection]:
    """Return one rejection for each message, with the first reason found.

    A model that still holds a row of such a message will not reject it again.
    """
    by_message: dict[tuple[TopicPartition, int], Rejection] = {}
    for rejection in invalid:
        by_message.setdefault((rejection.topic_partition, rejection.offset), rejection)

    def exclude_model(model: str, rejections: list[Rejection]) -> None:
        for rejection in rejections:
            key = rejection.topic_partition, rejection.offset
            first = by_message.get(key, rejection)
            counted_by = tuple(name for name in first.counted_by if name != model)
            by_message[key] = first._replace(counted_by=counted_by)

    for model, rejections in rejections_by_model.items():
        exclude_model(model, rejections)
    # Only a row that some model took can be held.
    taken = [each for each in invalid if each.counted_by]
    if taken := taken + [each for part in rejections_by_model.values() for each in part]:
        for model, held_messages in held_messages_by_model.items():
            exclude_model(model, held_messages.mark_rejected(taken))
    return list(by_message.values())


def _get_series_indices(row_ids: Ints, result: ScreenResult, merged: MergedBatch) -> Ints:
    series_indices, input_positions = np.empty_like(row_ids), np.flatnonzero(row_ids >= 0)
    series_indices[row_ids < 0] = result.released.series_indices[row_ids[row_ids < 0]]
    for partition_slice, indices, rows in merged.group_by_slice(row_ids[input_positions]):
        series_indices[input_positions[indices]] = partition_slice.series_indices[rows]
    return series_indices


def _find_distinct_rows(keys: Ints) -> Ints:
    """Return the first row of `keys` with each value, in order."""
    order = np.lexsort(keys.T)
    is_first = np.r_[True, (np.diff(keys[order], axis=0) != 0).any(axis=1)]
    return np.sort(order[is_first])
