"""Finds the series whose names are nearest to a mistyped one."""

import difflib
from collections.abc import Iterable

import numpy as np

from streamreg.core.arrays import Bytes, Ints
from streamreg.state.series_index import SeriesIndex

_MAX_SUGGESTION_COUNT = 3
_MAX_CANDIDATE_COUNT = 200  # difflib would take a minute for a million names.
_MIN_SIMILARITY = 0.3
_LOWERCASE_BIT = 0x20


class SimilarNameFinder:
    """Shortlists some series by the byte pairs that they share with a name."""

    def __init__(self, series_index: SeriesIndex, series_indices: Ints) -> None:
        self._series_index, self._series_indices = series_index, series_indices
        names = series_index.get_names(series_indices)
        self._lengths, self._pairs = names.lengths, _encode_pairs(names.pack_bytes())

    def find_similar(self, name: str) -> list[str]:
        """Return the nearest names, the best first."""
        text = np.frombuffer(name.encode(), np.uint8)
        is_shared = np.zeros(2**16, np.bool_)
        is_shared[_encode_pairs(text)] = True
        totals = np.append(0, is_shared[self._pairs].cumsum(dtype=np.int32))
        shared_counts = np.diff(totals[self._lengths.cumsum()], prepend=0)
        scores = shared_counts / (self._lengths + len(text) + 1)
        best = self._series_indices[np.argsort(-scores, kind="stable")[:_MAX_CANDIDATE_COUNT]]
        return rank_similar(name, self._series_index.decode_names(best))


def rank_similar(name: str, candidates: Iterable[str]) -> list[str]:
    """Return the few of `candidates` that are nearest to `name`, ignoring case."""
    similarities = {
        each: difflib.SequenceMatcher(None, name.casefold(), each.casefold()).ratio()
        for each in sorted(candidates)
    }
    ranked = sorted(similarities, key=similarities.__getitem__, reverse=True)
    return [
        each for each in ranked[:_MAX_SUGGESTION_COUNT] if similarities[each] >= _MIN_SIMILARITY
    ]


def _encode_pairs(text: Bytes) -> Ints:
    """Return a number for each byte and its successor, with ASCII letters in lower case."""
    folded = (text | _LOWERCASE_BIT).astype(np.uint16)
    pairs: Ints = folded << 8 | np.roll(folded, -1)
    return pairs
