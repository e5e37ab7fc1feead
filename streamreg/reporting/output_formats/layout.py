"""The columns of a model's flat records, which follow from the types of the snapshot's fields."""

import functools
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET, inspect

from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.timestamps import parse_timestamp
from streamreg.reporting.output_formats.identifiers import build_identifiers
from streamreg.reporting.snapshot import Snapshot

type Value = str | int | float | bool | None
type _Path = tuple[str | int, ...]  # of attributes and indices

# `event_time` in Unix milliseconds, which Kafka Connect can store as a timestamp.
TIMESTAMP_COLUMN = "event_timestamp"

_SCALAR_TYPES: dict[type, type] = {
    inspect.FloatType: float,  # first, so that a field that may be either is a float
    inspect.IntType: int,
    inspect.BoolType: bool,
    inspect.StrType: str,
    inspect.LiteralType: str,
}


class _Column(NamedTuple):
    name: str
    attribute: str
    value_type: type
    is_union: bool  # whether a value may be UNSET, None or of another type


class _Section(NamedTuple):
    """The columns that come from one struct."""

    path: _Path
    columns: list[_Column]


class FlatLayout:
    """Every record of a model has the same columns, each of one type or None."""

    def __init__(
        self, terms: Sequence[str], tested_terms: Sequence[str], omitted_fields: Collection[str]
    ) -> None:
        """`omitted_fields` are the snapshot's fields, at any depth, that the model never has."""
        self._sections = [
            _Section(path, [each for each in columns if each.attribute not in omitted_fields])
            for path, columns in _build_sections(terms, tested_terms)
            if not any(step in omitted_fields for step in path)
        ]
        columns = [column for each in self._sections for column in each.columns]
        self.column_types = {each.name: each.value_type for each in columns}
        self.column_types[TIMESTAMP_COLUMN] = int
        self._union_types = [
            (i, each.value_type) for i, each in enumerate(columns) if each.is_union
        ]
        self._getters = [
            (path, operator.attrgetter(*(each.attribute for each in columns)), len(columns))
            for path, columns in self._sections
        ]

    def list_values(self, snapshot: Snapshot) -> list[Value]:
        """Return the value of each column but the last. An undefined figure is NaN or None."""
        values: list[Any] = []
        for path, get_values, column_count in self._getters:
            struct = functools.reduce(_get_child, path, snapshot)
            values += get_values(struct) if struct else [None] * column_count
        for index, value_type in self._union_types:
            value = values[index]
            values[index] = None if value is None or value is UNSET else value_type(value)
        return values

    def flatten_snapshot(self, snapshot: Snapshot) -> dict[str, Value]:
        """Return the value of each column by its name."""
        values, time = self.list_values(snapshot), snapshot.event_time
        values.append(parse_timestamp(time) // MILLISECOND_NS if time else None)
        return dict(zip(self.column_types, values, strict=True))


def _get_child(parent: Any, step: str | int) -> Any:
    if not parent:  # None, UNSET or an empty tuple
        return None
    return parent[step] if isinstance(step, int) else getattr(parent, step)


def _build_sections(terms: Sequence[str], tested_terms: Sequence[str]) -> list[_Section]:
    """Include every optional field, so that configuring one does not rename another's columns."""
    snapshot_type = inspect.type_info(Snapshot)
    assert isinstance(snapshot_type, inspect.StructType)
    fixed_sections, term_sections, test_sections = [], [], []
    for section in _iter_sections(snapshot_type, (), ""):
        if "tests" in section.path:
            test_sections.append(section)
        elif "coefficients" in section.path:
            term_sections.append(section)
        else:
            fixed_sections.append(section)

    max_test_count = max(map(tested_terms.count, tested_terms), default=1)
    suffixes = _list_names(term_sections) + [
        f"{_get_test_label(count)}_{name}"
        for count in range(max_test_count)
        for name in _list_names(test_sections)
    ]
    identifiers = build_identifiers(terms, suffixes, _list_names(fixed_sections))
    sections = list(fixed_sections)
    for index, identifier in enumerate(identifiers):
        sections += [_bind_section(each, index, identifier) for each in term_sections]
    for index, term in enumerate(tested_terms):
        label = _get_test_label(tested_terms[:index].count(term))
        prefix = f"{identifiers[terms.index(term)]}_{label}"
        sections += [_bind_section(each, index, prefix) for each in test_sections]
    return sections


def _iter_sections(struct_type: inspect.StructType, path: _Path, prefix: str) -> Iterator[_Section]:
    """Yield the struct's section, and then those nested in it. A tuple has index 0 in a path."""
    columns, nested_sections = [], list[_Section]()
    for field in struct_type.fields:
        options = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
        option_types = [type(option) for option in options]
        scalar_types = [value for key, value in _SCALAR_TYPES.items() if key in option_types]
        if scalar_types and field.name != "term":
            is_union = len(options) > 1 or not field.required
            columns.append(_Column(prefix + field.name, field.name, scalar_types[0], is_union))
        for option in options:
            if isinstance(option, inspect.StructType):
                inner_prefix = prefix if field.name == "fit" else f"{prefix}{field.name}_"
                nested_sections += _iter_sections(option, (*path, field.name), inner_prefix)
            elif isinstance(option, inspect.VarTupleType):
                assert isinstance(option.item_type, inspect.StructType)
                nested_sections += _iter_sections(option.item_type, (*path, field.name, 0), prefix)
    yield _Section(path, columns)
    yield from nested_sections


def _bind_section(section: _Section, index: int, prefix: str) -> _Section:
    """Return the section of the tuple's item at `index`, with `prefix` before its names."""
    return _Section(
        tuple(index if step == 0 else step for step in section.path),
        [column._replace(name=f"{prefix}_{column.name}") for column in section.columns],
    )


def _list_names(sections: list[_Section]) -> list[str]:
    return [column.name for section in sections for column in section.columns]


def _get_test_label(earlier_test_count: int) -> str:
    return f"test{earlier_test_count + 1}" if earlier_test_count else "test"
