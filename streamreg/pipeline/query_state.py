"""The part of a model's state that queries read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Ints, Mask
from streamreg.core.tables import list_columns
from streamreg.core.timestamps import NO_TIME
from streamreg.pipeline.fit_stage import FitStage
from streamreg.pipeline.watermarks import SeriesIngestionTime
from streamreg.state.linked_lists import LinkedListPool
from streamreg.state.tables import StatefulComponent


class QueryState:
    """The components and pools from which a `ModelReader` computes. The window's come first."""

    def __init__(self, stage: FitStage, ingestion_time: SeriesIngestionTime) -> None:
        self.window, self._aggregator, self._alerts = stage.window, stage.aggregator, stage.alerts
        self.components: list[StatefulComponent] = [
            stage.window,
            ingestion_time,
            *stage.list_components().values(),
        ]
        pools = stage.window.linked_lists, stage.forecaster.histories if stage.forecaster else None
        self.pools: list[LinkedListPool[Any]] = [pool for pool in pools if pool]
        self.closed_window_pool = stage.closed_window_log.pool if stage.closed_window_log else None
        self.rule_names = list(stage.alerts.get_firing_masks())

    @property
    def has_observations(self) -> Mask:
        return self._aggregator.series_state.has_observations

    @property
    def max_event_times_ns(self) -> Ints:
        return self._aggregator.series_state.max_event_time_ns

    def list_series_columns(self) -> list[NDArray[Any]]:
        """Return the arrays of every component. They are valid until the capacity next grows."""
        return list_columns([component.series_state for component in self.components])

    def get_firing_flags(self, series_indices: Ints) -> Mask:
        """Return, for each series and each of `rule_names`, whether it is firing."""
        flags = np.empty((len(series_indices), len(self.rule_names)), np.bool_)
        for column, is_firing in zip(
            flags.T, self._alerts.get_firing_masks().values(), strict=True
        ):
            column[:] = is_firing[series_indices]
        return flags

    def get_stream_times(self, series_indices: Ints) -> Ints:
        """Return, for each series and each silence rule, its last stream time or else NO_TIME."""
        states = [each.series_state for each in self._alerts.inactivity_detectors.values()]
        times_ns = np.empty((len(series_indices), len(states)), np.int64)
        for column, state in zip(times_ns.T, states, strict=True):
            is_started = state.is_started[series_indices]
            column[:] = np.where(is_started, state.stream_time_ns[series_indices], NO_TIME)
        return times_ns

    def set_latest_stream_times(self, spare_index: int, times_ns: Ints) -> None:
        """In a copy of a few series, let one unused row represent the latest of all series.

        Each silence rule measures gaps up to its entry in `times_ns`.
        """
        detectors = self._alerts.inactivity_detectors.values()
        for detector, time_ns in zip(detectors, times_ns, strict=True):
            state = detector.series_state
            state.is_started[:] = False
            state.is_started[spare_index], state.stream_time_ns[spare_index] = True, time_ns
