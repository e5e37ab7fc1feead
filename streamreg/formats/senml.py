"""Decodes SenML packs in JSON (RFC 8428)."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.columns import (
    Column,
    DecodedBatch,
    OversizedMessageDetail,
    ValueKind,
    build_number_column,
)
from streamreg.core.durations import MILLISECOND_NS, SECOND_NS
from streamreg.core.messages import MessageBatch
from streamreg.core.timestamps import MAX_TIME_NS, NO_TIME
from streamreg.formats import senml_names, values
from streamreg.formats.field_paths import TIME_PATH, UNIT_PATH
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.row_limits import check_text_bytes, clear_messages
from streamreg.formats.senml_labels import find_unknown_mandatory_labels
from streamreg.formats.workers import WorkerPool

_BASE_LABELS = ("bn", "bt", "bv", "bs", "bu", "bver")
_REQUIRED_LABELS = ("bn", "bt", "bv", "bu", "bver", "n", "t", "v", "u")
_MAX_VERSION = 10
# Smaller times are relative to the record timestamp.
_MIN_ABSOLUTE_TIME_NS = 2**28 * SECOND_NS
_NAME_SIZE_ERROR = OversizedMessageDetail(
    f"the pack's resolved names are over {senml_names.MAX_EXPANSION_FACTOR} times its size"
)


class SenmlDecoder:
    """A Decoder with one row for each SenML record, to which the base fields are applied."""

    def __init__(
        self, paths: Sequence[str], reading_names: Sequence[str], workers: WorkerPool
    ) -> None:
        self._labels = [path for path in paths if path != TIME_PATH]
        self._reading_names = reading_names
        sum_labels = ["bs"] if "s" in paths else []
        selected_labels = list(dict.fromkeys([*_REQUIRED_LABELS, *sum_labels, *self._labels]))
        self._json_decoder = JsonDecoder(selected_labels, ["n"], None, workers)

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        decoded = self._json_decoder.decode(messages)
        message_indices = (
            np.arange(messages.size) if decoded.message_indices is None else decoded.message_indices
        )
        columns = {
            label: _forward_fill(column, message_indices) if label in _BASE_LABELS else column
            for label, column in decoded.columns.items()
        }
        if size_errors := check_text_bytes(decoded._replace(columns=columns)):
            return self.decode(clear_messages(messages, size_errors)).with_message_errors(
                size_errors
            )
        columns["bn"], columns["n"], oversized_packs = senml_names.split_names(
            columns["bn"],
            columns["n"],
            self._reading_names,
            "bn" in self._labels,
            message_indices,
            messages.values.lengths,
        )
        columns["v"] = _add_base(columns["v"], columns["bv"])
        if "s" in columns:
            columns["s"] = _add_base(columns["s"], columns["bs"])
        has_unit = ~columns["u"].has_kind(ValueKind.ABSENT)
        columns[UNIT_PATH] = columns["u"] = columns["u"].merge_where(has_unit, columns["bu"])
        columns[TIME_PATH] = _resolve_times(
            columns["bt"], columns["t"], messages.record_timestamps_ms[message_indices]
        )

        pack_errors: dict[int, str] = dict.fromkeys(oversized_packs.tolist(), _NAME_SIZE_ERROR)
        pack_errors |= _check_versions(columns["bver"], message_indices)
        for index, label in find_unknown_mandatory_labels(messages.values, self._labels).items():
            pack_errors[index] = f"the SenML label {label!r} is unknown, and must be understood"
        return _reject_packs(decoded._replace(columns=columns), pack_errors, message_indices)


def _forward_fill(column: Column, message_indices: Ints) -> Column:
    """Apply each base field to its own record and to the later records of the same pack."""
    if not column.kinds.any():
        return column
    rows = np.arange(len(message_indices))
    last_present_rows = np.maximum.accumulate(np.where(column.has_kind(ValueKind.ABSENT), 0, rows))
    return column.take(
        np.where(message_indices[last_present_rows] == message_indices, last_present_rows, rows)
    )


def _add_base(column: Column, base: Column) -> Column:
    """Add `base` to the values of `column`. A value that is not a number stays, to be quoted."""
    if not base.kinds.any():
        return column
    numbers = values.to_floats(column)
    with np.errstate(over="ignore", invalid="ignore"):
        totals = build_number_column(numbers + values.to_floats(base))
    return totals.merge_where(~base.has_kind(ValueKind.ABSENT) & np.isfinite(numbers), column)


def _resolve_times(base_times: Column, times: Column, record_timestamps_ms: Ints) -> Column:
    base_times_ns, times_ns = _to_nanoseconds(base_times), _to_nanoseconds(times)
    resolved_times_ns = base_times_ns + times_ns
    is_relative = resolved_times_ns < _MIN_ABSOLUTE_TIME_NS
    origins_ms = is_relative * record_timestamps_ms
    column = build_number_column(resolved_times_ns + origins_ms * MILLISECOND_NS)
    # A time of 0 means the record timestamp, which is the default for an absent time.
    column = column.keep_rows((resolved_times_ns != 0) & (origins_ms >= 0))
    # A sum that overflows is passed on as a float, which is out of range.
    float_times_ns = base_times_ns.astype(np.float64) + times_ns
    float_times_ns += origins_ms * float(MILLISECOND_NS)
    if (is_overflow := np.abs(float_times_ns) > MAX_TIME_NS).any():
        column = build_number_column(float_times_ns).merge_where(is_overflow, column)
    # Keep an invalid bt or t as it is, so that the rejection can quote it.
    return base_times.merge_where(
        base_times_ns == NO_TIME, times.merge_where(times_ns == NO_TIME, column)
    )


def _to_nanoseconds(column: Column) -> Ints:
    return np.where(column.has_kind(ValueKind.ABSENT), 0, values.to_times_ns(column, SECOND_NS))


def _check_versions(column: Column, message_indices: Ints) -> dict[int, str]:
    """Return an error for each pack whose `bver` is not one supported version throughout."""
    if not column.kinds.any():
        return {}
    is_absent = column.has_kind(ValueKind.ABSENT)
    versions = np.where(is_absent, _MAX_VERSION, values.to_floats(column))
    is_changed = (np.diff(versions) != 0) & (np.diff(message_indices) == 0)
    is_unsupported = ~np.isin(versions, np.arange(1, _MAX_VERSION + 1))
    return dict.fromkeys(
        message_indices[1:][is_changed].tolist(), "the SenML pack has more than one version (bver)"
    ) | dict.fromkeys(
        message_indices[is_unsupported].tolist(),
        f"the SenML version (bver) is not an integer from 1 to {_MAX_VERSION}",
    )


def _reject_packs(
    decoded: DecodedBatch, errors: Mapping[int, str], message_indices: Ints
) -> DecodedBatch:
    """Ignore every record of the packs in `errors`. A JSON error takes precedence."""
    if not errors:
        return decoded
    is_ignored = np.isin(message_indices, list(errors))
    if decoded.is_ignored is not None:
        is_ignored |= decoded.is_ignored
    row_errors = {**decoded.with_message_errors(errors).errors, **decoded.errors}
    return decoded._replace(errors=row_errors, is_ignored=is_ignored)
