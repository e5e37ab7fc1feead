"""Splits the text of a formula or a condition into tokens."""

import re
from typing import NamedTuple, NoReturn

from streamreg.core.errors import UsageError
from streamreg.formula.expressions import IDENTIFIER_PATTERN

MAX_LENGTH = 10_000
MAX_NESTING = 20

_TOKEN_PATTERN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
    | (?P<name>{IDENTIFIER_PATTERN}|`[^`]+`)
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>\*\*|[<>=!]=|&&|\|\||%in%|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    column: int


def extract_names(text: str) -> list[str]:
    """Return every field and function name in a formula, without parsing it."""
    return [
        m[0].strip("`") for m in _TOKEN_PATTERN.finditer(text[:MAX_LENGTH]) if m.lastgroup == "name"
    ]


class TokenStream:
    """A formula's tokens, with one token of lookahead."""

    def __init__(self, text: str, subject: str = "formula") -> None:
        self._subject = subject
        if len(text) > MAX_LENGTH:
            raise UsageError(f"the {subject} is longer than the limit of {MAX_LENGTH:,} characters")
        self.text = text = text.strip()
        tokens = [
            Token(str(m.lastgroup), m[0], m.start() + 1) for m in _TOKEN_PATTERN.finditer(text)
        ]
        self._remaining_tokens = iter([*tokens, Token("end", "", len(text) + 1)])
        self.lookahead = next(self._remaining_tokens)
        self._nesting_depth = 0

    def open_parenthesis(self) -> None:
        self.expect_symbol("(")
        self._nesting_depth += 1
        if self._nesting_depth > MAX_NESTING:
            self.raise_syntax_error(f"brackets are nested deeper than the limit of {MAX_NESTING}")

    def close_parenthesis(self) -> None:
        self.expect_symbol(")")
        self._nesting_depth -= 1

    def accept_symbol(self, *symbols: str) -> str:
        """Consume and return the next token's text if it is in `symbols`, or else return ''."""
        return self.consume_token().text if self.lookahead.text in symbols else ""

    def expect_symbol(self, symbol: str) -> None:
        if not self.accept_symbol(symbol):
            self.raise_unexpected_token(repr(symbol))

    def consume_token(self) -> Token:
        token, self.lookahead = self.lookahead, next(self._remaining_tokens)
        return token

    def raise_unexpected_token(self, expected: str) -> NoReturn:
        token = self.lookahead
        actual = "the end" if token.kind == "end" else f"{token.text!r} at column {token.column}"
        self.raise_syntax_error(f"found {actual}, but expected {expected}")

    def raise_syntax_error(self, reason: str) -> NoReturn:
        excerpt = self.text if len(self.text) <= 200 else f"{self.text[:200]}..."
        raise UsageError(f"cannot read the {self._subject} {excerpt!r}: {reason}")
