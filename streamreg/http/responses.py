"""The response bodies that are not query results. Those are in `streamreg.query.responses`."""

from msgspec import Struct


class Problem(Struct):
    """The body of an error response."""

    detail: str


class Probe(Struct):
    """The result of a liveness or readiness probe."""

    ok: bool
    phase: str
