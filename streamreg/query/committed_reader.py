"""Reads one model's committed series, whichever store has each."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.core.timestamps import NO_TIME
from streamreg.pipeline.fit_stage import FitStage
from streamreg.pipeline.model_reader import ModelReader
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.watermarks import SeriesIngestionTime
from streamreg.query.locks import BigReaderLock
from streamreg.query.model_view import ModelView
from streamreg.query.series_copy import SeriesCopy, copy_series
from streamreg.query.store_view import SeriesEntries, StoreView
from streamreg.reporting.alert import Alert
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import Snapshot
from streamreg.reporting.snapshot_builder import SnapshotBuilder
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.state.series_index import SeriesIndex
from streamreg.stats.crossing import Forecasts
from streamreg.stats.moments import Moments, allocate_moments, merge_moments

_MAX_BATCH_LIST_BYTES = 8 * 2**20

# For some series, yields each view that has any, with their positions among those series.
type ViewFinder = Callable[[Ints], Mapping[StoreView, Ints]]


class CommittedReader:
    """The queries of `ModelReader`, by directory index. Callers hold the replica's lock.

    It copies the requested series to a scratch store and computes there, so a slow query does not
    delay the task. Every series whose state is requested must have a fit. A scan holds the lookup
    lock too while it uses that store.
    """

    def __init__(
        self,
        spec: ModelSpec,
        series_index: SeriesIndex,
        find_views: ViewFinder,
        lock: BigReaderLock,
    ) -> None:
        self._spec, self._series_index, self._find_views = spec, series_index, find_views
        self._scratch_lock = lock.lookup
        self._scratch_names = _ScratchNames(series_index)
        self._scratch_stage = FitStage(spec)
        self._scratch = ModelReader(
            spec, self._scratch_stage, self._scratch_names, SeriesIngestionTime()
        )
        self.rule_names = self._scratch.query_state.rule_names  # the columns of `entries.is_firing`
        state, no_flags, no_indices = self._scratch.query_state, np.zeros(0, bool), np.zeros(0, int)
        self.entries = SeriesEntries(
            no_flags,
            no_flags,
            no_indices,
            no_indices,
            state.get_firing_flags(no_indices),
            state.get_stream_times(no_indices),
        )

    @property
    def has_observations(self) -> Mask:
        """By series index, whether the model has a fit. It may be longer than the index."""
        return self.entries.has_observations

    def find_series(self, name: str) -> int | None:
        """Return the index of the series `name`, or None if the model has no fit for it."""
        series_index = self._series_index.find_index(name)
        has_fit = series_index is not None and self.has_observations[series_index]
        return series_index if has_fit else None

    def count_firing(self, series_indices: Ints) -> Ints:
        """Return the number of firing alerts of each of these series."""
        counts: Ints = self.entries.is_firing[series_indices].sum(axis=1)
        return counts

    def count_firing_by_rule(self) -> dict[str, int]:
        """Return the number of series for which each rule is firing."""
        rules = zip(self.rule_names, self.entries.is_firing.T, strict=True)
        return {name: int(np.count_nonzero(is_firing)) for name, is_firing in rules}

    def split_batches(self, series_indices: Ints) -> list[slice]:
        """Return consecutive slices of `series_indices` whose windows are small enough to copy."""
        if len(series_indices) < 2 or not self._scratch.query_state.pools:
            return [slice(None)] if len(series_indices) else []
        sizes = np.empty(len(series_indices), np.int64)
        for view, positions, store_indices in self._locate_series(series_indices):
            sizes[positions] = view.estimate_list_bytes(store_indices)
        starts = np.flatnonzero(np.diff(sizes.cumsum() // _MAX_BATCH_LIST_BYTES, prepend=-1))
        return list(map(slice, starts, [*starts[1:], None], strict=True))

    def get_results(self, series_indices: Ints) -> RegressionResults:
        """Return the fits of one batch, which hold a copy of the state."""
        with self._load_scratch(series_indices) as rows:
            return self._scratch.get_results(rows)

    def get_moments(self, series_indices: Ints) -> Moments:
        """Return a copy of only what the classical estimates of one batch need."""
        # A sorted list reads these of every series that changed, so it avoids the scratch store.
        window = self._spec.window
        if not (window.step_ns or self._scratch.query_state.window.moments_path_prefix):
            with self._load_scratch(series_indices) as rows:
                return self._scratch.get_moments(rows)
        moments = allocate_moments(len(series_indices), len(self._spec.formula.variables))
        for view, positions, store_indices in self._locate_series(series_indices):
            if window.step_ns:
                pane_count = window.length // window.step_ns
                panes, list_indices = view.copy_pane_moments(store_indices, pane_count)
                merge_moments(moments, positions[list_indices], panes)
            elif len(positions) == len(series_indices):
                return view.copy_series_moments(store_indices)
            else:
                for column, part in zip(
                    moments, view.copy_series_moments(store_indices), strict=True
                ):
                    column[positions] = part
        return moments

    def get_max_event_times(self, series_indices: Ints) -> Ints:
        """Return the event time of each series' newest row, without copying its window."""
        times_ns = np.empty(len(series_indices), np.int64)
        for view, positions, store_indices in self._locate_series(series_indices):
            times_ns[positions] = view.copy_max_event_times(store_indices)
        return times_ns

    def compute_forecasts(self, series_indices: Ints) -> Forecasts:
        """Return the forecasts of one batch, as in its snapshots. The model has a threshold."""
        forecaster = self._scratch_stage.forecaster
        assert forecaster
        with self._load_scratch(series_indices) as rows:
            times_ns = self._scratch.query_state.max_event_times_ns[rows]
            return forecaster.compute_forecasts(rows, times_ns, self._scratch.get_moments(rows))

    def copy_series(self, series_indices: Ints) -> SeriesCopy:
        """Return the snapshot of one series, with all that its history needs."""
        with self._load_scratch(series_indices) as rows:
            (snapshot,) = self._scratch.iter_snapshots(rows)
            ((view, _, store_indices),) = self._locate_series(series_indices)
            closed_fits = view.copy_closed_windows(store_indices)
            return copy_series(self._scratch_stage, rows, snapshot, closed_fits)

    def read_snapshots(
        self, series_indices: Ints, builder: SnapshotBuilder | None = None
    ) -> SnapshotSequence:
        """Return the snapshots of one batch, which need no lock as they are computed."""
        with self._load_scratch(series_indices) as rows:
            return self._scratch.read_snapshots(rows, builder)

    def iter_snapshots(
        self, series_indices: Ints, builder: SnapshotBuilder | None = None
    ) -> Iterator[Snapshot]:
        """Yield the snapshots. `builder` asks for another confidence level or other tests."""
        max_count = self._scratch.snapshot_batch_size
        for batch in self.split_batches(series_indices):
            indices = series_indices[batch]
            for start in range(0, len(indices), max_count):
                yield from self.read_snapshots(indices[start : start + max_count], builder)

    def list_firing_alerts(self, series_indices: Ints, kafka_time_ns: int | None) -> list[Alert]:
        """Return the firing alerts of these series. A silence is measured to `kafka_time_ns`."""
        series_indices = np.unique(series_indices[self.count_firing(series_indices) > 0])
        alerts = []
        for batch in self.split_batches(series_indices):
            is_present = self.entries.is_present[:, None]
            latest_ns = self.entries.stream_time_ns.max(axis=0, where=is_present, initial=NO_TIME)
            with self._load_scratch(series_indices[batch]) as rows:
                self._scratch.query_state.set_latest_stream_times(len(rows), latest_ns)
                alerts += self._scratch.list_firing_alerts(rows, kafka_time_ns)
        return alerts

    @contextmanager
    def _load_scratch(self, series_indices: Ints) -> Iterator[Ints]:
        """Lock the scratch store, fill it with these series, and yield their indices there."""
        with self._scratch_lock:
            yield self._replace_scratch_series(series_indices)

    def _replace_scratch_series(self, series_indices: Ints) -> Ints:
        state, rows = self._scratch.query_state, np.arange(len(series_indices))
        previous_rows = np.arange(len(self._scratch_names.series_indices))
        for pool in state.pools:
            pool.evict_nodes_before(previous_rows, np.full(len(previous_rows), np.iinfo(int).max))
            pool.ensure_capacity(len(rows), 0)
        if len(rows) >= len(state.has_observations):  # The last row is for the latest stream times.
            for component in state.components:
                component.series_state = tables.ensure_capacity(
                    component.series_state, len(rows) + 1
                )
        self._scratch_names.series_indices = series_indices
        for view, positions, store_indices in self._locate_series(series_indices):
            view.copy_series(store_indices, state, positions)
        return rows

    def _locate_series(self, series_indices: Ints) -> Iterator[tuple[ModelView, Ints, Ints]]:
        """Yield each view that has some of these series, with their positions and store indices."""
        for view, positions in self._find_views(series_indices).items():
            store_indices = self.entries.store_index[series_indices[positions]]
            yield view.models[self._spec.name], positions, store_indices


class _ScratchNames:
    """Names the rows of a scratch store, which are copies of `series_indices` of `directory`."""

    def __init__(self, directory: SeriesIndex) -> None:
        self._directory, self.series_indices = directory, np.zeros(0, np.int64)

    def decode_names(self, series_indices: Ints) -> list[str]:
        return self._directory.decode_names(self.series_indices[series_indices])
