"""Finds the fields whose text is compared by its spelling, even where it reads as a number.

A field is one of those if a level or a literal for it is such text, as the versions "1.1" and
"1.10" are. In any other field, "1.10" is the number 1.1, as a CSV cell must be.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.errors import UsageError
from streamreg.formula.expressions import Expression, Field
from streamreg.formula.keys import Level, compute_exact_key, compute_key, is_number_text
from streamreg.formula.logic import Comparison, Literal, Membership, MissingTest, strip_identity
from streamreg.formula.term_columns import Factor, FactorCall


@dataclass(frozen=True)
class Spellings:
    """The texts of one field's levels and literals that read as numbers."""

    texts: frozenset[str]

    def compute_key(self, value: Level) -> float:
        """Return the key of one value of the field."""
        if isinstance(value, str):
            return compute_exact_key(str(value))
        return self._keys_by_number.get(key := compute_key(value), key)

    def convert_numbers(self, keys: Floats) -> Floats:
        """Return the field's keys for values that are not text, and have the usual `keys`."""
        for number, key in self._keys_by_number.items():
            keys = np.where(keys == number, key, keys)
        return keys

    @functools.cached_property
    def _keys_by_number(self) -> dict[float, float]:
        """A number has no spelling, so it equals the text with its value, if there is only one."""
        keys = defaultdict(list)
        for text in self.texts:
            keys[compute_key(text)].append(compute_exact_key(text))
        return {number: each[0] for number, each in keys.items() if len(each) == 1}


def find_spellings(expressions: Iterable[Expression]) -> dict[str, Spellings]:
    """Return the spellings of such fields. `expressions` must be all that read the same columns.

    Raises UsageError if a field is needed both as a number and by its spelling.
    """
    texts, number_fields = defaultdict[str, set[str]](set), set()
    for expression in expressions:
        for name, constants in _list_field_uses(expression):
            texts[name] |= {each for each in constants or () if is_number_text(each)}
            if constants is None or any(type(each) in (int, float) for each in constants):
                number_fields.add(name)
    for name in number_fields:
        for text in texts.pop(name):
            if compute_exact_key(text) != compute_key(text):
                raise UsageError(
                    f"{name} is used both as a number and as the text {text!r}; write {text} "
                    "without quotes, or read the field under a second name"
                )
    return {name: Spellings(frozenset(each)) for name, each in texts.items() if each}


def _list_field_uses(node: Expression) -> list[tuple[str, Sequence[Level] | None]]:
    """Return each use of a field, with the constants that it may equal, or None for a number."""
    if isinstance(node, Field):
        return [(node.name, None)]
    names = {each.source_field for each in node.children if not _is_literal(each)}
    is_text_test = isinstance(node, Comparison | Membership | MissingTest | Factor | FactorCall)
    if is_text_test and node.key_operands and len(names) == 1 and (name := names.pop()):
        if isinstance(node, Factor):
            return [(name, node.levels.values)]
        children = map(strip_identity, node.children)
        return [(name, [each.value for each in children if isinstance(each, Literal)])]
    return [use for child in node.children for use in _list_field_uses(child)]


def _is_literal(node: Expression) -> bool:
    return isinstance(strip_identity(node), Literal)
