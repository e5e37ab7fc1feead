"""Flat records in InfluxDB's line protocol.

The syntax is specified at https://docs.influxdata.com/influxdb/v2/reference/syntax/line-protocol/
"""

import re

from streamreg.core.timestamps import parse_timestamp
from streamreg.reporting.output_formats.layout import FlatLayout
from streamreg.reporting.snapshot import Snapshot, encode_json

_MEASUREMENT = "streamreg"
_TAG_COLUMNS = ("model", "series")
# A tag cannot hold a line break or end in a backslash, and InfluxDB's versions disagree on a
# backslash before one of its special characters. These are percent-encoded, as is a `%` that looks
# like the result, so that different names stay different.
_UNREPRESENTABLE_PATTERN = re.compile(r"[\x00-\x1f]|\\(?=[\\,= ]|\Z)|%(?=[01][0-9A-F]|5C|25)")
_TAG_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
_STRING_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\", "\n": " ", "\r": " "})


class LineProtocolEncoder:
    """Omits undefined figures and empty tags, which line protocol cannot represent."""

    def __init__(self, layout: FlatLayout) -> None:
        self._layout = layout
        names = list(layout.column_types)
        self._tag_indices = {name: names.index(name) for name in _TAG_COLUMNS}
        self._non_field_indices = [*self._tag_indices.values(), names.index("event_time")]
        self._prefixes = [f"{name}=".encode() for name in names]
        value_types = list(layout.column_types.values())[:-1]
        self._integer_indices = [index for index, each in enumerate(value_types) if each is int]
        self._string_indices = [index for index, each in enumerate(value_types) if each is str]

    def __call__(self, snapshot: Snapshot) -> bytes:
        values = self._layout.list_values(snapshot)
        tags = [
            f",{name}={_escape_tag(str(values[index]))}"
            for name, index in self._tag_indices.items()
            if values[index]
        ]
        for index in self._non_field_indices:
            values[index] = None
        # Floats and booleans are written as in JSON, in which an undefined figure is null.
        texts = list(map(encode_json, values))
        for index in self._integer_indices:
            if values[index] is not None:
                texts[index] += b"i"
        for index in self._string_indices:
            if isinstance(value := values[index], str):
                texts[index] = f'"{value.translate(_STRING_ESCAPES)}"'.encode()
        pairs = zip(self._prefixes, texts, strict=False)
        fields = b",".join([prefix + text for prefix, text in pairs if text != b"null"])
        timestamp = f" {parse_timestamp(snapshot.event_time)}" if snapshot.event_time else ""
        return b"%b %b%b" % ("".join([_MEASUREMENT, *tags]).encode(), fields, timestamp.encode())


def _escape_tag(text: str) -> str:
    encoded = _UNREPRESENTABLE_PATTERN.sub(lambda match: f"%{ord(match[0]):02X}", text)
    return encoded.translate(_TAG_ESCAPES)
