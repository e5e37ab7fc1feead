"""Caches a schema registry's answers: schemas until evicted, and unknown ids for a short time."""

import threading
import time
from collections import OrderedDict
from typing import NamedTuple


class SchemaSource(NamedTuple):
    """A schema as the registry gives it."""

    schema_type: str  # AVRO, PROTOBUF or JSON
    import_name: str  # by which other schemas refer to it; empty for a message's own schema
    text: str


# A schema's transitive references, followed by itself. Empty if the schema does not exist.
type Schemas = tuple[SchemaSource, ...]
# A subject, and a marker byte with an id or a GUID. The subject selects the registry's context.
type SchemaKey = tuple[str, bytes]

MAX_ENTRY_COUNT = 10_000
# The TTL doubles with each answer, so that an id that is about to be registered is soon readable.
_MIN_TTL_SECONDS, _MAX_TTL_SECONDS = 1, 30


class _UnknownEntry(NamedTuple):
    expiry_seconds: float
    ttl_seconds: float


class SchemaCache:
    """A thread-safe cache. Unknown ids have their own capacity, so they evict no schema."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._schemas: OrderedDict[SchemaKey, Schemas] = OrderedDict()
        self._unknown_entries: OrderedDict[SchemaKey, _UnknownEntry] = OrderedDict()

    def get_schemas(self, key: SchemaKey) -> Schemas | None:
        """Return the cached answer for `key`, or None if the registry must be asked."""
        with self._lock:
            if schemas := self._schemas.get(key):
                self._schemas.move_to_end(key)
                return schemas
            entry = self._unknown_entries.get(key)
            return () if entry and time.monotonic() < entry.expiry_seconds else None

    def put_schemas(self, key: SchemaKey, schemas: Schemas) -> None:
        """Store the registry's answer for `key`."""
        with self._lock:
            previous = self._unknown_entries.pop(key, None)
            if schemas:
                self._schemas[key] = schemas
            else:
                ttl_seconds = (
                    min(2 * previous.ttl_seconds, _MAX_TTL_SECONDS)
                    if previous
                    else _MIN_TTL_SECONDS
                )
                entry = _UnknownEntry(time.monotonic() + ttl_seconds, ttl_seconds)
                self._unknown_entries[key] = entry
            for entries in (self._schemas, self._unknown_entries):
                if len(entries) > MAX_ENTRY_COUNT:
                    entries.popitem(last=False)
