"""Fetches schemas from a registry that has Confluent's REST API.

A message is rejected only on the registry's own answer that its schema does not exist. An outage or
a wrong URL raises TransientError, so that the batch is retried.
"""

import base64
import contextlib
import functools
import http.client
import json
import re
import ssl
import threading
import urllib.error
import urllib.request
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from streamreg.core.errors import TransientError
from streamreg.formats.schema_cache import SchemaCache, SchemaKey, Schemas, SchemaSource
from streamreg.formats.spec import SchemaRegistrySpec

_TIMEOUT_SECONDS = 5
_MAX_CONCURRENT_REQUESTS = 4
# A schema reference is a marker byte, followed by a 4-byte id or a 16-byte GUID.
REFERENCE_BYTES_BY_MARKER = {b"\x00": 5, b"\x01": 17}
_MAX_SCHEMA_ID = 2**31 - 1  # Ids are signed, and never negative.
# Registries count ids upward, so a larger one is almost always the bytes of another format.
_MAX_LIKELY_SCHEMA_ID = 2**24
_MAX_UNLIKELY_LOOKUPS_PER_BATCH = 32
# Subject, version and schema not found.
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)
_MAX_REFERENCE_DEPTH = 100
_SERIALIZED_FORMAT = {"format": "serialized"}
_CONTEXT_PATTERN = re.compile(r":\.[^:]*:")


class _UnknownSchemaError(Exception):
    """The registry does not have a schema, or one that it refers to."""


