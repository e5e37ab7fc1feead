"""Detects Influx measurements that share tag and field names, and so would feed one fit."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from streamreg.config.input import WILDCARD
from streamreg.config.root import Config
from streamreg.core.columns import DecodedBatch, ValueKind
from streamreg.core.errors import StreamregError
from streamreg.formats.field_paths import MEASUREMENT_PATH
from streamreg.pipeline.observations import ObservationBatch
from streamreg.pipeline.series_settings import list_decoded_rows

_TELEGRAF_MEASUREMENT_PATH, _TELEGRAF_FIELD_PREFIX = "name", "fields."


def get_measurement_path(format_name: str, paths: Collection[str]) -> str | None:
    """Return the path of the measurement, if `paths` are of line protocol or Telegraf JSON."""
    if format_name == "influx":
        return MEASUREMENT_PATH
    is_telegraf = format_name == "json" and any(
        path.startswith(_TELEGRAF_FIELD_PREFIX) for path in paths
    )
    return _TELEGRAF_MEASUREMENT_PATH if is_telegraf else None


class MixtureDetector:
    """Records which measurements give each field of each model's series."""

    def __init__(self, config: Config) -> None:
        self._config, settings = config, config.input
        path = get_measurement_path(settings.format, config.field_paths)
        # Measurements that `where` lists by name are pooled on purpose.
        is_listed = any(
            settings.resolve_path(name) == path and WILDCARD not in allowed_values
            for name, allowed_values in settings.where.items()
        )
        self.measurement_path = None if is_listed else path
        self._measurements: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)

    def record_rows(self, decoded: DecodedBatch, observations: ObservationBatch) -> None:
        """Record the accepted rows. `decoded` must have a column for `measurement_path`."""
        if self.measurement_path is None:
            return
        decoded_rows = list_decoded_rows(observations)
        measurements = decoded.columns[self.measurement_path].texts.take(decoded_rows)
        for model_name, model_rows in observations.models.items():
            for row in np.flatnonzero(model_rows.is_accepted & (measurements.lengths > 0)).tolist():
                series = _decode_text(observations.series_names.get_bytes(row))
                for field in self._list_fields(model_name, decoded, decoded_rows[row]):
                    measurement = _decode_text(measurements.get_bytes(row))
                    self._measurements[model_name, series, field].add(measurement)

    def require_no_mixture(self) -> None:
        """Raise StreamregError if two measurements have given the same field of a series."""
        for (model_name, series, field), measurements in self._measurements.items():
            if len(measurements) > 1:
                first, second, *_ = sorted(measurements)
                path, own_series = self.measurement_path, self._config.models[model_name].series
                setting = "input.series" if own_series is None else "the model's series"
                raise StreamregError(
                    f"model {model_name!r} mixes the measurements {first!r} and {second!r}, which "
                    f"both have {field!r} for series {series!r}; add {path} to {setting}, "
                    f"or choose one with input.where: {{{path}: {first!r}}}"
                )

    def _list_fields(self, model_name: str, decoded: DecodedBatch, row: int) -> list[str]:
        settings = self._config.input
        if settings.readings:
            names = decoded.columns[settings.resolve_path(settings.readings.name)].texts
            return [_decode_text(names.get_bytes(row))]
        return [
            field
            for field in self._config.models[model_name].formula.fields
            if decoded.columns[settings.resolve_path(field)].kinds[row] != ValueKind.ABSENT
        ]


def _decode_text(content: bytes | None) -> str:
    return (content or b"").decode(errors="replace")
