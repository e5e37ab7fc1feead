"""Encodes some rows of a batch for a peer, and decodes them to a batch there.

The array names are part of the wire format.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.config.root import Config
from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.hashing import hash_keys
from streamreg.core.messages import MessageBatch
from streamreg.pipeline.observations import ModelRows, ObservationBatch
from streamreg.pipeline.partition_buffer import compute_buffer_fractions
from streamreg.pipeline.partition_clock import CONFIRMATION_ROW_COUNT
from streamreg.reporting.rejections import MAX_PAYLOAD_BYTES
from streamreg.runtime.peer_messages import RepartitionBatch
from streamreg.state import codec

_Arrays = dict[str, NDArray[Any]]
# By array name, the members of `ObservationBatch` that are sent unless they are None.
_OPTIONAL_COLUMNS = {
    "ambiguous": "is_time_ambiguous",
    "restart_keys": "restart_keys",
    "source_keys": "source_keys",
    "copies": "is_copy",
    "shared_keys": "shared_keys",
}


def encode_batch(
    config: Config, batch: ObservationBatch, row_mask: Mask, include_raw_messages: bool
) -> RepartitionBatch:
    """Encode the rows of `batch` that `row_mask` selects, and every shared reading.

    The last rows of each partition range are included, unaccepted, to advance the peer's watermark.
    """
    messages, is_included = batch.messages, row_mask.copy()
    if batch.shared_keys is not None:
        is_included |= batch.shared_keys != 0
    range_stops = np.cumsum(
        [partition_range.message_count for partition_range in messages.partition_ranges]
    )
    for partition_range, stop in zip(messages.partition_ranges, range_stops.tolist(), strict=True):
        is_included[stop - min(partition_range.message_count, CONFIRMATION_ROW_COUNT) : stop] = True
    rows = np.flatnonzero(is_included)
    row_counts = np.diff(rows.searchsorted(range_stops), prepend=0).tolist()
    partition_ranges = [
        partition_range._replace(message_count=row_count)
        for partition_range, row_count in zip(messages.partition_ranges, row_counts, strict=True)
    ]
    is_accepted, names = row_mask.take(rows), batch.series_names.take(rows)
    arrays: _Arrays = {
        "offsets": messages.offsets.take(rows),
        "times": batch.event_times_ns.take(rows),
        "arrivals": batch.record_timestamps_ns.take(rows),
        "rejected": np.isin(rows, list(batch.row_errors)),
        **_pack_strings("names", names._replace(lengths=names.lengths * is_accepted)),
    }
    for name, values in zip(config.reading_fields, batch.fields, strict=True):
        arrays[f"field/{name}"] = values.take(rows)
    for model, model_rows in batch.models.items():
        arrays[f"taken/{model}"] = model_rows.is_accepted.take(rows) & is_accepted
    for name, member in _OPTIONAL_COLUMNS.items():
        if (column := getattr(batch, member)) is not None:
            arrays[name] = column.take(rows, axis=-1)
    if batch.unit_codes is not None:
        for name, codes in zip(config.reading_fields, batch.unit_codes, strict=True):
            arrays[f"unit/{name}"] = codes.take(rows)
    if include_raw_messages:
        arrays |= _pack_raw_messages(messages, rows)
    return RepartitionBatch(
        partition_ranges, compute_buffer_fractions(batch), codec.pack_arrays(arrays)
    )


def decode_batch(config: Config, encoded: RepartitionBatch) -> ObservationBatch:
    """Return the rows of `encoded`. A null message is one that the sender has already rejected."""
    arrays = {name: array.copy() for name, array in codec.unpack_arrays(encoded.arrays).items()}
    offsets, record_timestamps_ns = arrays["offsets"], arrays["arrivals"]
    names = _unpack_strings("names", arrays)
    all_false = np.zeros(len(offsets), np.bool_)
    models = {model: ModelRows(arrays[f"taken/{model}"], all_false) for model in config.models}
    fields = np.empty((len(config.reading_fields), len(offsets)))
    for name, values in zip(config.reading_fields, fields, strict=True):
        values[:] = arrays[f"field/{name}"]
    unit_codes = None
    if any(name.startswith("unit/") for name in arrays):
        unit_codes = np.array([arrays[f"unit/{name}"] for name in config.reading_fields])
    keys = bodies = nulls = binary_arrays.repeat_string(None, len(offsets))
    if (message_indices := arrays.get("owners")) is not None:
        keys = _unpack_strings("keys", arrays).take(message_indices)
        bodies = _unpack_strings("bodies", arrays).take(message_indices)
    bodies = bodies._replace(
        lengths=np.where(arrays["rejected"], -1, np.maximum(bodies.lengths, 0))
    )
    optional_columns: dict[str, Any] = {
        member: arrays.get(name) for name, member in _OPTIONAL_COLUMNS.items()
    }
    return ObservationBatch(
        MessageBatch(
            bodies,
            keys,
            nulls,
            record_timestamps_ns // MILLISECOND_NS,
            offsets,
            encoded.partition_ranges,
        ),
        names,
        hash_keys(names),
        arrays["times"],
        record_timestamps_ns,
        fields,
        np.logical_or.reduce([model_rows.is_accepted for model_rows in models.values()]),
        all_false,
        _mark_first_rows(offsets),
        models,
        {},
        unit_codes=unit_codes,
        **optional_columns,
    )


def _pack_raw_messages(messages: MessageBatch, rows: Ints) -> _Arrays:
    """Pack each message of `rows` once, truncated to what a rejection would quote."""
    is_first_row = _mark_first_rows(messages.values.starts.take(rows))
    arrays: _Arrays = {"owners": (is_first_row.cumsum() - 1).astype(np.int32)}
    for name, column in (("keys", messages.keys), ("bodies", messages.values)):
        strings = column.take(rows[is_first_row])
        lengths = np.minimum(strings.lengths, MAX_PAYLOAD_BYTES + 1)
        arrays |= _pack_strings(name, strings._replace(lengths=lengths))
    return arrays


def _mark_first_rows(message_ids: Ints) -> Mask:
    is_first_row: Mask = np.diff(message_ids, prepend=-1) != 0
    return is_first_row


def _pack_strings(name: str, strings: BinaryArray) -> _Arrays:
    return {name: strings.pack_bytes(), f"{name}/lengths": strings.lengths.astype(np.int32)}


def _unpack_strings(name: str, arrays: Mapping[str, NDArray[Any]]) -> BinaryArray:
    return binary_arrays.from_packed(arrays[name], arrays[f"{name}/lengths"].astype(np.int64))
