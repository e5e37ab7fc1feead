"""`OnlineOLS` as a River regressor."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from streamreg.api.online import OnlineOLS, widen_model
from streamreg.compat.adapter import Adapter, convert_to_target, find_inverse_name


class RiverRegressor(Adapter, base.Regressor):
    """Exact least squares for River, with the arguments of `OnlineOLS`, which is in `model`.

    Without a formula, or for a '.' in it, every feature is a predictor. As in River's linear
    models, features may then come and go, and an absent one is 0. Otherwise it is missing.

    Where the fit is undefined, it predicts the mean of the targets so far, or 0 before any.
    With `log(y) ~ x` it predicts y.

    >>> regressor = RiverRegressor()
    >>> for a in range(3):
    ...     print(regressor.predict_one({"a": a}))
    ...     regressor.learn_one({"a": a}, 2 * a + 1)
    0.0
    1.0
    5.0
    >>> regressor.model.results().params
    {'(Intercept)': 1.0, 'a': 2.0}
    """

    __module__ = "streamreg.compat"  # Pickles store this name, so it must be the public one.

    model: OnlineOLS | None = None  # None before the first row
    _inverse_name: str | None = None
    _feature_defaults: Mapping[str, float | None] = frozendict()  # by each feature so far
    _target_count, _target_mean = 0, 0.0

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        """Add a row, with the precision weight `w`."""
        model = self._prepare_model(x)
        model.learn_one(self._complete_features(x), y, w)
        if y is not None and math.isfinite(y):
            self._add_targets(1, float(y))

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Add the rows of a data frame, with the precision weights `w`."""
        model = self._prepare_model(X.columns)
        model.learn_many(self._complete_features({name: X[name] for name in X.columns}), y, w)
        targets = np.asarray(y, np.float64)
        if len(targets := targets[np.isfinite(targets)]):
            self._add_targets(len(targets), float(targets.mean()))

    def predict_one(self, x: dict[Any, Any]) -> float:
        """Return the predicted target."""
        if self.model is None:
            return self._target_mean
        estimate = self.model.predict_one(self._complete_features(x))
        estimate = convert_to_target(self._inverse_name, estimate)
        return float(estimate) if math.isfinite(estimate) else self._target_mean

    def predict_many(self, X: Any) -> Any:
        """Return the predicted targets, as a series of the same library as the data frame `X`."""
        estimates = np.full(len(X), np.nan)
        if self.model is not None:
            features = self._complete_features({name: X[name] for name in X.columns})
            estimates[:] = convert_to_target(self._inverse_name, self.model.predict_many(features))
        estimates[~np.isfinite(estimates)] = self._target_mean
        return dataframe.to_native_series(estimates, name=None, like=dataframe.into_frame(X))

    def _prepare_model(self, features: Iterable[Any]) -> OnlineOLS:
        """Return the model, after creating it or adding any new ones among `features`."""
        defaults = self._feature_defaults
        if self.model and all(map(defaults.__contains__, map(str, features))):
            return self.model
        # Sorted, so that the order of a row's keys changes no result.
        names = list(dict.fromkeys([*defaults, *sorted(map(str, features))]))
        terms = self._parse_terms(names)
        self._inverse_name = find_inverse_name(terms.response)
        model = self._create_model(terms, self.levels)
        self.model = widen_model(self.model, model) if self.model else model
        numeric_fields = set(terms.fields) - {*terms.key_fields, *(self.levels or ())}
        sparse_fields = numeric_fields if self._uses_all_features() else set()
        self._feature_defaults = {name: 0.0 if name in sparse_fields else None for name in names}
        return self.model

    def _complete_features(self, x: Mapping[Any, Any]) -> Mapping[str, Any]:
        return {**self._feature_defaults, **dict(zip(map(str, x), x.values(), strict=True))}

    def _add_targets(self, count: int, mean: float) -> None:
        self._target_count += count
        self._target_mean += (mean - self._target_mean) * count / self._target_count
