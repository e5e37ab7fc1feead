"""A recursive descent parser for R's formula language. No text is executed as code.

At this level, operators select the model's terms. Inside a function call they are arithmetic.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from streamreg.core.durations import parse_duration
from streamreg.core.errors import suggest_name
from streamreg.formula.expression_parser import ExpressionParser
from streamreg.formula.expressions import Expression, Field, FourierTerm
from streamreg.formula.formula import Formula, collect_field_names
from streamreg.formula.keys import Level
from streamreg.formula.logic import COMPARISONS
from streamreg.formula.model_terms import MAX_TERMS, ModelTerms
from streamreg.formula.tokenizer import TokenStream

# A term is a set of factors. The empty one is the intercept.
_Terms = list[frozenset[Expression]]
_INTERCEPT: frozenset[Expression] = frozenset()


def parse_formula(
    text: str,
    columns: Sequence[str] | None = None,
    *,
    levels: Mapping[str, Sequence[Level]] | None = None,
    time_zone: str | None = None,
) -> Formula:
    """Parse `text`, or raise UsageError.

    If `columns` is given, '.' expands to the columns that are not in the response.
    """
    return parse_model_terms(text, columns, time_zone).build_formula(levels or {})


def parse_model_terms(
    text: str, columns: Sequence[str] | None = None, time_zone: str | None = None
) -> ModelTerms:
    """Parse `text` as `parse_formula` does, before the levels of its factors are known."""
    return _Parser(TokenStream(text), columns, time_zone).parse_model_terms()


class _Parser:
    def __init__(
        self, tokens: TokenStream, columns: Sequence[str] | None, time_zone: str | None
    ) -> None:
        self._tokens, self._columns, self._time_zone = tokens, columns, time_zone
        self._factor_order: dict[Expression, int] = {}

    def parse_model_terms(self) -> ModelTerms:
        if "~" not in self._tokens.text:
            self._tokens.raise_syntax_error("it needs a response and a '~', as in y ~ x")
        response = ExpressionParser(self._tokens, self._time_zone).parse_response()
        self._tokens.expect_symbol("~")
        if self._columns is not None:
            response_fields = {name.casefold() for name in collect_field_names([response])}
            self._columns = [
                name for name in self._columns if name.casefold() not in response_fields
            ]
        terms = self._parse_terms([_INTERCEPT])
        if self._tokens.lookahead.kind != "end":
            self._tokens.raise_unexpected_token(
                "'+' or the end (put a name with spaces or symbols in `back-quotes`)"
            )
        if not terms:
            self._tokens.raise_syntax_error("it has no terms")
        if frozenset([response]) in terms:
            self._tokens.raise_syntax_error(f"{response} is both the response and a predictor")
        # As in R: main effects come first, and factors in the order of their first mention.
        ordered = [
            tuple(sorted(factors, key=self._factor_order.__getitem__))
            for factors in sorted(terms, key=len)
            if factors
        ]
        return ModelTerms(self._tokens.text, response, tuple(ordered), _INTERCEPT in terms)

    def _parse_terms(self, terms: _Terms) -> _Terms:
        sign = self._tokens.accept_symbol("+", "-") or "+"
        while sign:
            if self._tokens.accept_symbol("0"):  # + 0 removes the intercept, and - 0 adds it.
                operand, sign = [_INTERCEPT], "-" if sign == "+" else "+"
            else:
                operand = self._parse_crossing()
            if sign == "+":
                terms = self._deduplicate_terms([*terms, *operand])
            else:
                self._require_present(operand, terms)
                terms = [term for term in terms if term not in operand]
            sign = self._tokens.accept_symbol("+", "-")
        return terms

    def _require_present(self, removed: _Terms, terms: _Terms) -> None:
        """Reject the removal of an absent field, since a misspelled name would have no effect.

        R rejects it too, as a name that the data lack.
        """
        present_fields = collect_field_names(factor for term in terms for factor in term)
        for name in collect_field_names(factor for term in removed for factor in term):
            if name not in present_fields:
                self._tokens.raise_syntax_error(
                    f"there is no {name!r} to remove; {suggest_name(name, present_fields)}"
                )

    def _parse_crossing(self) -> _Terms:
        terms = self._parse_interaction()
        while self._tokens.accept_symbol("*"):
            terms = self._cross_terms(terms, self._parse_interaction())
        return terms

    def _parse_interaction(self) -> _Terms:
        terms = self._parse_term()
        while self._tokens.accept_symbol(":"):
            terms = self._deduplicate_terms(
                a | b for a, b in itertools.product(terms, self._parse_term())
            )
        return terms

    def _parse_term(self) -> _Terms:
        if self._tokens.accept_symbol("1"):
            return [_INTERCEPT]
        if self._tokens.lookahead.text == "(":
            return self._parse_group()
        if self._tokens.lookahead.kind != "name":
            self._tokens.raise_unexpected_token("a term")
        if self._columns is not None and self._tokens.accept_symbol("."):
            return self._deduplicate_terms(
                self._register_main_effect(Field(name)) for name in self._columns
            )
        if self._tokens.accept_symbol("fourier"):
            return self._parse_fourier()
        factor = ExpressionParser(self._tokens, self._time_zone).parse_variable()
        if self._tokens.lookahead.text in ("^", "**", "/"):
            self._tokens.raise_syntax_error(
                f"put arithmetic inside I(), as in I({factor}{self._tokens.lookahead.text}2)"
            )
        if self._tokens.lookahead.text in (*COMPARISONS, "%in%"):
            self._tokens.raise_syntax_error(f"put a comparison inside I(), as in I({factor} > 0)")
        return [self._register_main_effect(factor)]

    def _register_main_effect(self, factor: Expression) -> frozenset[Expression]:
        self._factor_order.setdefault(factor, len(self._factor_order))
        return frozenset([factor])

    def _parse_group(self) -> _Terms:
        self._tokens.open_parenthesis()
        terms = crossed = self._parse_terms([])
        self._tokens.close_parenthesis()
        if self._tokens.accept_symbol("^", "**"):
            if not self._tokens.lookahead.text.isdecimal() or len(terms) < 2:
                self._tokens.raise_syntax_error(
                    "'^' crosses several terms, as in (a + b)^2; a power is I(x^2)"
                )
            for _ in range(1, int(min(float(self._tokens.consume_token().text), len(terms)))):
                crossed = self._cross_terms(crossed, terms)
        return crossed

    def _cross_terms(self, left: _Terms, right: _Terms) -> _Terms:
        return self._deduplicate_terms([*left, *right, *(a | b for a in left for b in right)])

    def _deduplicate_terms(self, terms: Iterable[frozenset[Expression]]) -> _Terms:
        distinct = list(dict.fromkeys(terms))
        if sum(map(bool, distinct)) > MAX_TERMS or max(map(len, distinct), default=0) > MAX_TERMS:
            self._tokens.raise_syntax_error(f"it has more than the limit of {MAX_TERMS} terms")
        return distinct

    def _parse_fourier(self) -> _Terms:
        self._tokens.open_parenthesis()
        if self._tokens.lookahead.kind != "text":
            self._tokens.raise_unexpected_token('a period in quotes, as in fourier("1d", 2)')
        period, harmonic_count = self._tokens.consume_token().text[1:-1], "1"
        if self._tokens.accept_symbol(",") and self._tokens.lookahead.kind == "number":
            harmonic_count = self._tokens.consume_token().text
        self._tokens.close_parenthesis()
        if (
            parse_duration(period) == 0
            or not harmonic_count.isdecimal()
            or float(harmonic_count) == 0
        ):
            self._tokens.raise_syntax_error(
                "fourier() needs a period longer than zero, and 1 or more whole harmonics"
            )
        harmonics = range(1, int(min(float(harmonic_count), MAX_TERMS)) + 1)
        fourier_terms = (
            FourierTerm(function, period, k) for k in harmonics for function in ("sin", "cos")
        )
        return self._deduplicate_terms(map(self._register_main_effect, fourier_terms))
