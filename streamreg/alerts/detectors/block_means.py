"""Averages the consecutive rows of each series in blocks of a fixed size."""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper

BLOCK_SIZE = 16


class PartialBlock(NamedTuple):
    """The running sums of the block that is being filled."""

    size: Ints
    weight: Floats  # (series, 2)
    total: Floats  # (series, variables, 2)


def allocate_partial_blocks(count: int, variable_count: int) -> PartialBlock:
    """Return `count` empty blocks."""
    sums = np.zeros((count, 2)), np.zeros((count, variable_count, 2))
    return PartialBlock(np.zeros(count, np.int64), *sums)


@helper
def add_to_block(block: PartialBlock, index: int, point: Floats, variable_count: int) -> None:
    """Add `point` to the partial block."""
    block.size[index] += 1
    dd.add_to(block.weight[index], dd.ONE)
    dd.add_scaled_to(block.total[index], dd.ONE, point, variable_count)


@helper
def flush_block_mean(block: PartialBlock, index: int, mean: Floats, variable_count: int) -> None:
    """Store the block's mean in `mean`, and reset the block."""
    weight = dd.load(block.weight[index])
    for i in range(variable_count):
        dd.store(mean[i], dd.divide(dd.load(block.total[index, i]), weight))
        dd.store(block.total[index, i], dd.ZERO)
    block.size[index] = 0
    dd.store(block.weight[index], dd.ZERO)
