"""Filters, sorts and pages a model's series without building all of their snapshots."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from streamreg.config.root import Config
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.timestamps import NO_TIME
from streamreg.query.directory import SeriesDirectory
from streamreg.query.fleet_statistics import FleetSpread, find_uncertain
from streamreg.query.name_index import NameIndex, build_natural_key
from streamreg.query.replica import StateReplica
from streamreg.query.sort_keys import (
    FitColumn,
    ForecastColumn,
    KeyCache,
    ModelKeys,
    SortKeys,
)
from streamreg.stats.crossing import CrossingState
from streamreg.stats.inference import FitStatus

SortKey = Literal[
    "series", "nobs", "r_squared", "coefficient", "magnitude", "deviation", "crossing", "event_time"
]


class SeriesSelection(NamedTuple):
    """The filters and the sort order of a list."""

    search: str = ""
    status: FitStatus | None = None
    is_firing: bool = False
    sort_key: SortKey = "series"
    coefficient_index: int = 0
    is_descending: bool = False
    is_natural: bool = False
    is_uncertain_last: bool = False
    series_indices: Ints | None = None  # None for all


class SelectedSeries(NamedTuple):
    state: SeriesDirectory
    series_indices: Ints  # the first matches, in sort order
    match_count: int


class _Ranking(NamedTuple):
    """Series are sorted by tier, and then by key. A NaN key comes after every tier."""

    keys: Floats
    tiers: Mask | None = None  # True for the second tier


class SeriesSortIndex:
    """Thread-safe. A list solves only the series that changed since the last."""

    def __init__(self, config: Config, replica: StateReplica) -> None:
        self._config, self._replica = config, replica
        self.sort_keys = SortKeys(config, replica)
        self._name_indices = {False: NameIndex(), True: NameIndex(build_natural_key)}

    @contextmanager
    def select_series(
        self, model: str, selection: SeriesSelection, limit: int | None
    ) -> Iterator[SelectedSeries]:
        """Yield the first `limit` matches. The replica is locked until the context exits."""
        keys, name_index = self.sort_keys.models[model], self._name_indices[selection.is_natural]
        caches = _list_caches(keys, selection)
        with self.sort_keys.lock:
            with self._replica.scan() as state:
                name_changes = name_index.read_changes(state.series_index)
            name_index.apply_changes(name_changes)
            name_index.find_matches(selection.search)
            # Commits are published between these batches, so the next pass covers what they change.
            for cache, may_defer in caches.items():
                self.sort_keys.refresh_cache(model, cache, may_defer=may_defer)
            with self._replica.scan() as state:
                for cache, may_defer in caches.items():
                    self.sort_keys.refresh_cache(model, cache, may_defer=may_defer, must_defer=True)
                name_index.apply_changes(name_index.read_changes(state.series_index))
                reader, matches = state.readers[model], name_index.find_matches(selection.search)
                matches = matches[reader.has_observations[matches]]
                if selection.series_indices is not None:
                    matches = matches[np.isin(matches, selection.series_indices)]
                if selection.is_firing:
                    matches = matches[reader.count_firing(matches) > 0]
                if selection.status is not None:
                    statuses = keys.statuses.values[matches, FitColumn.STATUS]
                    matches = matches[statuses == selection.status]
                if selection.sort_key == "series":
                    sorted_matches = (matches[::-1] if selection.is_descending else matches)[:limit]
                else:
                    ranking = self._rank_matches(model, selection, matches, reader.has_observations)
                    sorted_matches = matches[_sort_ranking(ranking, selection.is_descending, limit)]
                yield SelectedSeries(state, sorted_matches, len(matches))

    def _rank_matches(
        self, model: str, selection: SeriesSelection, matches: Ints, has_observations: Mask
    ) -> _Ranking:
        keys = self.sort_keys.models[model]
        match selection.sort_key:
            case "event_time":
                times_ns = keys.event_times.values[matches]
                # A float keeps every microsecond of a date.
                return _Ranking(np.where(times_ns == NO_TIME, np.nan, times_ns // 1000))
            case "crossing":
                model_config = self._config.models[model]
                assert model_config.threshold
                is_time = model_config.threshold.build_spec(model_config.formula).unit_ns
                forecasts = keys.forecasts.values[matches]
                return _rank_forecasts(forecasts, bool(is_time), selection.is_descending)
            case "nobs":
                return _Ranking(keys.fits.values[matches, FitColumn.NOBS])
        return _rank_fits(keys, selection, matches, has_observations)


def _list_caches(keys: ModelKeys, selection: SeriesSelection) -> dict[KeyCache, bool]:
    """Return the caches that `selection` reads, and whether each one's refresh may be deferred."""
    caches = {} if selection.status is None else {keys.statuses: False}
    match selection.sort_key:
        case "series":
            return caches
        case "event_time":
            return caches | {keys.event_times: False}
        case "crossing":
            return caches | {keys.forecasts: True}
    return caches | {keys.fits: selection.is_uncertain_last and keys.fits not in caches}


def _rank_forecasts(forecasts: Floats, is_time: bool, is_descending: bool) -> _Ranking:
    """Dates compare across series. Counts of cycles do not, so those go by what remains."""
    keys = forecasts[:, ForecastColumn.POSITION if is_time else ForecastColumn.DISTANCE]
    is_reached = forecasts[:, ForecastColumn.STATE] == CrossingState.REACHED
    # Such a line crossed before its first row.
    keys = np.where(is_reached & np.isnan(keys), np.finfo(np.float64).min, keys)
    return _Ranking(keys, is_reached == is_descending)


def _rank_fits(
    keys: ModelKeys, selection: SeriesSelection, matches: Ints, has_observations: Mask
) -> _Ranking:
    """Filters do not change the fleet with which a series is compared."""
    fleet_indices = np.flatnonzero(has_observations) if selection.is_uncertain_last else matches
    estimates, std_errors = keys.get_estimates(fleet_indices, selection.coefficient_index)
    values = estimates
    if selection.sort_key == "r_squared":
        values = keys.fits.values[fleet_indices, FitColumn.R_SQUARED]
    elif selection.sort_key == "magnitude":
        values = np.abs(estimates)
    if not selection.is_uncertain_last:
        return _Ranking(values)
    positions = has_observations.cumsum()[matches] - 1
    distances = estimates
    if selection.sort_key in ("coefficient", "deviation"):
        spread = FleetSpread.from_estimates(estimates)
        distances = estimates - spread.median
        if selection.sort_key == "deviation":
            values = np.abs(spread.compute_deviations(estimates))
    df = keys.fits.values[fleet_indices, FitColumn.DF]
    return _Ranking(values[positions], find_uncertain(distances, std_errors, df)[positions])


def _sort_ranking(ranking: _Ranking, is_descending: bool, limit: int | None) -> Ints:
    """Return the first `limit` positions. Ties keep their order, so all instances agree."""
    is_undefined = np.isnan(ranking.keys)
    keys = np.where(is_undefined, 0.0, -ranking.keys if is_descending else ranking.keys)
    tiers = np.where(is_undefined, 2, 0 if ranking.tiers is None else ranking.tiers)
    parts, remaining_count = [], len(keys) if limit is None else limit
    for tier in range(3):
        positions = np.flatnonzero(tiers == tier)
        if remaining_count < len(positions):
            last_key = np.partition(keys[positions], remaining_count)[remaining_count]
            positions = positions[keys[positions] <= last_key]
        parts.append(positions[np.argsort(keys[positions], kind="stable")[:remaining_count]])
        remaining_count -= len(parts[-1])
    return np.concatenate(parts)
