"""Reorders the rows of a batch. A permutation must keep the rows of each message together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamreg.connectors.files.request import TableBatch
from streamreg.core.arrays import Ints
from streamreg.core.columns import DecodedBatch
lazy from streamreg.pipeline.observations import ModelRows, ObservationBatch


def permute_table_batch(batch: TableBatch, rows: Ints) -> TableBatch:
    """Return `batch` in the order of `rows`."""
    decoded = batch.decoded
    permuted = DecodedBatch(
        {name: column.take(rows) for name, column in decoded.columns.items()},
        _permute_errors(decoded.errors, rows),
        is_ignored=None if decoded.is_ignored is None else decoded.is_ignored[rows],
    )
    dictionaries = {
        name: dictionary._replace(codes=dictionary.codes[rows])
        for name, dictionary in batch.dictionaries.items()
    }
    return batch._replace(
        decoded=permuted, line_numbers=batch.line_numbers[rows], dictionaries=dictionaries
    )


def permute_observations(batch: ObservationBatch, rows: Ints) -> ObservationBatch:
    """Return `batch`, which comes from a file, in the order of `rows`."""
    messages = batch.messages
    messages = messages._replace(values=messages.values.take(rows), offsets=messages.offsets[rows])
    arrays: dict[str, Any] = {
        name: member.take(rows, axis=-1)
        for name, member in batch._asdict().items()
        if isinstance(member, np.ndarray)
    }
    if batch.is_first_row is not None:
        arrays["is_first_row"] = np.diff(messages.offsets, prepend=-1) != 0
    return batch._replace(
        messages=messages,
        series_names=batch.series_names.take(rows),
        models={
            name: ModelRows._make(None if mask is None else mask[rows] for mask in masks)
            for name, masks in batch.models.items()
        },
        row_errors=_permute_errors(batch.row_errors, rows),
        **arrays,
    )


def _permute_errors[T](errors: Mapping[int, T], rows: Ints) -> dict[int, T]:
    new_rows = np.argsort(rows, kind="stable")[list(errors)].tolist()
    return dict(sorted(zip(new_rows, errors.values(), strict=True)))
