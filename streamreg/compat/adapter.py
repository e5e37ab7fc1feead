"""What the adapters share: their parameters, and the formula of features that lack the target."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from streamreg.api.online import OnlineOLS
from streamreg.core.errors import UsageError
from streamreg.formula.condition import parse_condition
from streamreg.formula.expressions import Call, Expression, Field
from streamreg.formula.formula import collect_field_names
from streamreg.formula.keys import Level
from streamreg.formula.model_terms import ModelTerms
from streamreg.formula.parser import parse_model_terms
from streamreg.formula.response_scale import INVERSE_FUNCTIONS
from streamreg.formula.tokenizer import TokenStream, extract_names
from streamreg.windows.spec import DEFAULT_LATENESS


class Adapter:
    """Both libraries read the parameters from `__init__`, and require that it only stores them."""

    def __init__(
        self,
        formula: str | None = None,
        *,
        time: str | None = None,
        time_unit: str | None = None,
        time_zone: str | None = None,
        levels: Mapping[str, Sequence[Level]] | None = None,
        where: str | None = None,
        window: Mapping[str, Any] | None = None,
        lateness: str = DEFAULT_LATENESS,
        ordered: bool = False,
        outliers: Literal["keep", "auto"] | Mapping[str, float] = "keep",
        threshold: float | Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.levels, self.where = formula, levels, where
        self.time, self.time_unit, self.time_zone = time, time_unit, time_zone
        self.window, self.lateness, self.ordered = window, lateness, ordered
        self.outliers, self.threshold = outliers, threshold

    def _uses_all_features(self) -> bool:
        return self.formula is None or "." in extract_names(self.formula)

    def _parse_terms(self, feature_names: Sequence[str]) -> ModelTerms:
        """Parse the formula, with a response if it has none, and with the features for a '.'."""
        text = "." if self.formula is None else self.formula
        response, _, predictors = text.partition("~") if "~" in text else ("", "", text)
        if not response.strip():
            response, reserved_names = "y", {*feature_names, *extract_names(predictors)}
            while response in reserved_names:
                response += "_"
            text = f"{response} ~ {predictors.strip()}"
        excluded = {self.time, *extract_names(response)}
        if self.where is not None:  # A field that only selects rows by its text is no predictor.
            excluded |= set(parse_condition(self.where).key_fields) - set(self.levels or ())
        features = [str(Field(name)) for name in feature_names if name not in excluded]
        return parse_model_terms(_replace_dots(text, " + ".join(features) or "1"))

    def _create_model(
        self, terms: ModelTerms, levels: Mapping[str, Sequence[Level]] | None
    ) -> OnlineOLS:
        return OnlineOLS(
            terms.text,
            time=self.time,
            time_unit=self.time_unit,
            time_zone=self.time_zone,
            levels=levels,
            where=self.where,
            window=self.window,
            lateness=self.lateness,
            ordered=self.ordered,
            outliers=self.outliers,
            threshold=self.threshold,
        )


def find_inverse_name(response: Expression) -> str | None:
    """Return the function of the target that `response` is, or None if it is the target itself.

    Metrics compare predictions with the target, so a response with no known inverse is refused.
    """
    match response:
        case Field():
            return None
        case Call(function, Field()) if function in INVERSE_FUNCTIONS:
            return function
    raise UsageError(
        f"the response is {response}, from which {collect_field_names([response])[0]} cannot be "
        f"predicted; expected a field, or its {', '.join(INVERSE_FUNCTIONS)}"
    )


def convert_to_target(inverse_name: str | None, estimates: Any) -> Any:
    """Return `estimates` of the response in the unit of the target."""
    if inverse_name is None:
        return estimates
    inverse: Callable[[Any], Any] = INVERSE_FUNCTIONS[inverse_name]
    with np.errstate(over="ignore"):
        return inverse(estimates)


def _replace_dots(formula: str, features: str) -> str:
    """A saved model has only the text of its formula, which must therefore name the features."""
    tokens, parts, position = TokenStream(formula), [], 0
    if tokens.text.endswith("~ ."):
        return tokens.text.removesuffix(".") + features
    while (token := tokens.lookahead).kind != "end":
        if token.text == ".":
            parts += [tokens.text[position : token.column - 1], f"({features})"]
            position = token.column
        tokens.accept_symbol(token.text)
    return "".join([*parts, tokens.text[position:]])
