"""Decodes `$key` and `$key.PATH`: from text or JSON, or with the key's schema in the registry."""

import functools

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.columns import Column, DecodedBatch, build_text_column, overlay_columns
from streamreg.core.messages import MessageBatch
from streamreg.formats.decoder_factory import build_json_decoder, build_schema_decoder
from streamreg.formats.field_paths import KEY_PATH, VALUE_PATH, get_path_in_key
from streamreg.formats.row_limits import RowLimits
from streamreg.formats.spec import FormatSpec
from streamreg.formats.workers import WorkerPool
lazy from streamreg.formats.schema_framing import (
    FramedBatch,
    SchemaDecoder,
    resolve_keys,
    select_schema_type,
)
lazy from streamreg.formats.schema_registry import SchemaRegistry


class KeyDecoder:
    """Decodes the paths of `spec` that refer to the key."""

    def __init__(self, spec: FormatSpec, workers: WorkerPool, limits: RowLimits) -> None:
        self._spec, self._workers, self._limits = spec, workers, limits
        self._inner_paths = {
            path: inner_path
            for path in spec.paths
            if (inner_path := get_path_in_key(path)) is not None
        }
        json_paths = tuple(dict.fromkeys(self._inner_paths.values()))
        self._json_decoder = build_json_decoder(
            FormatSpec("json", json_paths, json_paths), workers, limits
        )
        self._registry = None
        if spec.schema_registry and (self._inner_paths or KEY_PATH in spec.paths):
            format_name = "Protobuf" if spec.format == "protobuf" else "Avro"
            self._registry = SchemaRegistry(spec.schema_registry, format_name)
        self._get_schema_decoder = functools.cache(self._build_schema_decoder)

    def decode(self, messages: MessageBatch) -> tuple[dict[str, Column], dict[int, str]]:
        """Return columns with one row for each message, and the errors by message index."""
        columns = (
            {KEY_PATH: build_text_column(messages.keys)} if KEY_PATH in self._spec.paths else {}
        )
        if self._registry is None:
            return columns | self._decode_json(messages), {}
        framed = resolve_keys(messages, self._registry)
        is_plain = np.ones(messages.size, np.bool_)
        is_plain[list(framed.errors)] = False
        for group in framed.groups:
            is_plain[group.message_indices] = False
        if is_plain.any():
            columns |= self._decode_json(messages)
        rows, errors = np.arange(messages.size), dict(framed.errors)
        layers: dict[str, list[tuple[Ints, Column]]] = {path: [] for path in self._inner_paths}
        layers |= {path: [(rows, column.keep_rows(is_plain))] for path, column in columns.items()}
        for schema_type in dict.fromkeys(group.schema_type for group in framed.groups):
            typed = select_schema_type(framed, schema_type)
            for path, column in self._decode_with_schema(messages, typed, errors).items():
                layers[path].append((rows, column))
        return (
            {path: overlay_columns(messages.size, each) for path, each in layers.items()},
            {index: type(error)(f"the key: {error}") for index, error in errors.items()},
        )

    def _decode_json(self, messages: MessageBatch) -> dict[str, Column]:
        if not self._inner_paths:
            return {}
        decoded = self._json_decoder.decode(messages._replace(values=messages.keys))
        return _take_first_rows(decoded, self._inner_paths, messages.size)

    def _decode_with_schema(
        self, messages: MessageBatch, framed: FramedBatch, errors: dict[int, str]
    ) -> dict[str, Column]:
        """Decode keys with schemas of one type, and add their errors to `errors`."""
        schema_type, columns = framed.groups[0].schema_type, dict[str, Column]()
        indices = np.concatenate([group.message_indices for group in framed.groups]).tolist()
        if schema_type not in ("AVRO", "PROTOBUF"):
            errors |= dict.fromkeys(indices, f"its schema has the type {schema_type:.20}")
            return {}
        whole_key = {KEY_PATH: VALUE_PATH} if KEY_PATH in self._spec.paths else {}
        for paths in filter(None, [self._inner_paths, whole_key]):
            decoder = self._get_schema_decoder(schema_type, tuple(dict.fromkeys(paths.values())))
            decoded = decoder.decode_framed(messages, framed)
            columns |= _take_first_rows(decoded, paths, messages.size)
            if decoded.errors:
                rows = _find_first_rows(decoded, messages.size).tolist()
                errors |= {i: decoded.errors[rows[i]] for i in indices if rows[i] in decoded.errors}
        return columns

    def _build_schema_decoder(self, schema_type: str, paths: tuple[str, ...]) -> SchemaDecoder:
        spec = FormatSpec(
            "avro" if schema_type == "AVRO" else "protobuf",
            paths=paths,
            label_paths=paths,
            time_path=self._inner_paths.get(self._spec.time_path or ""),
            schema_registry=self._spec.schema_registry,
            unwraps_record=paths == (VALUE_PATH,),
        )
        return build_schema_decoder(spec, self._workers, self._limits)


def _find_first_rows(decoded: DecodedBatch, message_count: int) -> Ints:
    indices = np.arange(message_count)
    return (
        indices
        if decoded.message_indices is None
        else decoded.message_indices.searchsorted(indices)
    )


def _take_first_rows(
    decoded: DecodedBatch, inner_paths: dict[str, str], message_count: int
) -> dict[str, Column]:
    """If a key is an array, use its first row."""
    rows = (
        slice(None) if decoded.message_indices is None else _find_first_rows(decoded, message_count)
    )
    return {path: decoded.columns[inner].take(rows) for path, inner in inner_paths.items()}
