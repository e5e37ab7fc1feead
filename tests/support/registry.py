"""A mock schema registry on the loopback interface, with the routes that clients use."""

import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

import fastavro


class MockSchemaRegistry(ThreadingHTTPServer):
    """An entry's id is also its version. Its `serialized` is the answer to `format=serialized`."""

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _RegistryHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_address[1]}"
        # By subject and id or version: entries of other contexts, or None for "not found".
        self.context_entries = {}
        self.fails_to_serialize = False  # as Karapace does for a schema with references
        self.entries, self.is_down, self.authorization_headers = [], False, set()
        self.request_paths = []
        self.has_error_codes = True  # If False, an unknown id gets a plain 404.
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def register_schema(self, schema, **extra):
        return self.add_entry({"schema": json.dumps(schema), **extra})

    def add_entry(self, entry):
        self.entries.append(entry)
        return len(self.entries)

    def encode(self, schema, record):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, record)
        return b"\0" + self.register_schema(schema).to_bytes(4) + body.getvalue()


def build_record_schema(name="Reading", **types):
    fields = [{"name": field, "type": field_type} for field, field_type in types.items()]
    return {"type": "record", "name": name, "fields": fields}


class _RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.authorization_headers.add(self.headers["Authorization"])
        self.server.request_paths.append(self.path)
        if not self.path.startswith(("/schemas/", "/subjects/")):
            self._send_json(404, {"error_code": 404, "message": "Not found"})
            return
        path, _, query = self.path.partition("?")
        segments, parameters = path.split("/"), dict(parse_qsl(query))
        resource, identifier = segments[-2:]
        if identifier == "types":
            self._send_json(200, ["JSON", "PROTOBUF", "AVRO"])
            return
        schema_id = uuid.UUID(identifier).int if resource == "guids" else int(identifier)
        subject = unquote(segments[2]) if resource == "versions" else parameters.get("subject")
        entries, is_serialized = self.server.entries, parameters.get("format") == "serialized"
        entry = entries[schema_id - 1] if 0 < schema_id <= len(entries) else None
        entry = self.server.context_entries.get((subject, schema_id), entry)
        if self.server.is_down:
            self._send_json(503, {})
        elif is_serialized and self.server.fails_to_serialize:
            self._send_json(500, {})
        elif entry:
            schema = entry.get("serialized", entry["schema"]) if is_serialized else entry["schema"]
            self._send_json(200, entry | {"schema": schema})
        elif schema_id >= 2**31 or not self.server.has_error_codes:
            self._send_json(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        else:
            self._send_json(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        entry = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        schema_id = self.server.add_entry(entry)
        guid = str(uuid.UUID(int=schema_id))
        self._send_json(200, {"id": schema_id, "guid": guid, "version": schema_id, **entry})

    def _send_json(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
