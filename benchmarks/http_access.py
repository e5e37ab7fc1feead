"""Starts streamreg with its HTTP server on a known port, and queries it."""

import http.client
import json
from contextlib import closing, suppress

from benchmarks import contenders
from benchmarks.contenders import Job


def build_command_with_http_port(job: Job, port: int | None) -> list[str]:
    """Return streamreg's command line. A `port` of None disables the HTTP server."""
    setting = f"STREAMREG_HTTP__PORT={port}" if port else "STREAMREG_HTTP=null"
    return ["env", setting, *contenders.build_streamreg_command(job)]


def get_json(port: int, path: str) -> dict:
    """Return the JSON body of a 200 response, or an empty dictionary on any failure."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", path)
            if (response := connection.getresponse()).status == 200:
                return json.load(response)
        return {}
