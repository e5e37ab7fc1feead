"""Adapters for River and scikit-learn. Each imports its library only when it is first used."""

lazy from streamreg.compat.river_regressor import RiverRegressor
lazy from streamreg.compat.sklearn_regressor import SklearnRegressor

__all__ = ["RiverRegressor", "SklearnRegressor"]
