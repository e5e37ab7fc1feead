"""The format of `to_bytes`: a magic string, a version byte, MessagePack, and its CRC-32.

Columns are named, typed and packed as in the state topic, by `streamreg.state`.
"""

import zlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg.api.closed_windows import export_closed_windows, load_closed_windows
from streamreg.api.frames import InputSchema, parse_schema
from streamreg.api.regressions import (
    SINGLE_SERIES,
    UnorderedRegression,
    WindowedRegression,
)
from streamreg.api.stages import ModelState, StagedRegression, add_stages, get_regression
from streamreg.core.errors import UsageError
from streamreg.core.tables import Arrays
from streamreg.formula.keys import Level
from streamreg.state import codec
from streamreg.state.components import export_component, load_component
from streamreg.state.linked_lists import LinkedListPool
from streamreg.state.schema.base import ComponentSchema, StateSchemaError
from streamreg.state.schema.pipeline import STREAM_TIME
from streamreg.state.schema.screening import declare_held_rows
from streamreg.state.schema.statistics import declare_moments
from streamreg.state.schema.windows import WindowSchema, declare_sorted_rows, declare_window
from streamreg.stats import packed_triangles
from streamreg.windows.spec import DEFAULT_LATENESS
lazy from streamreg.api.lags import LagStage
lazy from streamreg.api.screening import ScreeningStage
lazy from streamreg.state.schema.forecasts import INITIAL_LEVELS, declare_recent_segments

_MAGIC = b"streamreg"
# A model is saved in the lowest format that holds it: 2 added `screen`, 3 `component_versions`,
# 4 `outlier_sigma`, and 5 `features`.
_PLAIN_FORMAT, _SCREENED_FORMAT, _VERSIONED_FORMAT, _SIGMA_FORMAT, _LATEST_FORMAT = 1, 2, 3, 4, 5
_CHECKSUM_BYTES = 4
# Stored names.
_DROPPED_ROW_COUNT, _NODE_KEYS, _COMOMENT = "left_out", "keys", "comoment"


class _StoredWindow(msgspec.Struct, array_like=True):
    settings: dict[str, Any] | None
    lateness: str
    arrays: dict[str, codec.PackedArray]


class _StoredStage(msgspec.Struct, array_like=True):
    lateness: str
    arrays: dict[str, codec.PackedArray]


class _StoredForecaster(msgspec.Struct, array_like=True):
    threshold: float | dict[str, Any]
    arrays: dict[str, codec.PackedArray]


class _StoredFeatures(msgspec.Struct, omit_defaults=True):
    levels: dict[str, list[Level]] = {}
    time_zone: str | None = None
    where: str | None = None
    filtered_row_count: int = msgspec.field(default=0, name="filtered")
    lags: _StoredStage | None = None
    forecaster: _StoredForecaster | None = None
    closed_windows: dict[str, codec.PackedArray] | None = None


class _StoredModel(msgspec.Struct, omit_defaults=True):
    """If `window` is set, it holds the fit, and the fields before it are of an empty model."""

    formula: str
    time: str | None
    time_unit: str | None
    moments: list[bytes]  # in the order of `declare_moments`, with the co-moments as a square
    dropped_row_count: int = msgspec.field(name="left_out")
    log_weight_sum: float = msgspec.field(name="log_weight")
    is_weighted: bool = msgspec.field(name="weighted")
    max_event_time_ns: int = msgspec.field(name="newest")
    window: _StoredWindow | None = msgspec.field(name="stream")
    screen: _StoredStage | None = None
    component_versions: dict[str, int] = {}  # of the window, by kind. One that is absent is 1.
    outlier_sigma: float | None = None
    features: _StoredFeatures | None = None


def encode_regression(state: ModelState, keeps_closed_windows: bool = False) -> bytes:
    """Return the bytes of `state`."""
    schema, regression = state.schema, get_regression(state)
    is_windowed = isinstance(regression, WindowedRegression)
    unordered = UnorderedRegression(schema) if is_windowed else regression
    assert isinstance(unordered, UnorderedRegression)
    stored = _StoredModel(
        schema.formula.text,
        schema.time_field,
        schema.time_unit,
        _export_moments(unordered),
        unordered.dropped_row_count,
        float(unordered.window.series_state.log_weight_sum[0]),
        unordered.is_weighted,
        unordered.max_event_time_ns,
        window=None,
    )
    features = _StoredFeatures(
        levels={name: list(levels.values) for name, levels in schema.formula.levels.items()},
        time_zone=schema.time_zone,
        where=schema.condition.text if schema.condition else None,
        filtered_row_count=regression.filtered_row_count,
    )
    if isinstance(regression, WindowedRegression):
        schemas = filter(None, (STREAM_TIME, *_declare_window(regression)))
        stored.component_versions = {each.kind: each.version for each in schemas}
        stored.window = _export_window(regression)
        features.forecaster = _export_forecaster(regression)
        if keeps_closed_windows and regression.closed_windows:
            features.closed_windows = codec.pack_arrays(export_closed_windows(regression))
    if isinstance(state, StagedRegression):
        if screening := state.screening:
            stored.screen = _StoredStage(state.lateness, _export_screen(screening))
            stored.outlier_sigma = screening.sigma
        if state.lag_stage:
            features.lags = _StoredStage(state.lateness, _export_lags(state.lag_stage))
    stored.features = None if features == _StoredFeatures() else features
    body = msgspec.msgpack.encode(stored)
    return _MAGIC + bytes([_find_lowest_format(stored)]) + body + _compute_checksum(body)


