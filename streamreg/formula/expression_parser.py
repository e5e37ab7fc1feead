"""A parser for R's expressions: a formula's response, one of its variables, or a condition."""

import dataclasses
import math
import re

from streamreg.core.errors import suggest_name
from streamreg.formula.expressions import (
    FUNCTIONS,
    BinaryOperation,
    CalendarPart,
    Call,
    Difference,
    Expression,
    Extremum,
    Field,
    Lag,
    Negation,
    Number,
    Trend,
    find_nodes,
)
from streamreg.formula.keys import LOGICAL_TEXTS
from streamreg.formula.logic import (
    COMPARISONS,
    EQUALITY_OPERATORS,
    Comparison,
    Connective,
    Literal,
    Membership,
    MissingTest,
    Not,
    Predicate,
    strip_identity,
)
from streamreg.formula.term_columns import FactorCall, Polynomial
from streamreg.formula.tokenizer import TokenStream

MAX_OPERATORS = 100
MAX_LAG = 1000
MAX_DEGREE = 20

# R's precedence, from its help page `Syntax`. A higher number binds more tightly.
_NOT_PRECEDENCE, _COMPARISON_PRECEDENCE, _POWER_PRECEDENCE = 3, 4, 8
_PRECEDENCES = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, _COMPARISON_PRECEDENCE),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "%in%": 7,
    "^": _POWER_PRECEDENCE,
}
_SYNONYMS = {"**": "^", "&&": "&", "||": "|"}
_FOREIGN_OPERATORS = {"=": "==", "and": "&", "or": "|", "in": "%in%"}
_MULTI_COLUMN_FUNCTIONS = ("factor", "fourier", "poly")
_FUNCTION_NAMES = (
    *("I", "diff", "hour", "is.na", "lag", "pmax", "pmin", "trend", "weekday"),
    *_MULTI_COLUMN_FUNCTIONS,
    *FUNCTIONS,
)
# A term made of only these nodes writes 1e5 as 100000, because stored state has that name.
_ARITHMETIC_NODES = (Number, Field, Trend, Call, Negation, BinaryOperation)


