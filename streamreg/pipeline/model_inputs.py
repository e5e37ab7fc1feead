"""The columns that one model reads, and what a row's own columns say before any join or lag."""

import functools
from dataclasses import dataclass

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.formula.condition import Condition
from streamreg.formula.expressions import Expression, ExpressionInputs, Lag, find_nodes
from streamreg.formula.formula import Formula, collect_input_names, collect_lags
from streamreg.formula.logic import Membership, MissingTest


@dataclass(frozen=True)
class ModelInputs:
    """A model's formula and `where`. Its columns are `fields`, with NaN for no valid value."""

    formula: Formula
    condition: Condition | None = None
    is_paired: bool = False  # Its fields may arrive in separate rows, which an as-of join combines.
    shared_fields: tuple[str, ...] = ()  # that `input.shared` fills

    @functools.cached_property
    def condition_only_fields(self) -> tuple[str, ...]:
        names = self.condition.fields if self.condition else ()
        return tuple(name for name in names if name not in self.formula.fields)

    @functools.cached_property
    def fields(self) -> tuple[str, ...]:
        """The shared fields are first, and one of the response's is last, as a join requires."""
        names = (*self.condition_only_fields, *self.formula.fields)
        return tuple(sorted(names, key=lambda name: name not in self.shared_fields))

    @functools.cached_property
    def own_fields(self) -> tuple[str, ...]:
        """The fields that are not shared."""
        return tuple(name for name in self.fields if name not in self.shared_fields)

    @functools.cached_property
    def required_fields(self) -> tuple[str, ...]:
        """The own fields without which a row is not learned. One that is only lagged is not."""
        return tuple(name for name in self.own_fields if name in self.formula.input_names)

    @functools.cached_property
    def key_fields(self) -> tuple[str, ...]:
        """The fields that may have text or logicals."""
        names = self.condition.key_fields if self.condition else ()
        return tuple(dict.fromkeys([*self.formula.key_fields, *names]))

    @functools.cached_property
    def lags(self) -> tuple[Lag, ...]:
        return collect_lags(self.expressions)

    @property
    def uses_time(self) -> bool:
        return self.formula.uses_time or bool(self.condition and self.condition.uses_time)

    @property
    def has_join(self) -> bool:
        return self.is_paired or bool(self.shared_fields)

    @property
    def is_deferred(self) -> bool:
        """Whether its terms depend on other rows, and so are evaluated by a `TermStage`."""
        return self.has_join or bool(self.lags)

    @functools.cached_property
    def is_condition_local(self) -> bool:
        """Whether a row's own columns always decide its `where`."""
        names = collect_input_names([self.condition.expression]) if self.condition else ()
        return not names or (not self.is_paired and set(names) <= set(self.own_fields))

    @property
    def canonical_text(self) -> str:
        """The text that equivalent models share. It is part of stored state."""
        suffix = f"; where {self.condition.canonical_text}" if self.condition else ""
        return self.formula.canonical_text + suffix

    def name_columns(self, columns: Floats, event_times_ns: Ints) -> ExpressionInputs:
        """Return `columns`, of shape (fields, rows), as the inputs of an expression."""
        fields = dict(zip(self.fields, columns, strict=True))
        return ExpressionInputs(len(event_times_ns), fields, event_times_ns)

    def find_filtered(self, inputs: ExpressionInputs) -> Mask:
        """Return the rows that fail `where`, whatever a join or a lag will add to them."""
        if self.condition is None:
            return np.zeros(inputs.row_count, np.bool_)
        if self.is_condition_local:
            return ~self.condition.evaluate(inputs)
        unknown = np.full(inputs.row_count, np.nan)
        fields = {**inputs.fields, **{lag.input_name: unknown for lag in self.lags}}
        is_false = self.condition.evaluate_truth(inputs._replace(fields=fields)).is_false
        if self._tests_for_missing:
            for name in collect_input_names([self.condition.expression]):
                is_false = is_false & ~np.isnan(fields[name])
        return is_false

    def find_markers(self, columns: Floats, event_times_ns: Ints) -> Mask:
        """Return the accepted rows that carry only a `restart.field`."""
        is_absent = np.isnan(columns)
        is_empty: Mask = is_absent[self.get_indices(self.own_fields)].all(axis=0)
        if self.is_paired or self.lags:
            return is_empty
        return is_empty | self._find_incomplete(columns, event_times_ns)

    def find_placeholders(self, columns: Floats, event_times_ns: Ints) -> Mask:
        """Return the accepted rows that have no reading, and only take a position for lags."""
        if self.is_paired:
            is_empty: Mask = np.isnan(columns).all(axis=0)
            return is_empty
        return self._find_incomplete(columns, event_times_ns)

    def get_indices(self, names: tuple[str, ...]) -> list[int]:
        """Return the index of each of `names` in `fields`."""
        return list(map(self.fields.index, names))

    def _find_incomplete(self, columns: Floats, event_times_ns: Ints) -> Mask:
        """Return the rows that lack a required field, and are not filtered."""
        is_incomplete: Mask = np.isnan(columns[self.get_indices(self.required_fields)]).any(axis=0)
        return is_incomplete & ~self.find_filtered(self.name_columns(columns, event_times_ns))

    @property
    def expressions(self) -> list[Expression]:
        return [*self.formula.variables, *([self.condition.expression] if self.condition else [])]

    @functools.cached_property
    def _tests_for_missing(self) -> bool:
        """Whether a value that is still to come could turn `where` from FALSE to TRUE."""
        roots = [self.condition.expression] if self.condition else []
        return bool(find_nodes(roots, Membership) or find_nodes(roots, MissingTest))