def decode_regression(content: bytes) -> ModelState:
    """Return the state in `content`. Raises UsageError for any other bytes."""
    stored = msgspec.msgpack.decode(_extract_body(content), type=_StoredModel)
    features = stored.features or _StoredFeatures()
    schema = parse_schema(
        stored.formula,
        stored.time,
        stored.time_unit,
        stored.window is not None,
        stored.screen is not None,
        features.where,
        features.time_zone,
        features.levels,
    )
    stage = stored.screen or features.lags
    try:
        regression = (
            _load_windowed(schema, stored.window, stored.component_versions, features)
            if stored.window
            else _load_unordered(schema, stored)
        )
        regression.filtered_row_count = features.filtered_row_count
        lateness = stage.lateness if stage else DEFAULT_LATENESS
        state = add_stages(regression, lateness, stored.outlier_sigma)
        if isinstance(state, StagedRegression):
            if state.screening and stored.screen:
                _load_screen(state.screening, codec.unpack_arrays(stored.screen.arrays))
            if state.lag_stage and features.lags:
                _load_lags(state.lag_stage, codec.unpack_arrays(features.lags.arrays))
    except StateSchemaError as error:
        raise UsageError(f"the saved model does not match this release: {error}") from None
    return state


def _find_lowest_format(stored: _StoredModel) -> int:
    if stored.features:
        return _LATEST_FORMAT
    if stored.outlier_sigma:
        return _SIGMA_FORMAT
    if stored.window:
        return _VERSIONED_FORMAT
    return _SCREENED_FORMAT if stored.screen else _PLAIN_FORMAT


def _extract_body(content: bytes) -> bytes:
    if not content.startswith(_MAGIC) or content == _MAGIC:
        raise UsageError(f"content is not a saved OnlineOLS: it starts with {content[:10]!r}")
    version, body = content[len(_MAGIC)], content[len(_MAGIC) + 1 : -_CHECKSUM_BYTES]
    if not _PLAIN_FORMAT <= version <= _LATEST_FORMAT:
        raise UsageError(
            f"the model was saved in format {version}; "
            f"this release reads {_PLAIN_FORMAT} to {_LATEST_FORMAT}"
        )
    if not body or _compute_checksum(body) != content[-_CHECKSUM_BYTES:]:
        raise UsageError("the saved model is damaged or truncated: its checksum does not match")
    return body


def _compute_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


def _export_moments(regression: UnorderedRegression) -> list[bytes]:
    variable_count, exported = len(regression.schema.formula.variables), []
    for column in declare_moments(variable_count):
        array = column.get_array(regression.window.series_state.moments)
        if column.name == _COMOMENT:
            array = packed_triangles.unpack_triangles(array, variable_count)
        exported.append(array.astype(column.dtype).tobytes())
    return exported


def _load_unordered(schema: InputSchema, stored: _StoredModel) -> UnorderedRegression:
    regression, variable_count = UnorderedRegression(schema), len(schema.formula.variables)
    state = regression.window.series_state
    for column, content in zip(declare_moments(variable_count), stored.moments, strict=True):
        array = np.frombuffer(content, column.dtype)
        if column.name == _COMOMENT:
            squares = array.reshape(1, variable_count, variable_count, 2).copy()
            array = packed_triangles.pack_triangles(squares)
        column.get_array(state.moments)[:] = array.reshape(1, *column.shape)
    state.log_weight_sum[0] = stored.log_weight_sum
    regression.max_event_time_ns = stored.max_event_time_ns
    regression.dropped_row_count = stored.dropped_row_count
    regression.is_weighted = stored.is_weighted
    return regression


def _declare_window(regression: WindowedRegression) -> WindowSchema:
    variable_count = len(regression.schema.formula.variables)
    window = regression.window
    series, nodes = declare_window("window", window.kind, variable_count, window.segment_capacity)
    return WindowSchema(series, nodes and nodes.with_name("cells"))


def _export_window(regression: WindowedRegression) -> _StoredWindow:
    window, schema = regression.window, _declare_window(regression)
    arrays = {_DROPPED_ROW_COUNT: np.array([regression.dropped_row_count])}
    arrays |= export_component(STREAM_TIME, regression.stream_time.series_state, SINGLE_SERIES)
    arrays |= export_component(schema.series, window.series_state, SINGLE_SERIES)
    if schema.nodes and (pool := window.linked_lists):
        arrays |= _export_nodes(schema.nodes, pool)
    return _StoredWindow(regression.window_settings, regression.lateness, codec.pack_arrays(arrays))


