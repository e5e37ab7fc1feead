"""Cuts valid JSON messages into steps."""

import codecs
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from streamreg.core.columns import ValueKind
from streamreg.formats.json_fields import parse_document
from streamreg.formats.json_nesting import MAX_DEPTH
from streamreg.formats.json_paths import KeyTree
from streamreg.formats.json_templates.table import NO_COLUMN, START_STATE, Action, Scope, Step
from streamreg.formats.json_templates.tokens import iter_tokens, list_embedded_tokens
from streamreg.formats.json_types import KeyNode

MAX_STEP_COUNT = 4096
_MAX_LITERAL_BYTES = 1024


@dataclass(eq=False)
class _Selection:
    """A node of the key tree, which hashes by identity."""

    node: KeyNode
    column_index: int
    scope: Scope
    members: dict[str, _Selection]
    elements: dict[int, _Selection]
    row: _Selection | None


class _Frame(NamedTuple):
    """An open object or array."""

    selection: _Selection | None
    is_array: bool
    is_embedded: bool  # in a string
    element_index: int = 0  # of the next element; it stays once it is past the selected ones


# The open objects and arrays, and whether a value has just ended.
_State = tuple[tuple[_Frame, ...], bool]


class StepLearner:
    """Collects the steps of messages. `column_count` includes those that only the matcher uses."""

    def __init__(self, tree: KeyTree) -> None:
        self.column_count = tree.column_count
        self._root = self._build_selection(tree.root, Scope.MESSAGE, is_root=True)
        self.clear()

    def clear(self) -> None:
        self._state_indices: dict[_State, int] = {((), False): START_STATE}
        self._steps: dict[tuple[_State, bytes], Step] = {}

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def list_steps_by_state(self) -> list[list[Step]]:
        steps_by_state: list[list[Step]] = [[] for _ in self._state_indices]
        for (state, _), step in self._steps.items():
            steps_by_state[self._state_indices[state]].append(step)
        return steps_by_state

    def learn_message(self, message: bytes) -> None:
        """Add the steps of `message` if it is valid, as far as it is supported and they fit."""
        if parse_document(message.removeprefix(codecs.BOM_UTF8)) is None:
            return
        state: _State = ((), False)
        for step, next_state in self._iter_steps(message):
            if (state, step.literal) not in self._steps:
                if len(step.literal) > _MAX_LITERAL_BYTES or self.step_count == MAX_STEP_COUNT:
                    return
                index = self._state_indices.setdefault(next_state, len(self._state_indices))
                self._steps[state, step.literal] = step._replace(next_state=index)
            state = next_state

    def _build_selection(self, node: KeyNode, scope: Scope, is_root: bool = False) -> _Selection:
        column_index = node.column_index
        if column_index < 0 and not (node.is_leaf or is_root):
            # The matcher finds a repeated key by its column, so every parent needs one.
            column_index, self.column_count = self.column_count, self.column_count + 1
        child_scope = min(scope, Scope.ROW)
        children = [self._build_selection(child, child_scope) for child in node.children]
        return _Selection(
            node,
            column_index,
            scope,
            {child.node.key: child for child in children},
            {index: child for child in children if (index := child.node.array_index) is not None},
            node.row_tree and self._build_selection(node.row_tree, Scope.NEW_ROW, is_root=True),
        )

    def _iter_steps(self, message: bytes) -> Iterator[tuple[Step, _State]]:
        """Yield each step and the state after it. Stops at what only the JSON library reads."""
        frames: list[_Frame] = []
        tokens, key, start = iter_tokens(message), b"", 0
        while token := next(tokens, None):
            if token.kind == "key":
                key = token.text
                continue
            if token.kind == "close":
                frames.pop()
                continue
            selection = self._select_value(frames, key)
            if selection and not selection.node.is_leaf and (inner := list_embedded_tokens(token)):
                token, tokens = inner[0], itertools.chain(inner[1:], tokens)
            if token.kind == "open":
                is_array = token.text == b"["
                frames.append(_Frame(selection, is_array, token.is_embedded))
                if len(frames) > MAX_DEPTH or (
                    selection and selection.node.is_positional and not is_array
                ):
                    return
                if selection and (step := _build_open_step(selection, is_array)):
                    literal, start = message[start : token.end], token.end
                    yield step._replace(literal=literal), (tuple(frames), False)
            elif frames or self._root.column_index != NO_COLUMN:
                literal, start = message[start : token.start], token.end
                step = _build_scalar_step(literal, selection, token.is_embedded)
                yield step, (tuple(frames), True)
            else:
                return
        yield Step(message[start:], Action.END), ((), False)

    def _select_value(self, frames: list[_Frame], key: bytes) -> _Selection | None:
        """Return the selection of the next value, and count it if it is an element."""
        if not frames:
            return self._root
        parent, is_array, _, element_index = frames[-1]
        if parent is None:
            return None
        if not is_array:
            return parent.members.get(parse_document(key))
        if parent.row:
            return parent.row
        if element_index <= max(parent.elements, default=-1):
            frames[-1] = frames[-1]._replace(element_index=element_index + 1)
        return parent.elements.get(element_index)


def _build_scalar_step(literal: bytes, selection: _Selection | None, is_embedded: bool) -> Step:
    if selection is None:  # The library checks the UTF-8 of all of a string that holds JSON.
        return Step(literal, Action.READ if is_embedded else Action.SKIP, is_embedded=is_embedded)
    return Step(
        literal,
        Action.READ_EXACT if selection.node.has_exact_integers else Action.READ,
        column_index=selection.column_index,
        scope=selection.scope,
        allows_text=selection.node.is_leaf,
        is_embedded=is_embedded,
    )


def _build_open_step(selection: _Selection, is_array: bool) -> Step | None:
    """Return a step with no literal, or None if the bracket changes no entry."""
    opens_rows = is_array and selection.row is not None
    if selection.column_index == NO_COLUMN and selection.scope != Scope.NEW_ROW and not opens_rows:
        return None
    # The library reads scattered elements as the members of an object.
    has_members = bool(selection.elements) and not (opens_rows or selection.node.is_positional)
    return Step(
        b"",
        Action.OPEN,
        column_index=selection.column_index,
        scope=Scope.ROW_ARRAY if opens_rows else selection.scope,
        opened_kind=ValueKind.ARRAY if is_array and not has_members else ValueKind.OBJECT,
    )
