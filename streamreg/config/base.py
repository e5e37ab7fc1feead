"""The base class and field types of all configuration sections."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    model_validator,
)

from streamreg.core.durations import NANOSECONDS_PER_UNIT, parse_duration
from streamreg.core.errors import suggest_name


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        # A field whose default has another type repeats this, since mypy sees only the field.
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if data is None:  # YAML parses an empty section as null.
            return {}
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known_keys:
                raise ValueError(f"unknown key {key!r}; {suggest_name(str(key), known_keys)}")
        return data


def format_duration_setting(duration_ns: int) -> str:
    """Format exactly, in the largest unit that divides `duration_ns`."""
    units = ("d", "h", "m", "s", "ms", "us", "ns")
    unit = next(unit for unit in units if duration_ns % NANOSECONDS_PER_UNIT[unit] == 0)
    return f"{duration_ns // NANOSECONDS_PER_UNIT[unit]}{unit}" if duration_ns else "0s"


def _wrap_in_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _parse_duration_ns(value: Any) -> int:
    return 0 if value == 0 else parse_duration(str(value))


def _require_nonzero(duration_ns: int) -> int:
    if duration_ns == 0:
        raise ValueError("must be longer than zero")
    return duration_ns


OneOrMany = BeforeValidator(_wrap_in_list)
NonNegativeDurationNs = Annotated[
    int, BeforeValidator(_parse_duration_ns), PlainSerializer(format_duration_setting)
]
PositiveDurationNs = Annotated[NonNegativeDurationNs, AfterValidator(_require_nonzero)]
Probability = Annotated[float, Field(gt=0, lt=1)]
NonEmptyString = Annotated[str, StringConstraints(min_length=1)]
