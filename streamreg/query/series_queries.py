"""Answers the queries of one series from the replica of committed state."""

from streamreg.config.root import Config
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.timestamps import format_timestamps
from streamreg.query import charts, responses
from streamreg.query.history_cache import HistoryCache
from streamreg.query.lookup import find_series, get_freshness, get_model_config
from streamreg.query.replica import StateReplica
from streamreg.query.requests import PredictionRequest, SnapshotRequest
from streamreg.query.series_details import build_series_details
from streamreg.query.series_responses import Recent, SeriesHistory
from streamreg.query.timeline import build_timeline
from streamreg.reporting.series_results import SeriesResults
from streamreg.reporting.snapshot import Snapshot
from streamreg.reporting.summary import format_summary

_MAX_SMALL_WINDOW_COST = 2**16  # rows times the squared number of variables
_ROWS_PER_PANE_MERGE = 8  # Merging a pane takes about as long as accumulating this many rows.


class SeriesQueries:
    """Thread-safe. It blocks and raises as `QueryService` does."""

    def __init__(self, config: Config, replica: StateReplica, history_cache: HistoryCache) -> None:
        self._config, self._replica, self._history_cache = config, replica, history_cache

    def has_small_window(self, model: str) -> bool:
        """Return whether a snapshot of `model` takes at most a few milliseconds."""
        model_config = get_model_config(self._config, model)
        window = model_config.window
        pane_count = window.length // window.step_ns if window.step_ns else 0
        row_count = window.length if window.kind == "rows" else pane_count * _ROWS_PER_PANE_MERGE
        return row_count * len(model_config.formula.variables) ** 2 <= _MAX_SMALL_WINDOW_COST

    def get_snapshot(
        self, model: str, series: str, request: SnapshotRequest
    ) -> tuple[Snapshot, responses.Freshness]:
        builder = request.create_snapshot_builder(model, get_model_config(self._config, model))
        with self._replica.read() as state:
            series_indices = find_series(state, model, series)
            snapshots = state.readers[model].read_snapshots(series_indices, builder)
            freshness = responses.Freshness(**get_freshness(self._replica))
        (snapshot,) = snapshots
        return snapshot, freshness

    def predict(
        self, model: str, series: str, request: PredictionRequest
    ) -> tuple[responses.Prediction, responses.Freshness]:
        with self._replica.read() as state:
            results = state.readers[model].get_results(find_series(state, model, series))
            freshness = responses.Freshness(**get_freshness(self._replica))
        assert results.max_event_times_ns is not None
        prediction = responses.Prediction(
            **vars(results.predict(request.values, request.confidence_level).select_point(0)),
            confidence_level=request.confidence_level,
            model=model,
            series=series,
            status=results.status_names[0],
            event_time=format_timestamps(results.max_event_times_ns)[0],
        )
        return prediction, freshness

    def get_history(self, model: str, series: str) -> SeriesHistory:
        """Return the past fits of a series, which are computed from its stored state alone."""
        builder = get_model_config(self._config, model).create_snapshot_builder(model)
        with self._replica.read() as state:
            copy = state.readers[model].copy_series(find_series(state, model, series))
            freshness = get_freshness(self._replica)
        timeline, snapshot = build_timeline(copy, builder), copy.snapshot
        return SeriesHistory(
            model=model,
            series=series,
            window=snapshot.window,
            confidence_level=snapshot.confidence_level,
            reference=timeline.reference,
            points=timeline.points,
            restart=snapshot.restart,
            **freshness,
        )

    def get_recent(self, model: str, series: str) -> Recent:
        """Return the dashboard's data for a series, and give it priority in the history cache."""
        model_config = get_model_config(self._config, model)
        with self._replica.read() as state:
            reader = state.readers[model]
            series_indices = find_series(state, model, series)
            copy, freshness = reader.copy_series(series_indices), get_freshness(self._replica)
            forecasts = reader.compute_forecasts(series_indices) if model_config.threshold else None
            alerts = reader.list_firing_alerts(series_indices, self._replica.kafka_time_ns)
            points = self._history_cache.get_points(state, model, series)
        timeline = build_timeline(copy, model_config.create_snapshot_builder(model))
        # A commit's points become visible just before its fits do.
        points = points[points[:, 0] <= timeline.event_times_ns[-1] / MILLISECOND_NS]
        is_in_window = charts.find_window_points(model_config, copy, points)
        summary = format_summary(SeriesResults(model_config.formula, copy.results))
        return Recent(
            snapshot=copy.snapshot,
            alerts=alerts,
            summary=str(summary.strip("\n")),
            points=charts.build_points(model_config, copy, points, is_in_window),
            curve=charts.build_curve(model_config, copy, points[is_in_window], timeline),
            history=charts.build_coefficient_histories(timeline),
            details=build_series_details(model_config, copy.results, forecasts, points),
            **freshness,
        )