class ExpressionParser:
    """Parses one expression, of at most MAX_OPERATORS operators."""

    def __init__(self, tokens: TokenStream, time_zone: str | None) -> None:
        self._tokens, self._time_zone, self._operator_count = tokens, time_zone, 0

    def parse_response(self) -> Expression:
        return self._finish_variable(self._parse_expression())

    def parse_variable(self) -> Expression:
        """Parse a field or a call, which is an operand of a formula's operators."""
        name = self._tokens.lookahead.text
        if name not in ("factor", "poly"):
            return self._finish_variable(self._parse_atom())
        self._tokens.consume_token()
        if self._tokens.lookahead.text != "(":
            return Field(name)
        self._tokens.open_parenthesis()
        argument = self._parse_expression()
        if name == "factor" and self._tokens.lookahead.text == ",":
            self._tokens.raise_syntax_error("factor() takes one argument; see the `levels` setting")
        variable = FactorCall(argument) if name == "factor" else self._parse_polynomial(argument)
        self._tokens.close_parenthesis()
        return self._finish_variable(variable)

    def parse_condition(self) -> Expression:
        """Parse all the remaining tokens as a logical expression."""
        expression = self._parse_expression()
        if self._tokens.lookahead.kind != "end":
            self._tokens.raise_unexpected_token(
                "an operator or the end (put a name with spaces or symbols in `back-quotes`)"
            )
        self._validate_texts(expression)
        if not (isinstance(strip_identity(expression), Predicate) or expression.source_field):
            self._tokens.raise_syntax_error("it must be a comparison, as in x > 0")
        return _apply_r_notation(expression)

    def _finish_variable(self, variable: Expression) -> Expression:
        self._validate_texts(variable)
        if find_nodes([variable], MissingTest):
            self._tokens.raise_syntax_error(
                "is.na() is for `where`; a row that lacks a field of the formula is not learned"
            )
        if all(isinstance(node, _ARITHMETIC_NODES) for node in variable.iter_nodes()):
            return variable
        return _apply_r_notation(variable)

    def _validate_texts(self, node: Expression) -> None:
        """Reject text anywhere but in a test of a field's equality or membership."""
        if isinstance(node, Literal) and isinstance(node.value, str):
            self._tokens.raise_syntax_error(
                f"the text {node} can only be compared with a field, by ==, != or %in% "
                "(a field's name goes in `back-quotes`)"
            )
        compares_text = isinstance(node, Comparison | Membership) and any(
            operand.source_field for operand in node.key_operands
        )
        for child in node.children:
            if not (compares_text and isinstance(strip_identity(child), Literal)):
                self._validate_texts(child)

    def _parse_expression(self, min_precedence: int = 1) -> Expression:
        """Parse by precedence climbing, up to an operator of less than `min_precedence`."""
        left = self._parse_unary()
        while _PRECEDENCES.get(operator := self._peek_operator(), 0) >= min_precedence:
            self._consume_operator()
            if operator == "%in%":
                left = Membership(left, self._parse_members())
                continue
            # Only ^ is right-associative.
            right = self._parse_expression(_PRECEDENCES[operator] + (operator != "^"))
            if operator in COMPARISONS:
                left = self._build_comparison(operator, left, right)
            else:
                left = (Connective if operator in "&|" else BinaryOperation)(operator, left, right)
        return left

    def _build_comparison(self, operator: str, left: Expression, right: Expression) -> Comparison:
        if self._peek_operator() in COMPARISONS:
            self._tokens.raise_syntax_error("comparisons cannot be chained; write 0 < x & x < 9")
        # These would be read as fields that no row has, and the result would always be NA.
        if operator in EQUALITY_OPERATORS and isinstance(right, Field):
            if right.name in LOGICAL_TEXTS:
                self._tokens.raise_syntax_error(f"write {right.name.upper()} for {right.name}")
            if right.name in ("NA", "NULL", "null"):
                self._tokens.raise_syntax_error(f"write is.na({left}) to test for a missing value")
        return Comparison(operator, left, right)

    def _parse_unary(self) -> Expression:
        if self._tokens.lookahead.text == "-":
            self._consume_operator()
            return Negation(self._parse_expression(_POWER_PRECEDENCE))
        if self._tokens.lookahead.text == "!":
            self._consume_operator()
            return Not(self._parse_expression(_NOT_PRECEDENCE))
        return self._parse_atom()

    def _parse_atom(self) -> Expression:
        if self._tokens.lookahead.kind == "number":
            return Number(float(self._tokens.consume_token().text))
        if self._tokens.lookahead.kind == "text":
            return self._parse_text()
        if self._tokens.lookahead.text == "(":
            return self._parse_call("")
        if self._tokens.lookahead.kind != "name":
            self._tokens.raise_unexpected_token("a name or a number")
        name = self._tokens.consume_token().text
        if name == ".":
            self._tokens.raise_syntax_error(
                "'.' stands only for a table's other columns, in `fit`; name each predictor"
            )
        if self._tokens.lookahead.text != "(":
            return Literal(name == "TRUE") if name in ("TRUE", "FALSE") else Field(name.strip("`"))
        if name in _MULTI_COLUMN_FUNCTIONS:
            self._tokens.raise_syntax_error(
                f"{name}() stands for several terms, so it cannot be inside a function, "
                "a response or a condition"
            )
        if name not in _FUNCTION_NAMES:
            hint = suggest_name(name, _FUNCTION_NAMES)
            self._tokens.raise_syntax_error(
                f"{name}() is not a function (a name with brackets needs `back-quotes`); {hint}"
            )
        return self._parse_call(name)

    def _parse_text(self) -> Literal:
        text = self._tokens.consume_token().text[1:-1]
        if not text:
            self._tokens.raise_syntax_error("empty text is a missing value; test it with is.na()")
        if set(re.findall(r"\\(.)", text)) - set("\\'\""):
            self._tokens.raise_syntax_error(
                "in text, a backslash must precede a quote or a backslash"
            )
        return Literal(re.sub(r"\\(.)", r"\1", text))

    def _parse_call(self, function: str) -> Expression:
        self._tokens.open_parenthesis()
        call: Expression
        match function:
            case "trend":
                call = self._parse_trend()
            case "hour" | "weekday":
                call = CalendarPart(function, self._time_zone)
            case "lag":
                call = self._parse_lag()
            case "diff":
                call = Difference(Lag(self._parse_expression(), 1))
            case "is.na":
                call = MissingTest(self._parse_expression())
            case "pmax" | "pmin":
                call = Extremum(function, self._parse_arguments())
                if len(call.arguments) < 2:
                    self._tokens.raise_unexpected_token(f"',' as in {function}(x, 0)")
            case _:
                call = Call(function, self._parse_expression())
        self._tokens.close_parenthesis()
        return call

    def _parse_arguments(self) -> tuple[Expression, ...]:
        arguments = [self._parse_expression()]
        while self._tokens.accept_symbol(","):
            arguments.append(self._parse_expression())
        return tuple(arguments)

    def _parse_members(self) -> tuple[Expression, ...]:
        if not self._tokens.accept_symbol("c"):
            self._tokens.raise_unexpected_token('a list, as in c("a", "b")')
        self._tokens.open_parenthesis()
        members = self._parse_arguments()
        self._tokens.close_parenthesis()
        for member in members:
            unsigned = member.operand if isinstance(member, Negation) else member
            if not isinstance(unsigned, Number | Literal):
                self._tokens.raise_syntax_error(
                    f"c() takes numbers and text in quotes, but has {member}"
                )
        return members

    def _parse_trend(self) -> Trend:
        trend = Trend(
            self._tokens.consume_token().text[1:-1]
            if self._tokens.lookahead.kind == "text"
            else None
        )
        if self._tokens.lookahead.text != ")":
            self._tokens.raise_unexpected_token('")" or a unit in quotes, as in trend("1h")')
        if trend.unit_ns == 0:
            self._tokens.raise_syntax_error("the unit of trend() must be longer than zero")
        return trend

    def _parse_lag(self) -> Lag:
        argument = self._parse_expression()
        if not self._tokens.accept_symbol(","):
            return Lag(argument, 1)
        keyword = self._accept_keyword("n", "k")
        row_count = self._parse_count("the row count of lag()", MAX_LAG)
        return Lag(argument, row_count, f", {keyword}{row_count}")

    def _parse_polynomial(self, argument: Expression) -> Polynomial:
        degree, is_raw, options_text = 1, False, ""
        while self._tokens.accept_symbol(","):
            keyword = self._accept_keyword("degree", "raw")
            if keyword.startswith("raw"):
                value = self._tokens.accept_symbol("TRUE", "T", "FALSE", "F")
                is_raw = value.startswith("T")
            else:
                value = str(degree := self._parse_count("the degree of poly()", MAX_DEGREE))
            options_text += f", {keyword}{value}"
        if not is_raw:
            self._tokens.raise_syntax_error(
                "orthogonal polynomials depend on all the rows, so poly() needs raw = TRUE; "
                f"poly({argument}, {degree}, raw = TRUE) gives the same fitted values"
            )
        return Polynomial(argument, degree, options_text)

    def _accept_keyword(self, *names: str) -> str:
        """Consume `name =` and return it as R writes it, or else return ''."""
        if name := self._tokens.accept_symbol(*names):
            self._tokens.expect_symbol("=")
        return name and f"{name} = "

    def _parse_count(self, description: str, maximum: int) -> int:
        token = self._tokens.lookahead
        count = float(token.text) if token.kind == "number" else math.nan
        if not (1 <= count <= maximum and count.is_integer()):
            self._tokens.raise_unexpected_token(f"{description}, an integer from 1 to {maximum}")
        self._tokens.consume_token()
        return int(count)

    def _peek_operator(self) -> str:
        text = self._tokens.lookahead.text
        if text in _FOREIGN_OPERATORS:
            self._tokens.raise_unexpected_token(f"R's operator {_FOREIGN_OPERATORS[text]}")
        return _SYNONYMS.get(text, text)

    def _consume_operator(self) -> None:
        self._tokens.consume_token()
        self._operator_count += 1
        if self._operator_count > MAX_OPERATORS:
            self._tokens.raise_syntax_error(
                f"a term has more than the limit of {MAX_OPERATORS} operators"
            )


def _apply_r_notation[T](node: T) -> T:
    """Return a copy of a node, or of a tuple of nodes, whose numbers print as in R."""
    if isinstance(node, Number):
        return dataclasses.replace(node, uses_r_notation=True)
    if isinstance(node, tuple):
        return type(node)(map(_apply_r_notation, node))
    if isinstance(node, Expression):
        return type(node)(**{name: _apply_r_notation(each) for name, each in vars(node).items()})
    return node
