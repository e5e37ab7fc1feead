"""Compiles .proto text with protoc, for tests and benchmarks."""

import base64
import tempfile
from importlib import resources
from pathlib import Path

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.type import latlng_pb2
from grpc_tools import protoc

_INCLUDE_PATHS = [resources.files("grpc_tools") / "_proto", Path(latlng_pb2.__file__).parents[2]]


class CompiledSchema:
    """The file main.proto, and the `imports` that it needs, by name."""

    def __init__(self, text, imports=None):
        self.texts = {**(imports or {}), "main.proto": text}
        with tempfile.TemporaryDirectory() as directory:
            for name, content in self.texts.items():
                Path(directory, name).write_text(content)
            output = Path(directory, "output")
            arguments = [f"-I{path}" for path in (directory, *_INCLUDE_PATHS)]
            arguments += ["--include_imports", f"--descriptor_set_out={output}", "main.proto"]
            assert protoc.main(["protoc", *arguments]) == 0
            self.descriptor_set = output.read_bytes()
        self.files = {f.name: f for f in FileDescriptorSet.FromString(self.descriptor_set).file}
        self._pool = descriptor_pool.DescriptorPool()
        for file in self.files.values():
            self._pool.Add(file)

    def get_class(self, name):
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))

    def write_settings(self, directory, message_name):
        """Write the descriptor set, and return the `input` settings for plain messages."""
        path = Path(directory, "schema.desc")
        path.write_bytes(self.descriptor_set)
        settings = {"descriptor_set": str(path), "message": message_name}
        return {"format": "protobuf", "protobuf": settings}

    def register(self, registry, has_descriptors=True, name="main.proto"):
        """Register the file `name` and its imports, and return its schema id."""
        file = self.files[name]
        references = [
            {"name": n, "subject": n, "version": self.register(registry, has_descriptors, n)}
            for n in file.dependency
            if n in self.texts
        ]
        entry = {"schemaType": "PROTOBUF", "schema": self.texts[name], "references": references}
        if has_descriptors:
            entry["serialized"] = base64.b64encode(file.SerializeToString()).decode()
        return registry.add_entry(entry)


def frame_message(schema_id, message, indexes=b"\0"):
    """Return `message` in Confluent's wire format."""
    return b"\0" + schema_id.to_bytes(4) + indexes + message.SerializeToString()
