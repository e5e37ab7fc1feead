"""Estimates the bytes that mature series add to Kafka's logs, before replication.

The constants are rounded from benchmarks/writes.py, for readings with noise.
"""

import math
from typing import NamedTuple

from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.core.durations import SECOND_NS
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.specs import ModelSpec
from streamreg.runtime.commit_scheduler import MAX_COMMIT_INTERVAL_SECONDS
from streamreg.state.change_tracker import MAX_IMAGE_BYTES
from streamreg.state.schema.closed_windows import CLOSED_WINDOW_TABLE

_FLOAT_BYTES = 7.3  # compressed
_ROW_BYTES = 65  # a patch's name, times and counts, and its share of cleaning
_WHOLE_ROW_RATIO = 0.55  # compressed size over size in memory
_CLOSED_WINDOW_RATIO = 0.8  # the same, for a closed window that a series keeps
# The size of a patch, relative to that of a cumulative window.
_WINDOW_FACTORS = {"half_life": 1.6, "sliding": 1.1, "tumbling": 1.1, "rows": 0.25}
_SNAPSHOT_BYTES, _COEFFICIENT_BYTES = 130, 150  # with gzip
_SCORE_BYTES = 50  # with gzip
# For each commit, and for each partition that it writes to: headers and transaction markers.
_COMMIT_BYTES, _STATE_PARTITION_BYTES, _OUTPUT_PARTITION_BYTES = 1800, 1200, 700
_SCORE_PARTITION_BYTES = 270
# With `input.shared`, if a key has this many series and reports as often as each of them.
_SERIES_PER_KEY, _REPLICA_BYTES, _WAITING_CELL_BYTES = 20, 100, 10


class WriteRate(NamedTuple):
    state_bytes_per_second: float  # with offsets and the transaction log
    output_bytes_per_second: float
    score_bytes_per_second: float


def estimate_write_rate(
    config: Config, series_count: int, rows_per_second: float, shard_count: int
) -> WriteRate:
    """Return the rate for rows that are spread evenly, and that every model learns."""
    spec, output_seconds = build_pipeline_spec(config), config.output.every / SECOND_NS
    models = StreamProcessor(spec).store.models
    commit_rate = min(1 / min(output_seconds, MAX_COMMIT_INTERVAL_SECONDS), rows_per_second)
    changed_count = min(rows_per_second / commit_rate, series_count)  # in each commit
    partition_count = shard_count * -math.expm1(-changed_count / shard_count)
    snapshot_rate = min(rows_per_second, series_count / output_seconds)
    state_bytes, snapshot_bytes = float(_COMMIT_BYTES), 0
    for name, model in spec.models.items():
        row_bytes = models[name].series.row_bytes
        patch_count = min(changed_count, MAX_IMAGE_BYTES / row_bytes)
        state_bytes += patch_count * _estimate_patch_bytes(model)
        state_bytes += (changed_count - patch_count) * _WHOLE_ROW_RATIO * row_bytes
        state_bytes += partition_count * _STATE_PARTITION_BYTES
        if closed_windows := models[name].by_name.get(CLOSED_WINDOW_TABLE):
            closure_rate = min(rows_per_second, series_count * SECOND_NS / model.window.length)
            state_bytes += (
                closure_rate / commit_rate * _CLOSED_WINDOW_RATIO * closed_windows.row_bytes
            )
        if model.shared:
            replica_count = min(changed_count / _SERIES_PER_KEY * shard_count, series_count)
            state_bytes += replica_count * len(model.shared.screens) * _REPLICA_BYTES
            state_bytes += changed_count * _WAITING_CELL_BYTES * (len(model.inputs.fields) + 3)
        snapshot_bytes += _SNAPSHOT_BYTES + _COEFFICIENT_BYTES * len(model.formula.variables)
        snapshot_bytes += _COEFFICIENT_BYTES * (model.baseline is not None)
    batch_rate = min(commit_rate * partition_count, snapshot_rate)
    score_rate = rows_per_second * len(config.scored_models)
    score_batch_rate = min(commit_rate * partition_count, score_rate)
    return WriteRate(
        commit_rate * state_bytes,
        snapshot_rate * snapshot_bytes + batch_rate * _OUTPUT_PARTITION_BYTES,
        score_rate * _SCORE_BYTES + score_batch_rate * _SCORE_PARTITION_BYTES,
    )


def _estimate_patch_bytes(model: ModelSpec) -> float:
    variable_count = len(model.formula.variables)
    # Means and the last row, and two triangles in double-double.
    cell_count = 3 * variable_count + 2 * variable_count * (variable_count + 1)
    cell_count += 2 * (model.outlier_sigma is not None)  # the previous response, and a counter
    cell_count += 6 * sum(rule.kind == "residual" for rule in model.alerts.values())
    cell_count += len(model.inputs.lags)
    return _WINDOW_FACTORS.get(model.window.kind, 1) * (_ROW_BYTES + cell_count * _FLOAT_BYTES)
