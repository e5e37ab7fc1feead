"""Migrations of stored columns, from each version of a component to the next.

They are applied to a page as it is loaded, and are never deleted: the page of an idle series may
be years old. A migration is a pure function. It derives each new column from the old ones, or
leaves it at zero where that is right, or marks it as starting at the upgrade. It never
leaves a silent zero beside a large row count.

A new component version also needs a new `codec.FORMAT_VERSION`, which stops older releases from
reading it, and pinned fixtures in tests/state.
"""

from collections.abc import Callable
from functools import partial

from streamreg.core.tables import Arrays
from streamreg.state.schema.base import ComponentSchema, StateSchemaError

# Takes and returns one component's columns by name. Those that hold only zeros are absent.
type Migration = Callable[[Arrays, int], Arrays]


def _drop_ahead_flag(columns: Arrays, row_count: int) -> Arrays:
    """The clock rule holds a row that is ahead, so it needs no flag of the row before."""
    return {name: array for name, array in columns.items() if name != "was_ahead"}


def _start_segments(prefix: str, has_decay: bool, columns: Arrays, row_count: int) -> Arrays:
    """Segments cannot be derived from block means, so they start at the upgrade.

    With the totals as its checkpoint, the open segment is empty. The totals are unchanged.
    """
    block_prefixes = tuple(prefix + name for name in ("short.", "long.", "next_"))
    migrated = {name: each for name, each in columns.items() if not name.startswith(block_prefixes)}
    for name in ("nobs", "mean", "comoment", *(["weight"] if has_decay else [])):
        if (total := columns.get(f"{prefix}rows.moments.{name}")) is not None:
            migrated[f"{prefix}segments.checkpoint.{name}"] = total
    return migrated


def _keep_columns(columns: Arrays, row_count: int) -> Arrays:
    """The next version only adds columns, which start at the upgrade."""
    return columns


# By component kind and the version that the migration reads. The second argument is the row count.
MIGRATIONS: dict[tuple[str, int], Migration] = {
    ("stream_time", 1): _drop_ahead_flag,
    ("bias_detector", 1): _keep_columns,
    ("cusum_detector", 1): _keep_columns,
    ("cumulative", 1): partial(_start_segments, "", False),
    ("half_life", 1): partial(_start_segments, "stretches.", True),
    ("panes", 1): partial(_start_segments, "stretch.", False),
}


def migrate_columns(
    schema: ComponentSchema, columns: Arrays, row_count: int, stored_version: int
) -> Arrays:
    """Return `columns`, which were stored in `stored_version`, in the version of `schema`."""
    if not 1 <= stored_version <= schema.version:
        raise StateSchemaError(
            f"component {schema.kind!r} has version {stored_version}, "
            f"expected 1 to {schema.version}"
        )
    for version in range(stored_version, schema.version):
        columns = MIGRATIONS[schema.kind, version](columns, row_count)
    return columns
