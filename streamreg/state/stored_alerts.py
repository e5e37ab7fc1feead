"""Reads and clears firing alerts in stored pages, whose rules or models may not be configured."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamreg.core import binary_arrays, tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.hashing import hash_keys
from streamreg.state import codec
from streamreg.state.cells import CELL_DTYPE, CellColumn, CellLayout
from streamreg.state.codec import StatePage
from streamreg.state.page_allocator import split_into_pages
from streamreg.state.schema import alerts as schemas
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import SERIES_TABLE


class _AlertStates(NamedTuple):
    """By series index. The fields have the stored names of the state machine's columns."""

    firing: Mask
    since: Ints
    value: Floats


_ALERT_COLUMN_PATTERN = re.compile(
    rf"(\w+) (.+)/{schemas.ALERT_STATE_MACHINE.name}\.(?:{'|'.join(_AlertStates._fields)})",
    re.DOTALL,
)
# The components that record a firing alert. An overdue inactivity detector would fire it again.
_ALERT_COMPONENTS = (
    schemas.ALERT_STATE_MACHINE,
    schemas.ALERT_VALUE_TIME,
    schemas.INACTIVITY_DETECTOR,
)


class RuleKey(NamedTuple):
    """Identifies the stored state of an alert rule."""

    model: str
    kind: str
    name: str

    def get_prefix(self, schema: ComponentSchema) -> str:
        """Return the prefix of the stored columns of one of the rule's components."""
        return schemas.qualify_with_alert(schema, self.kind, self.name).prefix


class StoredAlert(NamedTuple):
    """A firing alert."""

    rule: RuleKey
    series: str
    firing_time_ns: int
    value: float  # in the unit of the rule's signal


class FiringAlertScanner:
    """Collects the firing alerts of every rule that is not in `ignored_rules`."""

    def __init__(self, ignored_rules: Container[RuleKey] = ()) -> None:
        self._ignored_rules, self._series_index = ignored_rules, SeriesIndex()
        self._states: dict[RuleKey, _AlertStates] = {}
        self._page_templates: dict[str, StatePage] = {}  # by model

    def scan_page(self, page: StatePage) -> None:
        """Apply `page` to the alert states. Each shard's pages must come in the order written."""
        if page.table_name != SERIES_TABLE and not page.is_deletion:
            return
        for match in filter(None, map(_ALERT_COLUMN_PATTERN.fullmatch, page.list_column_names())):
            if (rule := RuleKey(page.model, *match.groups())) not in self._ignored_rules:
                empty = _AlertStates(np.zeros(0, np.bool_), np.zeros(0, np.int64), np.zeros(0))
                self._states.setdefault(rule, empty)
        if not (rules := [rule for rule in self._states if rule.model == page.model]):
            return
        self._page_templates[page.model] = StatePage(
            page.model, SERIES_TABLE, 0, page.shard_count, 0, page.state_defining_settings, {}
        )
        names, (arrays, masks) = page.unpack_names(), page.unpack_columns()
        is_selected = np.ones(names.size, np.bool_)
        indices = self._series_index.get_or_insert(names, hash_keys(names), is_selected)
        for rule in rules:
            states = tables.ensure_capacity(self._states[rule], self._series_index.index_limit)
            self._states[rule], prefix = states, rule.get_prefix(schemas.ALERT_STATE_MACHINE)
            for field, target in states._asdict().items():
                if not page.is_patch:
                    target[indices] = arrays.get(prefix + field, 0)
                elif (mask := masks.get(prefix + field)) is not None:
                    target[indices[mask]] = arrays[prefix + field][mask]

    def list_alerts(self) -> list[StoredAlert]:
        """Return the alerts that are firing after the last page."""
        alerts = []
        for rule, states in self._states.items():
            indices = np.flatnonzero(states.firing)
            names = self._series_index.decode_names(indices)
            rows = names, states.since[indices].tolist(), states.value[indices].tolist()
            alerts += [StoredAlert(rule, *row) for row in zip(*rows, strict=True)]
        return alerts

    def build_cleared_pages(self, rule: RuleKey, series: Sequence[str]) -> Iterator[StatePage]:
        """Yield unnumbered patches that empty the alert state of `rule` in `series`."""
        template = self._page_templates[rule.model]
        layout = CellLayout(
            [
                CellColumn(rule.get_prefix(schema) + column.name, column.dtype.str, column.shape)
                for schema in _ALERT_COMPONENTS
                for column in schema.columns
            ]
        )
        names = binary_arrays.from_list([name.encode() for name in series])
        shards, row_bytes = hash_keys(names) % template.shard_count, 8 * layout.cell_count
        for shard, indices in split_into_pages(shards, names.lengths, row_bytes):
            zeros = np.zeros((len(indices), layout.cell_count), CELL_DTYPE)
            yield msgspec.structs.replace(
                template,
                shard=shard,
                arrays=codec.pack_names(names.take(indices)),
                is_patch=True,
                cells=layout.pack_cells(zeros, zeros == 0),
            )
