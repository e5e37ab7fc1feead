"""Decimals as Avro and Kafka Connect encode them. Worker processes import this module."""

import decimal
import re

CONNECT_DECIMAL_NAME = "org.apache.kafka.connect.data.Decimal"
VARIABLE_SCALE_DECIMAL_NAME = "io.debezium.data.VariableScaleDecimal"
# Marks a reading that is undecoded bytes, since base64 such as "1234" also parses as a number.
BASE64_PREFIX = "base64:"
BASE64_PATTERN = re.compile(r"(?=(?:....)++$)[A-Za-z0-9+/]+={0,2}")
_BASE64_HINT = (
    "; a base64 decimal of Kafka Connect needs its schema (schemas.enable=true), "
    "or Debezium's decimal.handling.mode=double"
)
_WORD_PATTERN = re.compile(r"[A-Za-z][a-z]*|[A-Z]+")
# Conversion takes quadratic time. PostgreSQL's greatest precision, 1,000 digits, needs 416 bytes.
_MAX_DECIMAL_BYTES = 1024


def decode_decimal(unscaled: bytes, scale: int) -> decimal.Decimal:
    """Return `unscaled`, a big-endian two's complement integer, divided by 10 to the `scale`."""
    if len(unscaled) > _MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal has {len(unscaled):,} bytes, over {_MAX_DECIMAL_BYTES:,}")
    return decimal.Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}")


def get_base64_hint(text: str) -> str:
    """Return the end of an error message if `text` is likely base64, and otherwise ""."""
    is_likely_base64 = text.startswith(BASE64_PREFIX) or (
        BASE64_PATTERN.fullmatch(text) and not _WORD_PATTERN.fullmatch(text)
    )
    return _BASE64_HINT if is_likely_base64 else ""
