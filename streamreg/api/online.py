"""`OnlineOLS`, the library's estimator."""

import functools
import math
import numbers
import struct
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from streamreg.api.frames import InputSchema, parse_schema
from streamreg.api.regressions import Regression, UnorderedRegression, WindowedRegression
from streamreg.api.results import Results
from streamreg.api.row_layout import RowLayout
from streamreg.api.serialization import decode_regression, encode_regression
from streamreg.api.stages import ModelState, StagedRegression, add_stages, get_regression
from streamreg.core.arrays import Floats
from streamreg.core.errors import UsageError
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.keys import Level
from streamreg.windows.spec import DEFAULT_LATENESS
lazy from streamreg.api.point_predictors import PointPredictor, ScreenedPointPredictor
lazy from streamreg.pipeline.scoring.sigma_limit import MIN_SIGMA

# Single rows are buffered, because one call of a compiled kernel costs as much as 100 rows.
_ROW_BUFFER_BYTES = 2**17
_PLAIN_NUMBER_TYPES = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])


def _parse_schema_and_layout(*arguments: Any) -> tuple[InputSchema, RowLayout]:
    return (schema := parse_schema(*arguments)), RowLayout(schema)


# Parsing takes longer than a small fit, and models often share a formula. Levels are not hashable.
_parse_cached = functools.lru_cache(maxsize=64)(_parse_schema_and_layout)


