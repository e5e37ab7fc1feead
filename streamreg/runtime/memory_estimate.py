"""Estimates an instance's peak memory from its configuration, once every series is mature."""

import math
from typing import NamedTuple

from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.shared.spec import MAX_HISTORY_BYTES, MAX_WAITING_BYTES
from streamreg.pipeline.specs import ModelSpec
from streamreg.state.schema.closed_windows import CLOSED_WINDOW_TABLE
from streamreg.state.schema.forecasts import HISTORY_TABLE
from streamreg.state.schema.pipeline import MODEL_WINDOW
from streamreg.state.schema.pooling import SOURCE_CLOCK_TABLE, SOURCE_ROW_TABLE
from streamreg.state.schema.shared import READING_TABLE
from streamreg.state.store import SeriesStateStore
from streamreg.state.tables import SERIES_TABLE, ModelTables
from streamreg.windows.row_chunks import CHUNK_ROW_COUNT
from streamreg.windows.spec import DEFAULT_CLOSED_WINDOW_COUNT

# The interpreter and its libraries, the workers, and the input and the commit in flight.
FIXED_BYTES = 550 * 10**6
# The scores of two commits, and their records in the producer's queue.
_SCORE_PUBLISHING_BYTES = 160 * 10**6
_ALERT_HISTORY_BYTES = 45 * 10**6  # once it is full, and has been queried
# A smaller limit still takes some series, since only a backlog needs all of FIXED_BYTES.
_MIN_STATE_FRACTION = 0.05
# Pre-images, before-images and the pages of a commit take as much as the state, up to this.
_MAX_COPY_BYTES = 220 * 10**6
_DEFAULT_NAME_BYTES, _NAME_COPY_COUNT = 24, 4
# For each series: its name and hash buckets, and for queries another copy and the sort keys.
_INDEX_BYTES, _QUERY_INDEX_BYTES = 100, 200
# For each series of a model: page ids, list endpoints, timers, and the first rows that are held.
_MODEL_OVERHEAD_BYTES = 500
# For each list node: its links and its page id.
_NODE_OVERHEAD_BYTES = 90
# Closed windows, unless `history` fixes their number, take at most this and this share of a limit.
_MAX_CLOSED_WINDOW_BYTES, _MAX_CLOSED_WINDOW_FRACTION = 256 * 10**6, 0.1


