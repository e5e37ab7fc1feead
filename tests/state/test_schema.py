import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

from streamreg.pipeline.counters import ProcessingCounters
from streamreg.state import migrations
from streamreg.state.components import export_component, load_component
from streamreg.state.schema.base import FLOAT64, INT64, Column, ComponentSchema, StateSchemaError
from tests.support.harness import ProcessorHarness

SCHEMA = ComponentSchema(
    "example", "stored", (Column("n", "row_count", INT64), Column("sum", "total", FLOAT64, (2,)))
)
ROWS = np.arange(2)


class Table(NamedTuple):
    row_count: np.ndarray
    total: np.ndarray


def create_table():
    return Table(np.array([7, 8]), np.ones((2, 2)))


def test_stored_names_do_not_follow_field_names():
    assert list(export_component(SCHEMA, create_table(), ROWS)) == ["stored.n", "stored.sum"]


def test_a_renamed_field_is_refused_until_its_column_is_declared():
    class Renamed(NamedTuple):
        count: np.ndarray
        total: np.ndarray

    SCHEMA.validate_table(create_table())
    with pytest.raises(StateSchemaError, match=r"undeclared columns \[\('count'.*'row_count'"):
        SCHEMA.validate_table(Renamed(*create_table()))


def test_an_absent_column_is_zero_and_other_components_are_ignored():
    table = create_table()
    load_component(SCHEMA, table, ROWS, {"stored_elsewhere.n": np.array([1, 2])})
    assert (table.row_count.tolist(), table.total.tolist()) == ([0, 0], [[0, 0], [0, 0]])
    assert export_component(SCHEMA, table, ROWS) == {}


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("stored.count", np.array([1, 2]), "'stored.count' is not in version 1 of component"),
        ("stored.n", np.array([1.5, 2]), "'stored.n' has dtype <f8, expected <i8"),
        ("stored.sum", np.zeros((2, 3)), r"'stored.sum' has shape \(2, 3\), expected \(2, 2\)"),
    ],
)
def test_an_undeclared_column_is_refused(name, array, message):
    with pytest.raises(StateSchemaError, match=message):
        load_component(SCHEMA, create_table(), ROWS, {name: array})


def test_migrations_run_in_order_from_the_stored_version(monkeypatch):
    def rename_count(columns, row_count):
        return {"n": columns["count"]}

    def derive_sum(columns, row_count):
        return {**columns, "sum": np.ones((row_count, 2)) * columns["n"][:, None]}

    monkeypatch.setitem(migrations.MIGRATIONS, ("example", 1), rename_count)
    monkeypatch.setitem(migrations.MIGRATIONS, ("example", 2), derive_sum)
    schema = dataclasses.replace(SCHEMA, version=3)
    for version, name in ((1, "stored.count"), (2, "stored.n")):
        table = create_table()
        load_component(schema, table, ROWS, {name: np.array([1, 2])}, version)
        assert (table.row_count.tolist(), table.total.tolist()) == ([1, 2], [[1, 1], [2, 2]])
    with pytest.raises(StateSchemaError, match="has version 4, expected 1 to 3"):
        load_component(schema, create_table(), ROWS, {}, 4)


def test_the_stored_names_of_counters():
    counts = {"messages": 1, "tombstones": 2, "filtered": 3, "lost": 4, "forwarded": 5}
    counts["duplicates"] = 10
    counts |= {"rejected/late": 6, "rows/m": 7, "missing/m": 8, "unpaired/m": 9}
    assert ProcessingCounters.from_flat_dict(counts).to_flat_dict() == counts


def test_an_unknown_counter_is_ignored():
    assert ProcessingCounters.from_flat_dict(
        {"messages": 3, "future": 1, "future/m": 2}
    ) == ProcessingCounters(messages=3)


def test_a_series_with_one_predictor_has_at_most_2400_bytes():
    harness = ProcessorHarness("y ~ x", series="s", time="t", time_unit="s")
    assert harness.processor.store.models["m"].series.row_bytes <= 2400
