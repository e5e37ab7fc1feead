"""Errors that users see as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class StreamregError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""

    exit_status = 1


class UsageError(StreamregError, ValueError):
    """Invalid arguments, configuration or formula."""

    exit_status = 2


class TransientError(StreamregError):
    """A retriable failure. The daemon backs off, and resumes from its last commit."""


def build_write_error(path: object, error: OSError) -> StreamregError:
    """Return a UsageError if `path` is an invalid argument, and otherwise a StreamregError."""
    is_invalid_path = isinstance(
        error, FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
    )
    error_class = UsageError if is_invalid_path else StreamregError
    return error_class(f"cannot write {path}: {error.strerror or error}")


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest candidate, or else all candidates."""
    candidates_by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), candidates_by_casefold, n=1)
    if matches:
        return f"did you mean {candidates_by_casefold[matches[0]]!r}?"
    return f"expected one of: {', '.join(candidates_by_casefold.values())}"