class MemoryEstimate(NamedTuple):
    """The memory of an instance that owns every shard, which is the most that any needs."""

    fixed_bytes: int
    series_bytes: int  # for each series, with every segment, pane and row of its windows filled
    closed_window_bytes: int = 0  # of one closed window of each model whose count is adaptive

    def get_state_bytes(self, series_count: int, limit_bytes: int | None) -> int:
        window_count = self.count_closed_windows(series_count, limit_bytes)
        return series_count * (self.series_bytes + window_count * self.closed_window_bytes)

    def get_total_bytes(self, series_count: int, limit_bytes: int | None = None) -> int:
        state_bytes = self.get_state_bytes(series_count, limit_bytes)
        return self.fixed_bytes + state_bytes + min(state_bytes, _MAX_COPY_BYTES)

    def count_closed_windows(self, series_count: int, limit_bytes: int | None) -> int:
        """Return how many a series may keep in each model whose count is adaptive."""
        fleet_bytes = max(series_count * self.closed_window_bytes, 1)
        budget_bytes = self._get_closed_window_budget(limit_bytes)
        return min(budget_bytes // fleet_bytes, DEFAULT_CLOSED_WINDOW_COUNT)

    def get_max_series_count(self, limit_bytes: int) -> int:
        free_bytes = limit_bytes - self.fixed_bytes - self._get_closed_window_budget(limit_bytes)
        state_bytes = free_bytes - min(free_bytes // 2, _MAX_COPY_BYTES)
        return max(state_bytes, int(_MIN_STATE_FRACTION * limit_bytes)) // self.series_bytes

    def with_name_bytes(self, name_bytes: int) -> MemoryEstimate:
        """Return the estimate for series names of this mean length."""
        extra_bytes = _NAME_COPY_COUNT * max(name_bytes - _DEFAULT_NAME_BYTES, 0)
        return self._replace(series_bytes=self.series_bytes + extra_bytes)

    def _get_closed_window_budget(self, limit_bytes: int | None) -> int:
        if not self.closed_window_bytes:
            return 0
        share_bytes = _MAX_CLOSED_WINDOW_FRACTION * (limit_bytes or math.inf)
        return int(min(share_bytes, _MAX_CLOSED_WINDOW_BYTES))


def estimate_memory(config: Config) -> MemoryEstimate:
    """Return the estimate for `config`, in which every series has every model."""
    spec = build_pipeline_spec(config)
    processor = StreamProcessor(spec)
    models = processor.store.models
    series_bytes = _INDEX_BYTES + (_QUERY_INDEX_BYTES if config.keeps_replica else 0)
    series_bytes += sum(_get_model_bytes(spec.models[name], models[name]) for name in models)
    scorers = (operator.fit_stage.scorer for operator in processor.operators.values())
    series_bytes += sum(scorer.cache_bytes for scorer in scorers if scorer)
    fixed_bytes = FIXED_BYTES + (_SCORE_PUBLISHING_BYTES if config.scored_models else 0)
    if side_stores := processor.store.side_stores:
        fixed_bytes += MAX_HISTORY_BYTES + MAX_WAITING_BYTES
        series_bytes += sum(map(_get_replica_bytes, side_stores))
    if config.http:
        has_alerts = any(model.alerts for model in config.models.values())
        fixed_bytes += config.http.recent_megabytes * 10**6 + has_alerts * _ALERT_HISTORY_BYTES
    closed_window_bytes = sum(
        models[name].by_name[CLOSED_WINDOW_TABLE].row_bytes + _NODE_OVERHEAD_BYTES
        for name, model in spec.models.items()
        if model.window.is_count_adaptive
    )
    return MemoryEstimate(fixed_bytes, series_bytes, closed_window_bytes)


def _get_model_bytes(spec: ModelSpec, tables: ModelTables) -> int:
    window, window_node_count = spec.window, _count_window_nodes(spec)
    node_counts = {
        MODEL_WINDOW: window_node_count,
        CLOSED_WINDOW_TABLE: 0 if window.is_count_adaptive else window.closed_window_count,
        HISTORY_TABLE: window_node_count if window.kind == "tumbling" else 1,
        # Each device is a source of one pooled series.
        SOURCE_ROW_TABLE: 1,
        SOURCE_CLOCK_TABLE: 1,
    }
    list_bytes = sum(
        node_counts.get(name, 0) * (table.row_bytes + _NODE_OVERHEAD_BYTES)
        for name, table in tables.by_name.items()
    )
    return tables.by_name[SERIES_TABLE].row_bytes + _MODEL_OVERHEAD_BYTES + list_bytes


def _get_replica_bytes(store: SeriesStateStore) -> int:
    """Return the least size of a shared field's replica. There are at most as many as series."""
    (tables,) = store.models.values()
    row_bytes = tables.series.row_bytes + tables.by_name[READING_TABLE].row_bytes
    return row_bytes + _INDEX_BYTES + _MODEL_OVERHEAD_BYTES + _NODE_OVERHEAD_BYTES


def _count_window_nodes(spec: ModelSpec) -> int:
    """Return the number of list nodes of a full window."""
    window = spec.window
    match window.kind:
        case "sliding":
            return window.length // window.step_ns + 1
        case "tumbling":
            return math.ceil(spec.lateness_ns / window.length) + 1
        case "rows":
            return math.ceil(window.length / CHUNK_ROW_COUNT) + 1
    return 0
