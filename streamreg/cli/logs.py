"""Writes the log to standard error, as plain lines or as JSON objects."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Any

LOG_FORMATS = ("plain", "json")

log = logging.getLogger("streamreg")


class _PlainFormatter(logging.Formatter):
    """Indents continuation lines, so that message content cannot forge a log record."""

    def format(self, record: logging.LogRecord) -> str:
        is_exit_message = record.levelno == logging.CRITICAL and not record.exc_info
        prefix = (
            "streamreg:" if is_exit_message else f"{self.formatTime(record)} {record.levelname}"
        )
        lines = [f"{prefix} {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n  | ".join(map(escape_unprintable, lines))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_to_stderr(log_format: str) -> None:
    """Configure the root logger to write `log_format`, one of LOG_FORMATS, to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _PlainFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(logging.INFO)
    # kafka-python logs thousands of lines for one outage, which the service reports once.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)


def capture_interpreter_output() -> None:
    """Log warnings and uncaught exceptions, which would otherwise bypass the log format."""
    logging.captureWarnings(True)
    sys.excepthook = lambda *exception: log.critical("unexpected error", exc_info=exception)
    threading.excepthook = sys.unraisablehook = _log_uncaught_exception


def _log_uncaught_exception(event: Any) -> None:
    log.error("unexpected error", exc_info=(event.exc_type, event.exc_value, event.exc_traceback))


def escape_unprintable(text: str) -> str:
    """Return `text` with line breaks, control characters and bidirectional marks escaped."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )
