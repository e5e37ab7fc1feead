"""Builds the decoder of each message format."""

import functools
import importlib

from streamreg.core.errors import UsageError, suggest_name
from streamreg.formats.connect_messages import ConnectDecoder
from streamreg.formats.csv_messages import CsvDecoder
from streamreg.formats.decoder import Decoder
from streamreg.formats.field_paths import is_envelope_path
from streamreg.formats.influx import InfluxDecoder
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.row_counts import count_json_rows, count_lines
from streamreg.formats.row_limits import RowLimitedDecoder, RowLimits
from streamreg.formats.senml import SenmlDecoder
from streamreg.formats.spec import FormatSpec
from streamreg.formats.workers import WorkerPool
lazy from streamreg.formats.avro import AvroDecoder
lazy from streamreg.formats.protobuf import ProtobufDecoder
lazy from streamreg.formats.schema_framing import SchemaDecoder
lazy from streamreg.formats.time_parts import JoinedTimeDecoder

_MODULES_BY_EXTRA = {"avro": "fastavro", "protobuf": "google.protobuf"}


def build_value_decoder(spec: FormatSpec, workers: WorkerPool, limits: RowLimits) -> Decoder:
    """Return the decoder of the paths of `spec` that are within a message's value."""
    paths, label_paths = _list_value_paths(spec)
    match spec.format:
        case "json":
            json_decoder = JsonDecoder(paths, label_paths, spec.rows_path, workers)
            reading_paths = [path for path in paths if path in spec.reading_paths]
            connect_decoder = ConnectDecoder(json_decoder, reading_paths, spec.rows_path)
            return _limit_json_rows(connect_decoder, spec.rows_path, limits)
        case "influx":
            return RowLimitedDecoder(InfluxDecoder(paths), count_lines, limits)
        case "senml":
            return _limit_json_rows(SenmlDecoder(paths, spec.reading_names, workers), None, limits)
        case "csv":
            return RowLimitedDecoder(_build_csv_decoder(spec), count_lines, limits)
        case "avro" | "protobuf":
            return build_schema_decoder(spec, workers, limits)


def build_schema_decoder(spec: FormatSpec, workers: WorkerPool, limits: RowLimits) -> SchemaDecoder:
    """Return the decoder of Avro or Protobuf. Raises UsageError if its extra is not installed."""
    try:
        importlib.import_module(_MODULES_BY_EXTRA[spec.format])
    except ImportError:
        raise UsageError(
            f"{spec.format.title()} needs the `{spec.format}` extra: "
            f"pip install '.[{spec.format}]' in the checkout"
        ) from None
    if spec.format == "protobuf":
        return ProtobufDecoder(spec, workers, limits)
    return AvroDecoder(spec, build_json_decoder(spec, workers, limits), workers)


def build_json_decoder(spec: FormatSpec, workers: WorkerPool, limits: RowLimits) -> Decoder:
    """Return a decoder of JSON that has no envelope of Kafka Connect."""
    decoder = JsonDecoder(*_list_value_paths(spec), spec.rows_path, workers)
    return _limit_json_rows(decoder, spec.rows_path, limits)


def _build_csv_decoder(spec: FormatSpec) -> Decoder:
    paths, label_paths = _list_value_paths(spec)
    numeric_paths = [path for path in paths if path not in label_paths]
    time_path, part_names = spec.time_path or "", []
    if "+" in time_path and time_path in paths and time_path not in spec.csv_columns:
        part_names = [name.strip() for name in time_path.split("+")]
        paths = list(dict.fromkeys([*(path for path in paths if path != time_path), *part_names]))
    for path in paths:
        if path not in spec.csv_columns:
            hint = suggest_name(path, spec.csv_columns) if spec.csv_columns else "name them all"
            raise UsageError(f"input.columns does not have {path!r}; {hint}")
    empty_text_paths = {path for path, text in spec.text_sentinels if not text}
    decoder = CsvDecoder(spec.csv_columns, paths, numeric_paths, empty_text_paths)
    return JoinedTimeDecoder(decoder, time_path, part_names) if part_names else decoder


def _list_value_paths(spec: FormatSpec) -> tuple[list[str], list[str]]:
    """Return the paths within the value, and those of them that are labels."""
    paths = [path for path in spec.paths if not is_envelope_path(path)]
    return paths, [path for path in paths if path in spec.label_paths]


def _limit_json_rows(decoder: Decoder, rows_path: str | None, limits: RowLimits) -> Decoder:
    count_rows = functools.partial(count_json_rows, rows_path=rows_path)
    return RowLimitedDecoder(decoder, count_rows, limits)
