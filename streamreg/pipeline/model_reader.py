"""Reads one model's state as results, snapshots and alerts."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import UNSET

from streamreg.alerts.detectors.fit_signals import EvaluatedFits
from streamreg.alerts.evaluator import AlertEvent
from streamreg.core.arrays import Ints, Mask
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.baseline_builder import build_baselines
from streamreg.pipeline.crossing_builder import build_crossings
from streamreg.pipeline.fit_stage import FitStage, WindowContents
from streamreg.pipeline.query_state import QueryState
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.watermarks import SeriesIngestionTime
from streamreg.reporting.alert import Alert
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import SCHEMA_VERSION, OutOfSample, Snapshot
from streamreg.reporting.snapshot_builder import SnapshotBuilder, build_structs
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.stats.moments import Moments

_MAX_SNAPSHOT_BATCH_SIZE = 2000


class SeriesNames(Protocol):
    def decode_names(self, series_indices: Ints) -> list[str]: ...


class ModelReader:
    """The read-only interface of a model. No method changes state."""

    def __init__(
        self,
        spec: ModelSpec,
        stage: FitStage,
        series_index: SeriesNames,
        ingestion_time: SeriesIngestionTime,
    ) -> None:
        self._spec, self._stage, self._series_index = spec, stage, series_index
        self._ingestion_time = ingestion_time
        self.snapshot_batch_size = min(stage.max_accumulator_count, _MAX_SNAPSHOT_BATCH_SIZE)
        self.query_state = QueryState(stage, ingestion_time)
        self.change_listener: Callable[[Ints], None] | None = None

    def preserve_series(self, series_indices: Ints) -> None:
        """Keep the committed state of these distinct series for queries.

        Call it before any change to their fits, forecasts, alerts or ingestion times.
        """
        if self.change_listener and len(series_indices):
            self.change_listener(series_indices)

    @property
    def has_observations(self) -> Mask:
        """By series index, whether the model has a fit. It may be longer than the index."""
        return self._stage.aggregator.series_state.has_observations

    def get_results(self, series_indices: Ints) -> RegressionResults:
        """Return the current fits, which hold a copy of the state."""
        return self._stage.aggregator.get_results(series_indices)

    def get_moments(self, series_indices: Ints) -> Moments:
        """Return a copy of only what classical estimates need."""
        return self._stage.window.get_moments(series_indices)

    def iter_snapshots(
        self, series_indices: Ints, builder: SnapshotBuilder | None = None
    ) -> Iterator[Snapshot]:
        """Yield the current snapshots, in bounded memory. The state must not change meanwhile.

        `builder` asks for another confidence level or other tests than the configured ones.
        """
        for start in range(0, len(series_indices), self.snapshot_batch_size):
            batch = series_indices[start : start + self.snapshot_batch_size]
            yield from self.read_snapshots(batch, builder)

    def read_snapshots(
        self, series_indices: Ints, builder: SnapshotBuilder | None = None
    ) -> SnapshotSequence:
        """Return the current snapshots of at most `snapshot_batch_size` series, as a copy."""
        windows = self._stage.get_current_windows(series_indices)
        return self.build_window_snapshots(windows, builder, **self._read_fields(series_indices))

    def build_window_snapshots(
        self,
        windows: WindowContents,
        builder: SnapshotBuilder | None = None,
        **columns: Iterable[Any],
    ) -> SnapshotSequence:
        """Return snapshots that no later change of the state affects.

        `columns` has any fields that belong to a series and not to a window, such as `baseline`.
        """
        builder = builder or self._spec.snapshot_builder
        series_indices, results, forecasts = windows
        names = self._series_index.decode_names(series_indices)
        if forecasts and (threshold := self._spec.threshold):
            level = builder.confidence_level
            columns["crossing"] = build_crossings(forecasts, results.moments, threshold, level)
        if history := self._stage.restart_history:
            columns["restart"] = history.list_restarts(series_indices)
        build_batch = functools.partial(builder.build_batch, results, names, **columns)
        return SnapshotSequence([build_batch], len(names))

    def build_alerts(self, events: Sequence[AlertEvent]) -> list[Alert]:
        """Return the record to publish for each event."""
        if not events:
            return []
        names = self._series_index.decode_names(np.array([each.series_index for each in events]))
        times = format_timestamps(np.array([event.event_time_ns for event in events]))
        return [
            Alert(
                SCHEMA_VERSION,
                self._spec.name,
                name,
                time,
                event.alert_name,
                "firing" if event.is_firing else "resolved",
                event.kind,
                event.value,
                event.limit,
                f"{name}: {event.message}",
                **event.extra_fields,
            )
            for event, name, time in zip(events, names, times, strict=True)
        ]

    def list_firing_alerts(
        self, series_indices: Ints | None = None, kafka_time_ns: int | None = None
    ) -> list[Alert]:
        """Return the firing alerts of these series, or else of all, with current figures.

        A silence is measured up to `kafka_time_ns`.
        """
        events = self._stage.alerts.list_current(
            series_indices,
            self._get_current_fits,
            lambda indices: self._ingestion_time.measure_idle_times(indices, kafka_time_ns),
            kafka_time_ns,
        )
        alerts = self.build_alerts(events)
        times = format_timestamps(np.array([event.value_time_ns for event in events], np.int64))
        for alert, time in zip(alerts, times, strict=True):
            alert.value_time = time
        return alerts

    def _read_fields(self, series_indices: Ints) -> dict[str, Iterable[Any]]:
        """Return a column for each snapshot field that belongs to a series, and not to a window."""
        stage, columns = self._stage, dict[str, Iterable[Any]]()
        if stage.prequential:
            row_counts, rmse, bias = stage.prequential.get_error_statistics(series_indices)
            errors = build_structs(OutOfSample, nobs=row_counts, rmse=rmse, bias=bias)
            columns["out_of_sample"] = errors
        if baseline := stage.alerts.baseline:
            columns["baseline"] = build_baselines(
                baseline, series_indices, self._spec.formula, stage.level_columns
            )
        if counts := stage.alerts.count_unscored_rows(series_indices):
            columns["unscored_rows"] = [counts.get(i, UNSET) for i in range(len(series_indices))]
        return columns

    def _get_current_fits(self, series_indices: Ints) -> EvaluatedFits:
        times_ns = self._stage.aggregator.series_state.max_event_time_ns[series_indices]
        moments, has_intercept = self.get_moments(series_indices), self._spec.formula.intercept
        forecasts = None
        if forecaster := self._stage.forecaster:
            forecasts = forecaster.compute_forecasts(series_indices, times_ns, moments)
        return EvaluatedFits.from_moments(
            series_indices, times_ns, moments, has_intercept, forecasts
        )
