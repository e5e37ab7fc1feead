"""The learned steps as arrays, with a radix tree that finds a step by its literal."""

import itertools
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import as_byte_array
from streamreg.core.words import WORD_BYTES

# Step 0 matches nothing. It is also the one before a message's first, and leads to START_STATE.
NO_STEP = START_STATE = 0
NO_COLUMN = -1


class Action(IntEnum):
    """What follows a step's literal. All but the first three read a scalar."""

    FAIL = 0
    END = 1  # of the message
    OPEN = 2  # The literal ends with the opening bracket of a selected object or array.
    SKIP = 3
    READ = 4
    READ_EXACT = 5  # An integer stays an integer.


class Scope(IntEnum):
    """The entry that receives a step's value."""

    MESSAGE = 0
    ROW = 1
    NEW_ROW = 2
    ROW_ARRAY = 3  # the message's, which then has rows


class Step(NamedTuple):
    literal: bytes
    action: Action
    next_state: int = START_STATE
    column_index: int = NO_COLUMN
    scope: Scope = Scope.MESSAGE
    allows_text: bool = True  # Above a leaf, a string may hold JSON, which needs other steps.
    is_embedded: bool = False  # whether the value is in a string of JSON, with escaped quotes
    opened_kind: int = 0  # the ValueKind of what OPEN opens


# A step has the first two words of its literal, which is all of most. Masks select their bytes.
HEAD_BYTES = 2 * WORD_BYTES
_STEP_DTYPE = np.dtype(
    [(name, np.int64) for name in ("word_0", "word_1", "mask_0", "mask_1")]
    + [(name, np.int32) for name in ("literal_start", "literal_length", *Step._fields[1:])]
)


class TemplateTable(NamedTuple):
    """A node of a radix tree is a step's index, or the negative of a branch's index."""

    steps: NDArray[np.void]
    literals: Bytes  # padded, so that a word can be read anywhere in a literal
    root_nodes: Ints  # by state
    branch_offsets: Ints  # the offset in a literal of the byte that selects the child
    branch_children: NDArray[np.int16]  # (branches, 256)


def build_table(steps_by_state: Sequence[Sequence[Step]]) -> TemplateTable:
    steps = [Step(b"", Action.FAIL), *itertools.chain.from_iterable(steps_by_state)]
    literals = [step.literal for step in steps]
    starts = itertools.accumulate(map(len, literals), initial=0)
    records = [
        (*_split_head(literal), *_split_head(b"\xff" * len(literal)), start, len(literal), *rest)
        for start, (literal, *rest) in zip(starts, steps, strict=False)
    ]
    bounds = itertools.pairwise(itertools.accumulate(map(len, steps_by_state), initial=1))
    return TemplateTable(
        np.array(records, _STEP_DTYPE),
        as_byte_array(b"".join([*literals, bytes(WORD_BYTES)])),
        *_build_radix_trees(literals, [list(range(*each)) for each in bounds]),
    )


def _split_head(literal: bytes) -> tuple[int, int]:
    return struct.unpack_from("<qq", literal.ljust(HEAD_BYTES, b"\0"))


def _build_radix_trees(
    literals: list[bytes], groups: list[list[int]]
) -> tuple[Ints, Ints, NDArray[np.int16]]:
    """Return a tree for each of `groups` of step indices. It leads to the longest literal."""
    branch_groups: list[list[int]] = [[]]  # Branch 0 is unused, since its node would be NO_STEP.

    def add_node(group: list[int]) -> int:
        if len(group) <= 1:
            return group[0] if group else NO_STEP
        branch_groups.append(sorted(group, key=literals.__getitem__))
        return 1 - len(branch_groups)

    root_nodes = [add_node(group) for group in groups]
    offsets, children = [0], [np.zeros(256, np.int16)]
    for group in itertools.islice(branch_groups, 1, None):  # It grows during the loop.
        first, last = literals[group[0]], literals[group[-1]]
        offset = next((i for i, byte in enumerate(first) if byte != last[i]), len(first))
        # A literal that ends here is the child for every byte that no longer one has.
        row = np.full(256, group.pop(0) if len(first) == offset else NO_STEP, np.int16)
        for byte, subgroup in itertools.groupby(group, lambda step: literals[step][offset]):  # noqa: B023
            row[byte] = add_node(list(subgroup))
        offsets.append(offset)
        children.append(row)
    return np.array(root_nodes), np.array(offsets), np.array(children)
