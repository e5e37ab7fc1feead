"""Finds the keys, scalars and brackets in valid JSON."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamreg.formats.json_fields import parse_document

_TOKEN_PATTERN = re.compile(
    rb"""(?P<scalar>"(?:[^"\\]++|\\.)*+" | [\w.+-]++) (?P<key>\s*+:)?
    | (?P<open>[{\[]) | (?P<close>[}\]])""",
    re.VERBOSE,
)
# A string that holds an object or array, and has no escapes but those of quotes.
_EMBEDDED_PATTERN = re.compile(rb'" *+[{\[](?:[^"\\]++|\\")*+"')


class Token(NamedTuple):
    kind: str | None  # a group of _TOKEN_PATTERN
    text: bytes  # of a key, without its colon
    start: int  # in the message
    end: int
    is_embedded: bool = False  # whether it is in a string that holds JSON


def iter_tokens(content: bytes) -> Iterator[Token]:
    for match in _TOKEN_PATTERN.finditer(content):
        yield Token(match.lastgroup, match["scalar"] or match[0], *match.span())


def list_embedded_tokens(string: Token) -> list[Token]:
    """Return the tokens of the JSON that `string` holds, or none if it is not of a simple form."""
    if string.is_embedded or not _EMBEDDED_PATTERN.fullmatch(string.text):
        return []
    content = string.text[1:-1].replace(b'\\"', b'"')
    if parse_document(content) is None:
        return []
    tokens, offset = [], string.start + 1
    for token in iter_tokens(content):
        start = offset + token.start
        offset += token.text.count(b'"')  # Each has a backslash in the message.
        tokens.append(token._replace(start=start, end=offset + token.end, is_embedded=True))
    return tokens
