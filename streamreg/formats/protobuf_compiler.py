"""Compiles the .proto text that a registry gives to a descriptor, with protoc."""

import functools
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

from streamreg.core.errors import TransientError, UsageError

# The registry's names are never paths on disk: imports are passed as descriptors.
SOURCE_NAME = "registry-schema.proto"
_TIMEOUT_SECONDS = 60
# Confluent writes a map's entry type with an option that protoc reserves. Another stands in for it.
_MAP_ENTRY_PATTERN = re.compile(r"\boption\s+map_entry\s*=\s*true\b")
_MAP_ENTRY_MARKER = "option no_standard_descriptor_accessor = true"


class InvalidSchemaError(Exception):
    """A schema cannot be compiled or linked."""


def compile_schema(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Return the descriptor of `text`. Raises TransientError if protoc cannot run."""
    marked_text = _MAP_ENTRY_PATTERN.sub(_MAP_ENTRY_MARKER, text)
    output = _run_protoc(marked_text, FileDescriptorSet(file=imports).SerializeToString())
    (file,) = FileDescriptorSet.FromString(output).file
    if marked_text != text:
        _restore_map_entries(file.message_type)
    return file


def _restore_map_entries(message_types: Iterable[DescriptorProto]) -> None:
    for message_type in message_types:
        options = message_type.options
        if options.no_standard_descriptor_accessor and message_type.name.endswith("Entry"):
            options.map_entry = True
        _restore_map_entries(message_type.nested_type)


@functools.lru_cache(100)  # The versions of a schema mostly have the same imports.
def _run_protoc(text: str, import_set: bytes) -> bytes:
    """protoc runs in a child process, since it reports errors on stderr and can abort."""
    if importlib.util.find_spec("grpc_tools") is None:
        raise UsageError(
            "a schema in .proto text needs the `protobuf` extra: "
            "pip install '.[protobuf]' in the checkout"
        )
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--proto_path=."]
    command += ["--descriptor_set_in=imports", "--descriptor_set_out=output", SOURCE_NAME]
    try:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, SOURCE_NAME).write_text(text, "utf-8", "replace")
            Path(directory, "imports").write_bytes(import_set)
            result = subprocess.run(
                command, cwd=directory, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
            if result.returncode == 0:
                return Path(directory, "output").read_bytes()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TransientError(f"cannot run protoc for a Protobuf schema: {error}") from None
    lines = result.stderr.decode(errors="replace").splitlines()
    for line in lines:
        if line.startswith(f"{SOURCE_NAME}:") and "warning:" not in line:
            raise InvalidSchemaError(re.sub(r"^[^:]*:(\d+):\d+", r"line \1", line))
    raise TransientError(f"protoc exited with status {result.returncode}: {' '.join(lines[-3:])}")
