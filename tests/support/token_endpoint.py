"""A mock OAuth token endpoint. It issues the unsigned JWTs that a broker accepts by default."""

import base64
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

CLIENT_ID, CLIENT_SECRET = "plant:a", "hunter2 é+:/%41"


def encode_jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(f"{base64.urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts)


class MockTokenEndpoint(contextlib.ExitStack):
    """Issues tokens for `root`, unless `response` is set to a status and a body."""

    def __init__(self, tls_context=None):
        super().__init__()
        self.lifetime_seconds, self.client_secret, self.response = 3600, CLIENT_SECRET, None
        self.forms, self.tokens = [], []
        self.is_responding = threading.Event()
        self.is_responding.set()
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _TokenRequestHandler))
        server.endpoint = self
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls_context)}://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        self.callback(self.is_responding.set)

    def build_oauth_section(self, **overrides):
        credentials = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        return {"token_url": self.url} | credentials | overrides

    def build_response(self, credentials, form):
        self.forms.append(form)
        self.is_responding.wait()
        if self.response:
            return self.response
        if credentials != [CLIENT_ID, self.client_secret]:
            return 401, {"error": "invalid_client", "error_description": f"got {credentials}"}
        now = time.time()
        self.tokens.append(encode_jwt(sub="root", iat=now, exp=now + self.lifetime_seconds))
        return 200, {"access_token": self.tokens[-1], "expires_in": self.lifetime_seconds}


class _TokenRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        user_and_password = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        credentials = list(map(unquote_plus, user_and_password.decode().split(":", 1)))
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, body = self.server.endpoint.build_response(credentials, form)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
