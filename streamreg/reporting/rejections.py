"""The records of the rejected-messages topic."""

import base64
from enum import StrEnum
from typing import NamedTuple

import msgspec

from streamreg.core.messages import TopicPartition
from streamreg.reporting.snapshot import SCHEMA_VERSION

# JSON escapes a byte to up to six, and the record must stay under the broker's size limit.
MAX_PAYLOAD_BYTES = 32 * 1024
NO_OFFSET = -1  # also the partition of a rejection that has no message


class RejectionReason(StrEnum):
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    MISSING_FIELD = "missing_field"
    BAD_SERIES = "bad_series"
    SERIES_LIMIT = "series_limit"
    BAD_TIME = "bad_time"
    NO_TIME_UNIT = "no_time_unit"
    FUTURE_TIME = "future_time"
    NOT_A_NUMBER = "not_a_number"
    OUT_OF_RANGE = "out_of_range"
    OUTLIER = "outlier"
    UNIT_CHANGE = "unit_change"
    UNDEFINED_TERM = "undefined_term"
    UNDECLARED_LEVEL = "undeclared_level"
    LATE = "late"


class QuotedMessage(NamedTuple):
    """The fields of a `Rejection` that come from its message."""

    topic_partition: TopicPartition
    offset: int
    key: bytes | None
    value: bytes | None
    counted_by: tuple[str, ...]


class Rejection(NamedTuple):
    reason: RejectionReason
    detail: str
    topic_partition: TopicPartition
    offset: int
    key: bytes | None
    value: bytes | None  # None if the message was not kept
    counted_by: tuple[str, ...]  # the models that accepted the message despite the rejection
    series: str | None = None  # if it is known. Only examples show it.

    @classmethod
    def from_detail(cls, reason: RejectionReason, detail: str) -> Rejection:
        """Return the rejection of a row that has no one message, such as a pair of readings."""
        return cls(reason, detail, TopicPartition("", NO_OFFSET), NO_OFFSET, None, None, ())

    def to_json(self) -> bytes:
        record = {
            "schema_version": SCHEMA_VERSION,
            "reason": self.reason,
            "detail": self.detail,
            "topic": self.topic_partition.topic,
            "partition": self.topic_partition.partition,
            "offset": self.offset,
            "counted_by": self.counted_by,
            **_encode_payload("key", self.key),
            **_encode_payload("value", self.value),
            "truncated": self.value is None
            or max(len(self.key or b""), len(self.value)) > MAX_PAYLOAD_BYTES,
        }
        return msgspec.json.encode(record)


def _encode_payload(name: str, content: bytes | None) -> dict[str, str | None]:
    """Return the JSON fields of a truncated key or value: UTF-8 text, or else base64."""
    if content is None:
        return {name: None}
    content = content[:MAX_PAYLOAD_BYTES]
    try:
        return {name: content.decode()}
    except UnicodeDecodeError:
        return {name: None, f"{name}_base64": base64.b64encode(content).decode()}
