"""Builds the official library's descriptors, from a descriptor set or from a registry's schemas."""

import base64
import contextlib
import functools
import importlib
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from streamreg.core.errors import UsageError, suggest_name
from streamreg.formats.protobuf_compiler import SOURCE_NAME, InvalidSchemaError, compile_schema
from streamreg.formats.schema_cache import Schemas
from streamreg.formats.spec import ProtobufSpec

# .proto text, or a descriptor.
type _Source = str | FileDescriptorProto

_MAX_ERROR_LENGTH = 200
_IMPORT_PATTERN = re.compile(r"""\bimport\s*(?:(?:public|weak|option)\s*)?["']([^"'\n]+)["']""")
# Registries have these files and those of Confluent built in, so schemas have no reference to them.
_GOOGLE_FILE_PATTERN = re.compile(r"google/(?:protobuf|type|api|rpc)/\w+\.proto")
_CONFLUENT_FILES = {
    "confluent/meta.proto": """
        syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
          string doc = 1; map<string, string> params = 2;
          repeated string tags = 3; repeated Rule rules = 4;
        }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
    "confluent/types/decimal.proto": """
        syntax = "proto3"; import public "confluent/type/decimal.proto";
    """,
    "confluent/type/variant.proto": """
        syntax = "proto3"; package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }
    """,
}
_build_lock = threading.Lock()  # so that concurrent batches compile a new schema once


def load_message_type(spec: ProtobufSpec) -> Descriptor:
    """Return the configured message type. Raises UsageError if it cannot be loaded."""
    path, prefix = spec.descriptor_set_path, "input.protobuf.descriptor_set"
    command = "write it with protoc --include_imports --descriptor_set_out=FILE"
    try:
        files = FileDescriptorSet.FromString(Path(path).read_bytes()).file
        builder = _PoolBuilder({file.name: file for file in files})
        for file in files:
            builder.add_file(file.name)
    except OSError as error:
        raise UsageError(f"{prefix}: cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{prefix}: {path} is not a descriptor set; {command}") from None
    except InvalidSchemaError as error:
        raise UsageError(f"{prefix}: {path} is invalid: {error}; {command}") from None
    with contextlib.suppress(KeyError):
        return builder.pool.FindMessageTypeByName(spec.message_name.removeprefix("."))
    names = [
        f"{file.package}.{message_type.name}".removeprefix(".")
        for file in files
        for message_type in file.message_type
    ]
    hint = suggest_name(spec.message_name, names) if names else command
    raise UsageError(f"input.protobuf.message: {path} has no type {spec.message_name!r}; {hint}")


def find_message_type(schemas: Schemas, indexes: Sequence[int]) -> Descriptor:
    """Return the type at Confluent's message `indexes`: of a top-level type, then nested ones."""
    with _build_lock:
        candidates = _build_top_level_types(schemas)
    if isinstance(candidates, str):
        raise InvalidSchemaError(candidates)
    # Python's serializer counts the entry types of maps, and Java's does not.
    matches = {
        _follow_indexes(candidates, indexes, counts_entries) for counts_entries in (True, False)
    }
    message_types = sorted(filter(None, matches), key=lambda each: each.full_name)
    if not message_types:
        raise InvalidSchemaError(
            f"its Protobuf schema has no type at the message indexes {list(indexes[:10])}"
        )
    if len(message_types) > 1:
        names = " or ".join(each.full_name for each in message_types)
        raise InvalidSchemaError(
            f"the message indexes {list(indexes[:10])} mean {names}, depending on the serializer; "
            "declare these types before the map fields of their parent"
        )
    return message_types[0]


def _follow_indexes(
    candidates: list[Descriptor], indexes: Sequence[int], counts_entries: bool
) -> Descriptor | None:
    """Return None if there is no such type, or if it is the entry type of a map."""
    message_type = None
    for index in indexes:
        if not 0 <= index < len(candidates) or candidates[index].GetOptions().map_entry:
            return None
        message_type = candidates[index]
        candidates = [
            each
            for each in message_type.nested_types
            if counts_entries or not each.GetOptions().map_entry
        ]
    return message_type


@functools.lru_cache(1000)
def _build_top_level_types(schemas: Schemas) -> list[Descriptor] | str:
    """Return the types that the last of `schemas` declares, or its error, which is cached too."""
    sources = {each.import_name or SOURCE_NAME: _parse_source(each.text) for each in schemas}
    builder = _PoolBuilder(sources)
    try:
        builder.add_file(SOURCE_NAME)
    except InvalidSchemaError as error:
        return f"its Protobuf schema is invalid: {error}"[:_MAX_ERROR_LENGTH]
    file = builder.pool.FindFileByName(SOURCE_NAME)
    declarations = FileDescriptorProto.FromString(file.serialized_pb).message_type
    return [file.message_types_by_name[each.name] for each in declarations]


def _parse_source(text: str) -> _Source:
    """A registry gives a descriptor in base64, or else .proto text."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except ValueError, DecodeError:
        return text


class _PoolBuilder:
    """Adds files to a new pool, each after its imports."""

    def __init__(self, sources: Mapping[str, _Source]) -> None:
        self.pool, self._sources = DescriptorPool(), sources
        self._visited_names: set[str] = set()
        self._files: list[FileDescriptorProto] = []

    def add_file(self, name: str) -> None:
        """Raises InvalidSchemaError. An unknown `name` is an error of the file that imports it."""
        if name in self._visited_names:
            return
        self._visited_names.add(name)
        source = _load_built_in_source(name) or self._sources.get(name)
        if source is None:
            return
        imports = _IMPORT_PATTERN.findall(source) if isinstance(source, str) else source.dependency
        for import_name in imports:
            self.add_file(import_name)
        file = compile_schema(source, self._files) if isinstance(source, str) else source
        file.name = name
        try:
            self.pool.Add(file)
        except TypeError as error:
            raise InvalidSchemaError(str(error).partition(": ")[2] or str(error)) from None
        self._files.append(file)


def is_built_in_file(name: str) -> bool:
    """Return whether the file `name` is a standard one, which no schema can replace."""
    return _load_built_in_source(name) is not None


@functools.lru_cache(1000)
def _load_built_in_source(name: str) -> _Source | None:
    if _GOOGLE_FILE_PATTERN.fullmatch(name):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(f"{name.removesuffix('.proto').replace('/', '.')}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return _CONFLUENT_FILES.get(name)