class SchemaRegistry:
    """A thread-safe registry client that caches both schemas and unknown ids.

    `format_name` is "Avro" or "Protobuf".
    """

    def __init__(self, spec: SchemaRegistrySpec, format_name: str = "Avro") -> None:
        self._spec, self.format_name, self._cache = spec, format_name, SchemaCache()
        self._lookup_lock = threading.Lock()

    def get_schemas(
        self, reference_counts: Counter[bytes], subject: str = ""
    ) -> tuple[dict[bytes, Schemas], dict[bytes, str]]:
        """Return the schemas of a batch's references, and the errors of those that have none.

        Each context of a registry has its own ids, and `subject` finds the context.
        """
        schemas, errors, uncached_references = {}, {}, []
        for reference, _ in reference_counts.most_common():
            if REFERENCE_BYTES_BY_MARKER.get(reference[:1]) != len(reference):
                errors[reference] = (
                    f"not {self.format_name}: it does not start with byte 0 and a schema id"
                )
            elif cached := self._cache.get_schemas((subject, reference)):
                schemas[reference] = cached
            elif cached is None and _get_integer_id(reference) <= _MAX_SCHEMA_ID:
                uncached_references.append(reference)
        if uncached_references:
            schemas |= self._look_up_references(uncached_references, subject)
        for reference in reference_counts.keys() - schemas.keys() - errors.keys():
            errors[reference] = (
                f"the registry has no {self.format_name} schema {format_schema_id(reference)}"
            )
        return schemas, errors

    def _look_up_references(self, references: list[bytes], subject: str) -> dict[bytes, Schemas]:
        """Fetch `references`, which are ordered by descending message count."""
        likely = [each for each in references if _get_integer_id(each) <= _MAX_LIKELY_SCHEMA_ID]
        unlikely = [each for each in references if _get_integer_id(each) > _MAX_LIKELY_SCHEMA_ID]
        references = likely + unlikely[:_MAX_UNLIKELY_LOOKUPS_PER_BATCH]
        with self._lookup_lock, ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS, "registry") as pool:
            results = pool.map(self._look_up_schema, [(subject, each) for each in references])
            pairs = zip(references, results, strict=True)
            return {reference: schemas for reference, schemas in pairs if schemas}

    def _look_up_schema(self, key: SchemaKey) -> Schemas:
        # Another batch may have fetched it while this one waited for the lock.
        if (schemas := self._cache.get_schemas(key)) is None:
            try:
                schemas = self._resolve_references(self._fetch_entry_by_id(*key), "", {}, 0)
            except _UnknownSchemaError:
                schemas = ()
            except (
                OSError,
                ValueError,
                KeyError,
                TypeError,
                AttributeError,
                http.client.HTTPException,
            ) as error:
                raise TransientError(
                    f"cannot read the schema registry at {self._spec.url}: {error}"
                ) from None
            self._cache.put_schemas(key, schemas)
        return schemas

    def _fetch_entry_by_id(self, subject: str, reference: bytes) -> Any:
        if reference[0] != 0:  # A GUID is unique across contexts.
            return self._fetch_schema(f"schemas/guids/{format_schema_id(reference)}", {})
        path = f"schemas/ids/{format_schema_id(reference)}"
        if subject:
            # Some registries refuse an id that this subject lacks, as under RecordNameStrategy.
            with contextlib.suppress(_UnknownSchemaError):
                return self._fetch_schema(path, {"subject": subject})
        return self._fetch_schema(path, {})

    def _resolve_references(
        self, entry: Any, import_name: str, resolved: dict[tuple[str, str], Schemas], depth: int
    ) -> Schemas:
        """Return the schema of `entry`, preceded by those that it refers to."""
        if depth > _MAX_REFERENCE_DEPTH:
            raise _UnknownSchemaError
        sources: list[SchemaSource] = []
        for reference in entry.get("references") or ():
            subject = _qualify_subject(reference["subject"], entry.get("subject") or "")
            name = str(reference.get("name"))
            path = f"subjects/{quote(subject, safe='')}/versions/{reference['version']}"
            if (name, path) not in resolved:
                child = self._fetch_schema(path, {"deleted": "true"})
                resolved[name, path] = self._resolve_references(child, name, resolved, depth + 1)
            sources += resolved[name, path]
        schema_type = str(entry.get("schemaType") or "AVRO")
        sources.append(SchemaSource(schema_type, import_name, str(entry["schema"])))
        return tuple(dict.fromkeys(sources))

    def _fetch_schema(self, path: str, parameters: dict[str, str]) -> Any:
        """Return the entry at `path`, for Protobuf with a descriptor if the registry gives one."""
        if self.format_name == "Protobuf":
            # Karapace answers HTTP 500 to this for a schema with references.
            with contextlib.suppress(urllib.error.HTTPError):
                return self._fetch_entry(f"{path}?{urlencode(parameters | _SERIALIZED_FORMAT)}")
        return self._fetch_entry(f"{path}?{urlencode(parameters)}" if parameters else path)

    def _fetch_entry(self, path: str) -> Any:
        """Return the JSON at `path`, or raise _UnknownSchemaError if the registry has none."""
        if (entry := self._fetch_json(path)) is not None:
            return entry
        # A plain 404 may come from a wrong URL, or from a proxy during an outage. It counts only if
        # it is repeated after an answer that only a registry gives.
        schema_types = None
        with contextlib.suppress(_UnknownSchemaError):
            schema_types = self._fetch_json("schemas/types")
        if not isinstance(schema_types, list) or "AVRO" not in schema_types:
            raise ValueError(f"HTTP 404 for /{path}, and no schema types at /schemas/types")
        if (entry := self._fetch_json(path)) is None:
            raise _UnknownSchemaError
        return entry

    def _fetch_json(self, path: str) -> Any:
        """Return the JSON at `path`, or None for a 404 that has no error code of the registry."""
        spec = self._spec
        request = urllib.request.Request(f"{spec.url.rstrip('/')}/{path}")
        if spec.username is not None:
            credentials = base64.b64encode(f"{spec.username}:{spec.password}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {credentials}")
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                if error.code != HTTPStatus.NOT_FOUND:
                    raise
                if _parse_error_code(error.read()) in _NOT_FOUND_ERROR_CODES:
                    raise _UnknownSchemaError from None
        return None

    @functools.cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """Built once, because loading the CA certificates takes longer than a request."""
        context = ssl.create_default_context(cafile=self._spec.cafile)
        # As for Kafka: keytool's CA certificates lack extensions that strict verification requires.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))


def _get_integer_id(reference: bytes) -> int:
    """Return the id in `reference`, or 0 if it has a GUID."""
    return int.from_bytes(reference[1:]) if reference[0] == 0 else 0


def format_schema_id(reference: bytes) -> str:
    """Return the id or the GUID in `reference`."""
    return str(_get_integer_id(reference) if reference[0] == 0 else uuid.UUID(bytes=reference[1:]))


def _qualify_subject(subject: str, parent_subject: str) -> str:
    """A reference with no context, such as `:.plant:`, is in that of the schema that has it."""
    context = _CONTEXT_PATTERN.match(parent_subject)
    return context[0] + subject if context and not _CONTEXT_PATTERN.match(subject) else subject


def _parse_error_code(body: bytes) -> Any:
    try:
        return json.loads(body)["error_code"]
    except ValueError, KeyError, TypeError:
        return None
