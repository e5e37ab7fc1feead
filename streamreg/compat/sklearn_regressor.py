"""`OnlineOLS` as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from streamreg.api.categories import find_levels, has_categories
from streamreg.compat.adapter import Adapter, convert_to_target, find_inverse_name
from streamreg.core.arrays import Floats
from streamreg.core.errors import UsageError
from streamreg.formula.condition import parse_condition
from streamreg.formula.formula import INTERCEPT, collect_field_names
from streamreg.formula.model_terms import ModelTerms


class SklearnRegressor(RegressorMixin, BaseEstimator, Adapter):  # type: ignore[misc]
    """Exact least squares for scikit-learn, with the arguments of `OnlineOLS`, which is `model_`.

    Without a formula, or for a '.' in it, every column is a predictor. The columns of an array
    are x0, x1 and so on, or else the formula's fields in order. Levels that are not in `levels`
    are found in the first rows that it is given. With `log(y) ~ x` it predicts y.

    >>> regressor = SklearnRegressor("y ~ a + I(a^2)").fit([[0], [1], [2]], [1, 2, 5])
    >>> regressor.partial_fit([[3]], [10]).predict([[4]])
    array([17.])
    >>> regressor.model_.results().nobs
    4
    """

    __module__ = "streamreg.compat"  # Pickles store this name, so it must be the public one.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit these rows alone. Without `y`, the formula's response is a column of `X`."""
        self.__dict__.pop("model_", None)
        if sample_weight is not None and not np.any(np.asarray(sample_weight)):
            raise UsageError("sample_weight must have a weight that is not zero")
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one `fit` of all rows so far."""
        if y is None and self.formula is None:
            raise UsageError("SklearnRegressor requires y to be passed, but the target y is None")
        is_first = not self.__sklearn_is_fitted__()
        columns = self._read_columns(X, is_first)
        if y is not None:
            y = column_or_1d(check_array(y, ensure_2d=False, input_name="y"), warn=True)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        check_consistent_length(next(iter(columns.values())), y)
        if is_first:
            terms = self._parse_terms(list(columns))
            self._inverse_name = find_inverse_name(terms.response)
            model = self._create_model(terms, self._find_levels(terms, columns))
        else:
            model = self.model_
        model.learn_many(columns, y, weights)
        self.model_: Any = model
        return self

    def predict(self, X: Any) -> Floats:
        """Return the predicted targets, with NaN where the fit does not determine one."""
        check_is_fitted(self)
        columns = self._read_columns(X, False)
        estimates: Floats = convert_to_target(self._inverse_name, self.model_.predict_many(columns))
        return estimates

    @property
    def coef_(self) -> Floats:
        """The coefficients but the intercept, in the order of `model_.results().params`."""
        check_is_fitted(self)
        params = self.model_.results().params
        return np.array([value for term, value in params.items() if term != INTERCEPT])

    @property
    def intercept_(self) -> float:
        """The intercept, or 0 if the formula has none."""
        check_is_fitted(self)
        return float(dict(self.model_.results().params.items()).get(INTERCEPT, 0.0))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _read_columns(self, X: Any, is_first: bool) -> dict[str, Any]:
        """Return the columns of `X` by name."""
        names = list(getattr(X, "columns", ()))
        if names and all(isinstance(name, str) for name in names):
            if is_first or self._uses_all_features():  # A formula reads only its own fields.
                validate_data(self, X, reset=is_first, skip_check_array=True)
            if is_first:
                self._column_names = names
            return {name: X[name] for name in names}
        is_numeric = not (self.formula or self.levels or self.where or self.time)
        dtype = "numeric" if is_numeric else object if isinstance(X, list) else None
        X = X.toarray() if sparse.issparse(X) else X  # OneHotEncoder's default
        array = validate_data(self, X, reset=is_first, dtype=dtype, ensure_all_finite=False)
        if is_first:
            self._column_names = self._name_columns(array.shape[1])
        return dict(zip(self._column_names, array.T, strict=True))

    def _name_columns(self, column_count: int) -> list[str]:
        """Return scikit-learn's default names, unless the parameters refer to other fields."""
        default_names = [f"x{index}" for index in range(column_count)]
        if self._uses_all_features():
            return default_names
        terms = self._parse_terms(default_names)
        condition_fields = () if self.where is None else parse_condition(self.where).fields
        names = dict.fromkeys([*terms.fields, *condition_fields, *filter(None, [self.time])])
        del names[collect_field_names([terms.response])[0]]
        if names.keys() <= set(default_names):
            return default_names
        if len(names) != column_count:
            raise UsageError(
                f"X has {column_count} columns without names; expected one for each of "
                f'{list(names)}. A transformer keeps names with set_output(transform="pandas")'
            )
        return list(names)

    def _find_levels(self, terms: ModelTerms, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return `levels`, with those of every other factor's column."""
        declared = dict(self.levels or {})
        fields = [name for name in terms.fields if name in columns and name not in declared]
        factors = terms.find_factors([name for name in fields if has_categories(columns[name])])
        return declared | {
            name: find_levels(name, columns[name]) for name in fields if name in factors
        }