def _load_windowed(
    schema: InputSchema, window: _StoredWindow, versions: dict[str, int], features: _StoredFeatures
) -> WindowedRegression:
    threshold = features.forecaster.threshold if features.forecaster else None
    regression = WindowedRegression(schema, window.settings, window.lateness, threshold)
    _load_window(regression, window, versions)
    if features.forecaster:
        _load_forecaster(regression, features.forecaster)
    if features.closed_windows:
        load_closed_windows(regression, codec.unpack_arrays(features.closed_windows))
    return regression


def _load_window(
    regression: WindowedRegression, stored: _StoredWindow, versions: dict[str, int]
) -> None:
    window, schema = regression.window, _declare_window(regression)
    arrays, stream_time = codec.unpack_arrays(stored.arrays), regression.stream_time.series_state
    regression.dropped_row_count = int(arrays[_DROPPED_ROW_COUNT][0])
    for component, table in ((STREAM_TIME, stream_time), (schema.series, window.series_state)):
        load_component(component, table, SINGLE_SERIES, arrays, versions.get(component.kind, 1))
    if schema.nodes and (pool := window.linked_lists):
        _load_nodes(schema.nodes, pool, arrays, versions.get(schema.nodes.kind, 1))
    # Not stored, because without record timestamps the greatest event time is the stream time.
    summary = regression.aggregator.series_state
    summary.has_observations[:] = stream_time.is_started
    summary.max_event_time_ns[:] = stream_time.stream_time_ns


def _declare_histories(regression: WindowedRegression) -> ComponentSchema:
    return declare_recent_segments(len(regression.schema.formula.variables)).with_name("history")


def _export_forecaster(regression: WindowedRegression) -> _StoredForecaster | None:
    if not (forecaster := regression.forecaster):
        return None
    state = forecaster.state
    arrays = _export_nodes(_declare_histories(regression), state.histories)
    arrays |= export_component(INITIAL_LEVELS, state.initial_levels.series_state, SINGLE_SERIES)
    return _StoredForecaster(forecaster.setting, codec.pack_arrays(arrays))


def _load_forecaster(regression: WindowedRegression, stored: _StoredForecaster) -> None:
    assert regression.forecaster
    state, arrays = regression.forecaster.state, codec.unpack_arrays(stored.arrays)
    _load_nodes(_declare_histories(regression), state.histories, arrays)
    load_component(INITIAL_LEVELS, state.initial_levels.series_state, SINGLE_SERIES, arrays)


def _declare_held_rows(stage: ScreeningStage) -> ComponentSchema:
    return declare_held_rows(len(stage.field_names)).with_name("held")


def _export_screen(stage: ScreeningStage) -> dict[str, codec.PackedArray]:
    arrays = _export_nodes(_declare_held_rows(stage), stage.screen.queues.linked_lists)
    for schema, component in stage.list_components().items():
        arrays |= export_component(schema, component.series_state, SINGLE_SERIES)
    return codec.pack_arrays(arrays)


def _load_screen(stage: ScreeningStage, arrays: Arrays) -> None:
    _load_nodes(_declare_held_rows(stage), stage.screen.queues.linked_lists, arrays)
    for schema, component in stage.list_components().items():
        load_component(schema, component.series_state, SINGLE_SERIES, arrays)


def _declare_lag_stage(stage: LagStage) -> tuple[dict[ComponentSchema, Any], ComponentSchema]:
    """Return the table of each component, and the schema of the buffer's nodes."""
    positions, chunks = declare_sorted_rows("buffer", stage.value_count)
    assert chunks
    tables = {
        stage.history.schema: stage.history.series_state,
        STREAM_TIME: stage.stream_time.series_state,
        positions: stage.buffer.series_state,
    }
    return tables, chunks.with_name("chunks")


def _export_lags(stage: LagStage) -> dict[str, codec.PackedArray]:
    tables, chunks = _declare_lag_stage(stage)
    arrays = _export_nodes(chunks, stage.buffer.linked_lists)
    for schema, table in tables.items():
        arrays |= export_component(schema, table, SINGLE_SERIES)
    return codec.pack_arrays(arrays)


def _load_lags(stage: LagStage, arrays: Arrays) -> None:
    tables, chunks = _declare_lag_stage(stage)
    _load_nodes(chunks, stage.buffer.linked_lists, arrays)
    for schema, table in tables.items():
        load_component(schema, table, SINGLE_SERIES, arrays)


def _export_nodes(schema: ComponentSchema, pool: LinkedListPool[Any]) -> dict[str, NDArray[Any]]:
    nodes = np.flatnonzero(pool.links.is_live)
    nodes = nodes[np.argsort(pool.links.key[nodes])]
    return {_NODE_KEYS: pool.links.key[nodes]} | export_component(schema, pool.content, nodes)


def _load_nodes(
    schema: ComponentSchema, pool: LinkedListPool[Any], arrays: Arrays, version: int = 1
) -> None:
    keys = arrays[_NODE_KEYS].copy()  # The kernel requires an aligned, writable array.
    nodes = pool.get_or_insert_nodes(np.zeros_like(keys), keys)
    load_component(schema, pool.content, nodes, arrays, version)
