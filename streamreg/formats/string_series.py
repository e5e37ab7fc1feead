"""Converts between Polars strings and the representation that kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from streamreg.core import binary_arrays
from streamreg.core.binary_arrays import BinaryArray


def to_binary_array(texts: pl.Series) -> BinaryArray:
    """Return the UTF-8 bytes of `texts` in one buffer. Nulls stay null."""
    data = binary_arrays.as_byte_array(texts.str.join("").cast(pl.Binary).item())
    lengths = texts.str.len_bytes().cast(pl.Int64).fill_null(-1).to_numpy()
    return binary_arrays.from_packed(data, np.array(lengths))


def to_string_series(texts: BinaryArray) -> pl.Series:
    """Return `texts`, which must be valid UTF-8, as Polars strings. Nulls stay null."""
    packed = binary_arrays.from_packed(texts.pack_bytes(), texts.lengths)
    content = pl.lit(pl.Series([packed.data.tobytes()], dtype=pl.Binary))
    starts, lengths = pl.Series(packed.starts), pl.Series(packed.lengths)
    if texts.lengths.min(initial=0) < 0:
        starts, lengths = starts.set(lengths < 0, None), lengths.clip(0)
    return pl.select(content.bin.slice(starts, lengths)).to_series().cast(pl.String)


def to_series(cells: BinaryArray | NDArray[Any] | pl.Series) -> pl.Series:
    if isinstance(cells, np.ndarray):
        return pl.Series(cells)
    return to_string_series(cells) if isinstance(cells, BinaryArray) else cells