class OnlineOLS:
    """A least-squares estimator that is updated by row or by batch, in constant memory.

    `formula` is in R's notation. With `trend()`, `time` names the field that holds times, and
    `time_unit` is their unit if they are numbers. Rows with a missing, infinite or undefined
    value, or a weight of 0, are dropped and counted in `left_out`. A model is not thread-safe.

    `levels` declares the values of each factor, with the reference first. Rows for which `where`
    is not true are counted in `filtered`. `time_zone` is that of times with no offset, of
    `weekday()` and `hour()`, and of a window's days.

    `window` and `lateness` are as in config.yaml. With a window, or with `ordered`, rows are
    assumed to be in time order, and results include inference that allows for autocorrelation.

    `outliers="keep"` is plain least squares. `outliers="auto"` rejects isolated gross values as
    the service does, and counts them in `left_out`. `outliers={"sigma": 4}` also rejects a row
    that is more than 4 sigmas from the fit before it.

    `threshold` is as in config.yaml, and implies `ordered`. Results then have a `crossing`.

    >>> model = OnlineOLS("pressure ~ temp")
    >>> model.learn_many({"temp": [1, 2, 3, 4]}, [2, 4, 5, 4])
    >>> model.learn_one({"temp": 5}, 5)
    >>> model
    <OnlineOLS pressure ~ temp, 5 rows>
    >>> model.results().params["temp"]
    0.6
    """

    __module__ = "streamreg"  # Pickles store this name, so it must be the public one.

    def __init__(
        self,
        formula: str,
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
    ):
        sigma = _parse_outlier_sigma(outliers)
        is_ordered = ordered or window is not None or threshold is not None
        parse = _parse_schema_and_layout if levels is not None else _parse_cached
        schema, layout = parse(
            formula, time, time_unit, is_ordered, outliers != "keep", where, time_zone, levels
        )
        regression: Regression
        if schema.is_ordered:
            regression = WindowedRegression(schema, window, lateness, threshold)
            if regression.window_spec.needs_time and time is None:
                kind = regression.window_spec.kind
                raise UsageError(f'a {kind} window needs times: name their field, as time="ts"')
        else:
            regression = UnorderedRegression(schema)
        self._initialize_state(add_stages(regression, lateness, sigma), layout)

    def _initialize_state(self, regression: ModelState, layout: RowLayout) -> None:
        self._regression, self._schema = regression, regression.schema
        schema = self._schema
        self._is_batch_invariant = schema.is_ordered and not schema.rejects_outliers
        self._row_buffer, self._lag_names = bytearray(), tuple(schema.lags_by_name)
        self._layout = layout
        self._pack_row, self._get_x_values = layout.pack, layout.get_row_values
        self._predictor: PointPredictor | ScreenedPointPredictor | None = None
        self._predictor_offset = 0  # in `_row_buffer`, of the first row that `_predictor` lacks
        self._fast_path_types = _PLAIN_NUMBER_TYPES if schema.response_field else frozenset()

    def learn_one(self, x: Mapping[str, Any], y: float | None = None, w: float = 1.0) -> None:
        """Add a row, with the precision weight `w`. Without `y`, the response is in `x`.

        >>> model = OnlineOLS("log(y) ~ x")
        >>> model.learn_one({"x": 1.0}, 2.5)
        >>> model.learn_one({"x": 2.0, "y": 3.5}, w=2)
        >>> model.results().nobs
        2
        """
        try:
            if y is None:
                y = x.get(self._schema.response_field or "")
            if type(y) in self._fast_path_types and (
                w == 1 or (w >= 0 and not self._schema.refuses_weights)
            ):
                self._row_buffer += self._pack_row(w, y, *self._get_x_values(x))
                if len(self._row_buffer) >= _ROW_BUFFER_BYTES:
                    self._flush_buffer()
                return
        except AttributeError, LookupError, TypeError, struct.error:
            pass
        self._learn_unusual_row(x, y, w)

    def learn_many(self, x: Any, y: Any = None, w: Any = None) -> None:
        """Add the rows of a mapping of arrays, a pandas or Polars frame, or a 2-D array.

        An array's columns are the formula's fields, in order. Without `y`, the response is in
        `x`. `w` holds precision weights, or names their column. After an error no row is added.

        >>> model = OnlineOLS("y ~ a + b")
        >>> model.learn_many([[1, 0], [2, 1], [3, 5], [4, 2]], [3, 5, 7, 9])
        >>> model.results().params
        {'(Intercept)': 1.0, 'a': 2.0, 'b': 0.0}
        """
        inputs, weights = self._read_rows(x, y, w)
        if self._schema.depends_on_order:
            self._flush_buffer()
        if self._schema.lags:
            assert isinstance(self._regression, StagedRegression)
            inputs, weights = self._regression.sort_late_rows(inputs, weights)
        self._predictor = None
        self._regression.update(inputs, weights)

    def predict_one(self, x: Mapping[str, Any]) -> float:
        """Return the estimate of `results().predict(x)`, or NaN while it is undefined.

        It computes no interval, and does not warn of extrapolation.

        >>> model = OnlineOLS("y ~ x")
        >>> model.predict_one({"x": 10})
        nan
        >>> model.learn_many({"x": [1, 2, 3]}, [3, 5, 7])
        >>> model.predict_one({"x": 10})
        21.0
        """
        if self._lag_names and any(name in x for name in self._lag_names):
            return self.predict_many(x).item()
        try:
            point = self._pack_row(1.0, math.nan, *self._layout.get_point_values(x))
        except LookupError, TypeError, struct.error:
            point = self._pack_unusual_point(x)
        # It is detached while it changes, so that an interrupt cannot leave it half updated.
        predictor, self._predictor = self._predictor or self._create_predictor(), None
        while True:
            rows = self._row_buffer[self._predictor_offset :]
            is_current, estimate = predictor.predict(rows + point)
            if is_current:
                self._predictor_offset += len(rows)
                self._predictor = predictor
                return estimate
            predictor = self._create_predictor()

    def predict_many(self, x: Any) -> Floats:
        """Return the estimate of each row of `x`, which is as in `learn_many`, or NaN.

        >>> model = OnlineOLS("y ~ x")
        >>> model.learn_many({"x": [1, 2, 3]}, [3, 5, 7])
        >>> model.predict_many({"x": [0, 10, None]})
        array([ 1., 21., nan])
        """
        return self.results().estimate(x)

    def results(self) -> Results:
        """Return the current fit, which later rows do not change.

        >>> OnlineOLS("y ~ x").results().status
        'insufficient_data'
        """
        regression = self._get_current_regression()
        return Results(self._schema, regression.get_fit(), regression.is_weighted)

    def closed_windows(self) -> list[Results]:
        """Return the tumbling windows that closed since the last call, up to the newest 10,000.

        >>> model = OnlineOLS("y ~ x", time="t", time_unit="s", window={"tumbling": "1m"})
        >>> model.learn_many({"t": [0, 30, 75], "x": [1, 2, 3]}, [2, 4, 5])
        >>> [(fit.window.start, fit.nobs) for fit in model.closed_windows()]
        [('1970-01-01T00:00:00Z', 2)]
        """
        if not isinstance(regression := get_regression(self._regression), WindowedRegression):
            return []
        self._flush_buffer()
        closed_windows = [Results(self._schema, fit) for fit in regression.closed_windows]
        regression.closed_windows.clear()
        return closed_windows

    def merge(self, other: OnlineOLS) -> Self:
        """Return a new model with the rows of both.

        >>> left, right = OnlineOLS("y ~ x"), OnlineOLS("y ~ x")
        >>> left.learn_many({"x": [1, 2]}, [2, 4])
        >>> right.learn_many({"x": [3, 4, 5]}, [5, 4, 5])
        >>> left.merge(right).results().rsquared
        0.6
        """
        schemas = self._schema, other._schema
        if any(schema.is_ordered for schema in schemas):
            raise UsageError("models with window, threshold or ordered=True cannot be merged")
        if any(schema.rejects_outliers for schema in schemas):
            raise UsageError("models that reject outliers cannot be merged")
        if any(schema.lags for schema in schemas):
            raise UsageError("models with lag() or diff() cannot be merged")
        formula, other_formula = (schema.formula for schema in schemas)
        if formula.canonical_text != other_formula.canonical_text:
            raise UsageError(
                f"cannot merge {formula.text!r} with {other_formula.text!r}: their terms differ"
            )
        conditions = [each.condition and each.condition.canonical_text for each in schemas]
        if conditions[0] != conditions[1]:
            raise UsageError("cannot merge where={!r} with where={!r}".format(*conditions))
        merged = self._get_current_regression().copy()
        left, right = get_regression(merged), get_regression(other._get_current_regression())
        assert isinstance(left, UnorderedRegression)
        assert isinstance(right, UnorderedRegression)
        left.merge(right)
        return self._from_regression(merged)

    def to_bytes(self) -> bytes:
        """Serialize the model. The size is bounded, as only a pickle keeps closed windows.

        >>> OnlineOLS.from_bytes(OnlineOLS("y ~ x").to_bytes())
        <OnlineOLS y ~ x, 0 rows>
        """
        return encode_regression(self._get_current_regression())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Return the model that `to_bytes` saved. Unlike a pickle, `content` cannot run code."""
        return cls._from_regression(decode_regression(bytes(content)))

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._get_current_regression()
        return self.from_bytes, (encode_regression(state, keeps_closed_windows=True),)

    def __repr__(self) -> str:
        row_count = self._get_current_regression().get_fit().results.moments.nobs[0]
        return f"<OnlineOLS {self._schema.formula.text}, {row_count:,} rows>"

    @classmethod
    def _from_regression(cls, regression: ModelState) -> Self:
        model = cls.__new__(cls)
        model._initialize_state(regression, RowLayout(regression.schema))
        return model

    def _read_rows(self, x: Any, y: Any, w: Any) -> tuple[ExpressionInputs, Floats | None]:
        inputs, weights = self._schema.read_rows(x, y, w)
        if self._schema.refuses_weights and weights is not None and (weights != 1).any():
            raise UsageError(
                "a model with window, threshold or ordered=True takes no weights; omit w"
                if self._schema.is_ordered
                else "a model that rejects outliers takes no weights; omit w"
            )
        return inputs, weights

    def _learn_unusual_row(self, x: Any, y: Any, w: Any) -> None:
        """Convert a row as `learn_many` does, or raise an error that explains it."""
        if y is None and self._schema.response_field and self._schema.response_field not in x:
            return self.learn_one(x, math.nan, w)
        if type(x) is dict and any(value is None for value in x.values()):
            x = {name: math.nan if value is None else value for name, value in x.items()}
            return self.learn_one(x, y, w)
        inputs, weights = self._read_rows(x, y, w)
        if inputs.row_count != 1:
            return self.learn_many(x, y, w)
        self._row_buffer += self._layout.pack_inputs(inputs, 1.0 if weights is None else weights[0])
        if len(self._row_buffer) >= _ROW_BUFFER_BYTES:
            self._flush_buffer()
        return None

    def _get_current_regression(self) -> ModelState:
        """Return the state including the buffered rows. The caller must not modify it.

        Batch boundaries affect the rounding of an unordered fit and the storage of held rows, so
        the buffer is applied to a copy: reading a model must not change it. They do not affect a
        windowed fit.
        """
        if self._row_buffer and not self._is_batch_invariant:
            regression = self._regression.copy()
            regression.update(*self._unpack_buffer())
            return regression
        self._flush_buffer()
        return self._regression

    def _flush_buffer(self) -> None:
        if self._row_buffer:
            self._predictor = None
            self._regression.update(*self._unpack_buffer())
            self._row_buffer.clear()

    def _create_predictor(self) -> PointPredictor | ScreenedPointPredictor:
        state = self._regression
        if isinstance(state, StagedRegression) and state.screening:
            self._predictor_offset = 0
            return ScreenedPointPredictor(state, self._layout)
        predictor = PointPredictor(self._get_current_regression(), self._layout)
        self._predictor_offset = len(self._row_buffer)
        return predictor

    def _pack_unusual_point(self, x: Any) -> bytes:
        """Convert `x` as `predict_many` does, or raise an error that explains it."""
        inputs = self._schema.read_points(x)
        if inputs.row_count != 1:
            raise UsageError(f"x has {inputs.row_count:,} rows; expected one, or use predict_many")
        return self._layout.pack_inputs(inputs)

    def _unpack_buffer(self) -> tuple[ExpressionInputs, Floats | None]:
        """Return the buffered rows as columns, and their weights unless all are 1."""
        inputs, weights = self._layout.unpack(self._row_buffer)
        return inputs, None if (weights == 1).all() else weights


def widen_model(model: OnlineOLS, empty_model: OnlineOLS) -> OnlineOLS:
    """Give `empty_model` the rows of `model`, in which its further terms are 0, and return it."""
    narrow, wide = (get_regression(each._get_current_regression()) for each in (model, empty_model))
    formula, wide_formula = narrow.schema.formula, wide.schema.formula
    if formula == wide_formula:
        return model
    if wide.schema.depends_on_order or not set(formula.terms) <= set(wide_formula.terms):
        new_fields = [name for name in wide_formula.fields if name not in formula.fields]
        raise UsageError(
            f"{new_fields} did not occur in the first row, and cannot be added to a model with a "
            "window, a threshold, lags, outliers or ordered=True; give every row all features"
        )
    assert isinstance(narrow, UnorderedRegression)
    assert isinstance(wide, UnorderedRegression)
    wide.widen(narrow)
    return empty_model


def _parse_outlier_sigma(outliers: Any) -> float | None:
    """Return the limit in `outliers`, or None if it has none."""
    if isinstance(outliers, str) and outliers in ("keep", "auto"):
        return None
    if not (isinstance(outliers, Mapping) and list(outliers) == ["sigma"]):
        raise UsageError(f'outliers is {outliers!r}; expected "keep", "auto" or {{"sigma": 4}}')
    sigma = outliers["sigma"]
    if not (isinstance(sigma, numbers.Real) and MIN_SIGMA <= float(sigma) < math.inf):
        raise UsageError(
            f"outliers has sigma={sigma!r}; expected a number of at least {MIN_SIGMA:g}"
        )
    return float(sigma)
