"""Chooses how `replay` divides a file that is not a table into messages."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import BinaryIO

from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.message_lines import read_lines, require_line_delimited
from streamreg.core.messages import MessageBatch
from streamreg.pipeline.validation_spec import ValidationSpec
lazy from streamreg.formats.protobuf_files import read_delimited_messages

# Takes the stream, the file's name and the record timestamp in milliseconds.
type MessageReader = Callable[[BinaryIO, str, int], Iterator[MessageBatch]]

_BINARY_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def select_message_reader(
    file: InputFile, spec: ValidationSpec
) -> tuple[MessageReader, ValidationSpec]:
    """Return the reader of `file`, and the spec that decodes its messages.

    Avro and Protobuf are often exported as JSON Lines, which have the same paths.
    """
    is_json = file.looks_like_json and not _BINARY_PATTERN.search(file.head)
    if is_json and spec.format.format in ("avro", "protobuf"):
        spec = replace(spec, format=replace(spec.format, format="json"))
    if spec.format.format == "protobuf":
        return read_delimited_messages, spec
    require_line_delimited(file)
    return read_lines, spec
