"""The settings of decoding and validation, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamreg.formats.spec import FormatSpec
from streamreg.formula.spellings import Spellings
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.row_validator import ValidationPolicy
from streamreg.pipeline.shared.spec import SharedInputSpec


class ModelInputSpec(NamedTuple):
    """What one model requires of a row."""

    inputs: ModelInputs
    requires_time: bool
    restart_field: str | None = None
    series_paths: tuple[str, ...] = ()
    passes_filtered_rows: bool = False  # to its operator
    # Whether a row with a bad value is rejected only if it passes `where` after the join.
    defers_rejections: bool = False


class LongFormatSpec(NamedTuple):
    """The paths of a row that holds a single named reading (`input.readings`)."""

    name_path: str
    value_path: str


class RowCondition(NamedTuple):
    """One entry of `input.where`."""

    path: str
    allowed_values: tuple[bool | float | str | None, ...]
    allows_any_value: bool


@dataclass(frozen=True)
class ValidationSpec:
    """Everything that is required to turn messages into validated observations."""

    format: FormatSpec
    policy: ValidationPolicy
    models: Mapping[str, ModelInputSpec]
    field_paths: Mapping[str, str] = field(default_factory=dict)  # by field of a formula or `where`
    key_fields: tuple[str, ...] = ()  # those that may have text or logicals
    spellings: Mapping[str, Spellings] = field(default_factory=dict)  # of some of those
    # In long format, those that may be a field of each row, and not the name of a reading.
    row_field_paths: Mapping[str, str] = field(default_factory=dict)
    series_paths: tuple[str, ...] = ()  # of the input and of all models
    source_paths: tuple[str, ...] = ()  # name a row's device, if a model pools several
    time_path: str | None = None
    conditions: tuple[RowCondition, ...] = ()
    long_format: LongFormatSpec | None = None
    is_pairing_enabled: bool = False
    # False for the rows of a file, which have no Kafka timestamp to use as event time.
    has_record_timestamps: bool = True
    is_tabular: bool = False  # whether fields are cells of a table or of CSV
    restart_paths: Mapping[str, str] = field(default_factory=dict)  # by `restart.field`
    shared: SharedInputSpec | None = None
