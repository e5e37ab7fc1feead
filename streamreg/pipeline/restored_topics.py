"""Applies one model's filters for restored rows, each to the rows of its input topic."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.screening.restored_row_filter import RestoredRowFilter
from streamreg.pipeline.screening.row_hashes import RowHasher
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.stream_time import SeriesStreamTime
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.schema.restored_rows import declare_restored_row_filter
from streamreg.state.tables import StatefulComponent
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.windows.base import NO_INDICES


class TopicIds(NamedTuple):
    """The Kafka ids of an input topic. They differ if it was deleted and created again."""

    stored: str
    current: str
    aliases: tuple[str, ...] = ()  # earlier ids of the current topic


class RestoredTopicFilters:
    """It finds no row until `set_topic_ids` is called, so a file is never filtered."""

    def __init__(self, spec: ModelSpec, stream_time: SeriesStreamTime) -> None:
        self._screen_spec, self._stream_time = spec.screen, stream_time
        topics = spec.topics if spec.drops_restored_rows else ()
        self._filters = {topic: RestoredRowFilter(spec.has_time_field) for topic in topics}
        self._active_topics: set[str] = set()

    def list_components(self) -> dict[ComponentSchema, StatefulComponent]:
        return {declare_restored_row_filter(topic): each for topic, each in self._filters.items()}

    def set_topic_ids(self, ids_by_topic: Mapping[str, TopicIds]) -> Ints:
        """Start to filter, after a restore. Return the series whose state must be stored again."""
        is_unsummarized = self._stream_time.series_state.is_started.copy()
        for each in self._filters.values():
            is_unsummarized &= ~each.has_summary
        series_indices, changed_indices = np.flatnonzero(is_unsummarized), NO_INDICES
        for topic, each in self._filters.items():
            ids = ids_by_topic[topic]
            for alias in set(ids.aliases) - {ids.current}:
                renamed_indices = each.replace_topic_id(alias, ids.current)
                changed_indices = np.union1d(changed_indices, renamed_indices)
            each.assume_rows(series_indices, ids.stored)
            each.set_topic_id(ids.current)
            if ids.stored != ids.current:  # The next checkpoint loses the stored id.
                changed_indices = np.union1d(changed_indices, series_indices)
        self._active_topics = set(self._filters)
        return changed_indices

    def find_restored(
        self,
        merged: MergedBatch,
        series_indices: Ints,
        event_times_ns: Ints,
        fields: Floats,
        hash_rows: RowHasher,
    ) -> Ints:
        """Return the gathered rows of `merged` that their series had from a deleted topic."""
        topics, restored_parts = {each.partition.topic for each in merged.slices}, [NO_INDICES]
        for topic in topics & self._active_topics:
            row_series = series_indices
            if len(topics) > 1:
                row_series = np.where(merged.gather_topic_mask(topic), row_series, NO_SERIES_INDEX)
            restored_parts.append(
                self._filters[topic].find_restored(
                    row_series,
                    event_times_ns,
                    self._screen_spec.select_fields(fields),
                    self._stream_time.series_state,
                    hash_rows,
                )
            )
        return np.concatenate(restored_parts)
