"""The alert state machine: inactive, pending and firing, with hysteresis on recovery."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.alerts.empty_windows import NO_EMPTY_WINDOWS, EmptyWindows
from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.windows.base import NO_INDICES

_FIRED, _RESOLVED = 1, -1  # transition codes; 0 is no transition


class Signal(NamedTuple):
    """A detector's samples, in time order within each series.

    A sample may be neither breached nor recovered: it is then in the hysteresis band.
    """

    series_indices: Ints
    start_times_ns: Ints  # of the interval that the sample covers
    event_times_ns: Ints
    values: Floats
    is_breached: Mask
    is_recovered: Mask
    details: Any = None  # the rule's own table, with a row for each sample
    source_indices: Ints | None = (
        None  # of each sample's row or fit, unless it is a silence or a crossing
    )


_NO_FLAGS = np.zeros(0, np.bool_)
NO_SIGNAL = Signal(NO_INDICES, NO_INDICES, NO_INDICES, np.zeros(0), _NO_FLAGS, _NO_FLAGS)


class AlertTransitions(NamedTuple):
    """Transitions to firing, or to resolved where `is_firing` is false."""

    series_indices: Ints
    event_times_ns: Ints
    values: Floats
    is_firing: Mask
    is_window_empty: Mask  # If so, no sample caused it: it has the last value, and no details.
    details: Any = None  # as in `Signal`
    sample_indices: Ints = NO_INDICES  # in the signal; negative if the window is empty


class _AlertState(NamedTuple):
    is_pending: Mask
    is_firing: Mask
    direction: Ints  # only from formats 1 and 2: the sign of the trend when a crossing last fired
    transition_time_ns: Ints  # when the alert became pending, or fired
    value: Floats  # of the latest sample while firing


class _ValueTimeState(NamedTuple):
    time_since_firing_ns: Ints


class _ValueTimes:
    """When each firing alert's value was sampled. Without it, that is when the alert fired."""

    def __init__(self) -> None:
        self.series_state = _ValueTimeState(np.zeros(0, np.int64))


class AlertStateMachine:
    """The state of one alert rule for every series.

    An alert fires once its signal has been breached for `pending_duration_ns`, and resolves at the
    first recovered sample. An empty window resolves it too, and cancels a pending one.
    """

    def __init__(self, pending_duration_ns: int) -> None:
        self._pending_duration_ns = pending_duration_ns
        flags, integers = np.zeros(0, np.bool_), np.zeros(0, np.int64)
        self.series_state = _AlertState(flags, flags, integers, integers, np.zeros(0))
        self.value_times = _ValueTimes()

    def apply_signal(
        self, signal: Signal, empty_windows: EmptyWindows = NO_EMPTY_WINDOWS
    ) -> AlertTransitions:
        """Apply `signal` and `empty_windows` in time order, and return the transitions."""
        # Uniform argument types let one compiled kernel serve every detector.
        samples = signal._replace(
            values=np.ascontiguousarray(signal.values), details=None, source_indices=None
        )
        empty_count = len(empty_windows.series_indices)
        series_indices = np.concatenate([empty_windows.series_indices, signal.series_indices])
        times_ns = np.concatenate([empty_windows.event_times_ns, signal.event_times_ns])
        order = np.argsort(times_ns, kind="stable") if empty_count else np.arange(len(times_ns))
        series_indices, sample_indices = series_indices[order], order - empty_count
        transitions, values = np.zeros(len(order), np.int64), np.empty(len(order))
        _apply_samples(
            self.series_state,
            self.value_times.series_state.time_since_firing_ns,
            self._pending_duration_ns,
            series_indices,
            sample_indices,
            samples,
            transitions,
            values,
        )
        indices = np.flatnonzero(transitions)
        details = signal.details and tables.ensure_capacity(signal.details, 1)
        return AlertTransitions(
            series_indices[indices],
            times_ns[order[indices]],
            values[indices],
            transitions[indices] == _FIRED,
            sample_indices[indices] < 0,
            details and tables.take_rows(details, np.maximum(sample_indices[indices], 0)),
            sample_indices[indices],
        )

    def get_firing_alerts(self, selected_series: Ints | None) -> AlertTransitions:
        """Return when each alert of these series, or else of all, fired, and its latest value."""
        state = self.series_state
        series_indices = np.flatnonzero(state.is_firing)
        if selected_series is not None:
            series_indices = series_indices[np.isin(series_indices, selected_series)]
        is_firing = state.is_firing[series_indices]
        return AlertTransitions(
            series_indices,
            state.transition_time_ns[series_indices],
            state.value[series_indices],
            is_firing,
            ~is_firing,
        )

    def deactivate_series(self, series_indices: Ints) -> None:
        """Make the alerts of these series neither pending nor firing, without a transition."""
        state = self.series_state
        state.is_pending[series_indices] = state.is_firing[series_indices] = False

    def get_value_times(self, series_indices: Ints) -> Ints:
        """Return the event time of the latest sample of each of these firing series."""
        elapsed_ns = self.value_times.series_state.time_since_firing_ns[series_indices]
        return self.series_state.transition_time_ns[series_indices] + elapsed_ns


@kernel
def _apply_samples(
    state: _AlertState,
    times_since_firing_ns: Ints,
    pending_duration_ns: int,
    series_indices: Ints,
    sample_indices: Ints,
    signal: Signal,
    transitions: Ints,
    values: Floats,
) -> None:
    """Fill `transitions` and `values` by step. A negative sample index is an empty window."""
    for step, series_index in enumerate(series_indices):
        sample = sample_indices[step]
        if sample < 0:
            transitions[step] = _RESOLVED if state.is_firing[series_index] else 0
            values[step] = state.value[series_index]
            state.is_pending[series_index] = state.is_firing[series_index] = False
            continue
        values[step], time_ns = signal.values[sample], signal.event_times_ns[sample]
        if state.is_firing[series_index]:
            state.value[series_index] = values[step]
            times_since_firing_ns[series_index] = time_ns - state.transition_time_ns[series_index]
            if signal.is_recovered[sample]:
                state.is_firing[series_index], transitions[step] = False, _RESOLVED
            continue
        is_breached = signal.is_breached[sample]
        if is_breached and not state.is_pending[series_index]:
            state.transition_time_ns[series_index] = signal.start_times_ns[sample]
        state.is_pending[series_index] = is_breached
        if is_breached and time_ns - state.transition_time_ns[series_index] >= pending_duration_ns:
            state.is_pending[series_index], state.is_firing[series_index] = False, True
            state.transition_time_ns[series_index], times_since_firing_ns[series_index] = time_ns, 0
            state.value[series_index] = values[step]
            transitions[step] = _FIRED
