"""Columns of the windows, and of the sorted rows that the reorder buffer shares with them.

Part of the format: panes are numbered as in `windows.periods` and half-lives from the Unix epoch.
Decayed weights are relative to the start of the half-life that contains the series' stream time.
"""

from typing import NamedTuple

from streamreg.state.schema.base import BOOL, FLOAT64, INT64, Column, ComponentSchema, nest_columns
from streamreg.state.schema.statistics import declare_decay_state, declare_ordered_moments

_ROWS_PER_CHUNK = 16


class WindowSchema(NamedTuple):
    """A component of the series table and, for some kinds, a table of list nodes."""

    series: ComponentSchema
    nodes: ComponentSchema | None = None


def declare_window(
    name: str, kind: str, variable_count: int, segment_capacity: int
) -> WindowSchema:
    """Return the schema of a window of `kind`, stored under `name`."""
    match kind:
        case "cumulative":
            columns = declare_ordered_moments(variable_count, segment_capacity)
            return WindowSchema(ComponentSchema(kind, name, columns, version=2))
        case "half_life":
            return _declare_exponential_window(name, variable_count, segment_capacity)
        case "sliding" | "tumbling":
            return _declare_pane_window(name, variable_count, segment_capacity)
        case "rows":
            return declare_sorted_rows(name, variable_count)
    raise ValueError(f"no schema is declared for the window kind {kind!r}")


def declare_sorted_rows(name: str, variable_count: int) -> WindowSchema:
    """Return the schema of rows kept in event-time order, in chunks."""
    positions = Column("first", "first", INT64), Column("end", "end", INT64)
    chunks = (
        Column("times", "event_times_ns", INT64, (_ROWS_PER_CHUNK,)),
        Column("values", "values", FLOAT64, (_ROWS_PER_CHUNK, 2 * variable_count)),
    )
    return WindowSchema(
        ComponentSchema("row_range", name, positions), ComponentSchema("row_chunks", "", chunks)
    )


def _declare_exponential_window(
    name: str, variable_count: int, segment_capacity: int
) -> WindowSchema:
    accumulators = declare_ordered_moments(variable_count, segment_capacity)
    columns = (
        *nest_columns("stretches", "accumulators", accumulators),
        *nest_columns("stretches", "decay", declare_decay_state(variable_count, segment_capacity)),
        Column("started", "is_started", BOOL),
        Column("clock", "stream_time_ns", INT64),
    )
    return WindowSchema(ComponentSchema("half_life", name, columns, version=2))


def _declare_pane_window(name: str, variable_count: int, segment_capacity: int) -> WindowSchema:
    pane_range = (
        Column("started", "is_started", BOOL),
        Column("current", "current_pane", INT64),
        Column("first_open", "first_open_pane", INT64),
        Column("first_unreported", "first_unemitted_pane", INT64),
        Column("idle_closed", "is_idle_closed", BOOL),
    )
    panes = (
        *nest_columns(
            "stretch", "accumulators", declare_ordered_moments(variable_count, segment_capacity)
        ),
        Column("newest", "max_offset_ns", INT64),
        Column("emissions", "emission_count", INT64),
        Column("emitted_rows", "emitted_row_count", INT64),
    )
    return WindowSchema(
        ComponentSchema("pane_range", name, pane_range),
        ComponentSchema("panes", "", panes, version=2),
    )
