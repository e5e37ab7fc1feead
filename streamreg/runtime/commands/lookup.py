"""Answers a lookup: which series exist, and the nearest names of one that does not."""

from collections.abc import Sequence

import msgspec
import numpy as np

from streamreg.pipeline.processor import StreamProcessor
from streamreg.runtime.commands.messages import Lookup, ModelDescription, Reply
from streamreg.runtime.commands.similar_names import SimilarNameFinder

_MAX_SUGGESTED_SERIES_COUNT = 3  # Each takes 0.2 s among a million series.


def answer_lookup(
    reply: Reply, lookup: Lookup, processor: StreamProcessor, models: Sequence[str]
) -> Reply:
    """Return `reply` with what `processor` has of `models`."""
    index = processor.store.series_index
    is_present = np.zeros(index.index_limit, np.bool_)
    descriptions = {}
    for model in models:
        operator = processor.operators[model]
        is_present |= operator.tables.series.is_present[: index.index_limit]
        settings = operator.tables.state_defining_settings
        descriptions[model] = ModelDescription(settings, operator.has_baselines)
    series_indices = index.find_indices(lookup.series)
    known_series = index.decode_names(series_indices[is_present[series_indices]])
    similar_series = {}
    if lookup.suggests_names:
        finder = SimilarNameFinder(index, np.flatnonzero(is_present))
        names = lookup.series[:_MAX_SUGGESTED_SERIES_COUNT]
        similar_series = {name: finder.find_similar(name) for name in names}
    return msgspec.structs.replace(
        reply, models=descriptions, known_series=known_series, similar_series=similar_series
    )
