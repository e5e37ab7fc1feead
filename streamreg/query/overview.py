"""Builds the summary of what needs attention in one model."""

import numpy as np

from streamreg.config.root import Config
from streamreg.core.arrays import Ints
from streamreg.core.durations import SECOND_NS
from streamreg.core.tables import take_rows
from streamreg.core.timestamps import format_timestamps
from streamreg.query import responses
from streamreg.query.attention import AttentionFinder, Deviations, Silences
from streamreg.query.name_index import build_natural_key
from streamreg.query.replica import StateReplica
from streamreg.query.sort_index import SeriesSelection, SeriesSortIndex
from streamreg.query.sort_keys import ForecastColumn
from streamreg.reporting.alert import Alert
from streamreg.reporting.snapshot import Crossing

# The newest alerts are chosen among those of this many series, which are spread over the fleet.
_MAX_EXAMINED_SERIES_COUNT = 256


class OverviewBuilder:
    """Thread-safe. Each section is read at its own moment."""

    def __init__(
        self,
        config: Config,
        replica: StateReplica,
        sort_index: SeriesSortIndex,
        finder: AttentionFinder,
    ) -> None:
        self._config, self._replica = config, replica
        self._sort_index, self._finder = sort_index, finder

    def summarize_model(self, model: str, limit: int) -> responses.ModelAttention:
        """Return the counts, and up to `limit` entries of each kind."""
        due_parts = self._finder.find_due(model)
        deviations, silences = self._finder.find_deviating(model), self._finder.find_quiet(model)
        firing_counts, alerts = self._list_newest_alerts(model, limit)
        return responses.ModelAttention(
            model=model,
            stream_time=format_timestamps(np.array([silences.stream_time_ns]))[0],
            stopped=silences.is_stopped,
            firing_by_rule=firing_counts,
            alerts=alerts,
            due_total=sum(map(len, due_parts)),
            due=[
                each
                for part in due_parts
                if len(part)
                for each in self._list_due(model, part, limit)
            ],
            deviating_total=len(deviations.series_indices),
            deviating=self._list_deviating(model, deviations, limit),
            quiet_total=len(silences.series_indices),
            quiet=self._list_quiet(model, silences, limit),
        )

    def _list_newest_alerts(self, model: str, limit: int) -> tuple[dict[str, int], list[Alert]]:
        with self._replica.scan() as state:
            reader = state.readers[model]
            counts = reader.count_firing_by_rule()
            series_indices = np.flatnonzero(reader.entries.is_firing.any(axis=1))
            series_indices = series_indices[reader.has_observations[series_indices]]
            stride = len(series_indices) // (_MAX_EXAMINED_SERIES_COUNT + 1) + 1
            alerts = reader.list_firing_alerts(
                series_indices[::stride], self._replica.kafka_time_ns
            )
        alerts.sort(key=lambda alert: (build_natural_key(alert.series.encode()), alert.alert))
        alerts.sort(key=lambda alert: (alert.event_time or "").removesuffix("Z"), reverse=True)
        return counts, alerts[:limit]

    def _list_due(self, model: str, due_indices: Ints, limit: int) -> list[responses.DueSeries]:
        selection = SeriesSelection(
            sort_key="crossing", is_natural=True, series_indices=due_indices
        )
        with self._sort_index.select_series(model, selection, limit) as selected:
            forecasts = self._sort_index.sort_keys.models[model].forecasts.values
            distances = forecasts[selected.series_indices, ForecastColumn.DISTANCE].tolist()
            snapshots = list(selected.state.readers[model].iter_snapshots(selected.series_indices))
        return [
            responses.DueSeries(each.series, each.event_time, each.crossing, distance)
            for each, distance in zip(snapshots, distances, strict=True)
            if isinstance(each.crossing, Crossing)
        ]

    def _list_deviating(
        self, model: str, deviations: Deviations, limit: int
    ) -> list[responses.DeviatingSeries]:
        positions, names = self._name_first_series(model, deviations.series_indices, limit)
        terms = self._config.models[model].formula.coefficient_names
        columns = (column.tolist() for column in take_rows(deviations, positions)[1:])
        return [
            responses.DeviatingSeries(name, terms[index], *figures)
            for name, index, *figures in zip(names, *columns, strict=True)
        ]

    def _list_quiet(
        self, model: str, silences: Silences, limit: int
    ) -> list[responses.QuietSeries]:
        positions, names = self._name_first_series(model, silences.series_indices, limit)
        times_ns = silences.event_times_ns[positions]
        return list(
            map(
                responses.QuietSeries,
                names,
                format_timestamps(times_ns),
                ((float(silences.stream_time_ns) - times_ns) / SECOND_NS).tolist(),
                (silences.intervals_ns[positions] / SECOND_NS).tolist(),
                strict=True,
            )
        )

    def _name_first_series(
        self, model: str, series_indices: Ints, limit: int
    ) -> tuple[Ints, list[str]]:
        """Return the positions and the names of the first `limit` series that still exist."""
        with self._replica.read() as state:
            has_fit = state.readers[model].has_observations[series_indices]
            positions = np.flatnonzero(has_fit)[:limit]
            return positions, state.series_index.decode_names(series_indices[positions])
