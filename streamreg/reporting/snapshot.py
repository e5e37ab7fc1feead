"""The snapshot schema, shared by the output topic, the HTTP API, `replay` and `fit --json`.

An undefined statistic is NaN here and null in JSON. An UNSET field is omitted.
"""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from streamreg.stats.inference import Alternative

SCHEMA_VERSION = 1
DEFAULT_SERIES_NAME = "all"

Method = Literal["classical", "robust", "sequential"]


class Window(msgspec.Struct, frozen=True, gc=False):
    type: str = "cumulative"
    """`cumulative`, `half_life`, `sliding`, `tumbling` or `rows`."""
    start: str | None = None
    """The inclusive start of a sliding or tumbling window."""
    end: str | None = None
    """The exclusive end of a sliding or tumbling window."""
    final: bool = False
    """True once a tumbling window has closed."""


class Robust(msgspec.Struct, gc=False):
    """Robust standard errors, for a test that is read once. The estimate is not
    outlier-resistant."""

    std_error: float
    """The standard error of the least-squares estimate."""
    p_value: float
    """The p-value of a two-sided test against zero."""
    conf_low: float
    """The lower bound at `confidence_level`."""
    conf_high: float
    """The upper bound."""


class Sequential(msgspec.Struct, gc=False):
    """Anytime-valid inference, which stays valid however often it is read."""

    estimate: float
    """The least-squares estimate, on which the interval is centred."""
    p_value: float
    """The p-value of a two-sided test against zero."""
    conf_low: float
    """The lower bound at `confidence_level`."""
    conf_high: float
    """The upper bound."""


class Coefficient(msgspec.Struct, gc=False):
    term: str
    """The coefficient's name, as in R."""
    estimate: float
    """The least-squares estimate."""
    std_error: float
    """The classical standard error, as in R's `lm`. Under a half-life, the sandwich estimate."""
    statistic: float
    """The t statistic: `estimate / std_error`."""
    p_value: float
    """The p-value of a two-sided test against zero."""
    conf_low: float
    """The lower bound at `confidence_level`."""
    conf_high: float
    """The upper bound."""
    mean: float | UnsetType = UNSET
    """The predictor's mean. The intercept has no `mean`, `min` or `max`."""
    min: float | UnsetType = UNSET
    """The predictor's minimum. Under a half-life the mean decays, and the range does not."""
    max: float | UnsetType = UNSET
    """The predictor's maximum."""
    robust: Robust | UnsetType = UNSET
    """The standard error, p-value and interval that allow for autocorrelation. The `fit` command
    omits them, because it treats rows as unordered."""
    sequential: Sequential | UnsetType | None = UNSET
    """The p-value and interval that stay valid when read repeatedly. It is `null` with too few
    rows, and in a model with a window. The `fit` command omits it."""


class Fit(msgspec.Struct, gc=False):
    nobs: int
    """The number of rows. Under a half-life it counts every row."""
    df_resid: int | float
    """Rows minus coefficients. Under a half-life it uses the effective number of rows."""
    sse: float
    """The sum of squared residuals."""
    ss_regression: float
    """The sum of squares that the predictors explain."""
    ss_total: float
    """`sse + ss_regression`. Without an intercept, `ss_regression` and `ss_total` are
    uncentred."""
    mse: float
    """`sse / df_resid`, except under a half-life."""
    sigma: float
    """The square root of `mse`: the residual standard error."""
    r: float
    """The square root of `r_squared`. With one predictor, it has the sign of its slope."""
    r_squared: float
    """`ss_regression / ss_total`."""
    adj_r_squared: float
    """`r_squared`, adjusted for the number of coefficients."""
    f_statistic: float
    """The F statistic of the test that all slopes are zero."""
    f_p_value: float
    """The p-value of the F test."""
    response_mean: float
    """The mean of the response."""
    durbin_watson: float | UnsetType = UNSET
    """The Durbin-Watson statistic. The `fit` command omits this field and the next two."""
    autocorrelation: float | UnsetType = UNSET
    """The lag-1 autocorrelation of the residuals: `1 - durbin_watson / 2`."""
    effective_nobs: float | UnsetType = UNSET
    """`nobs * (1 - autocorrelation) / (1 + autocorrelation)`."""


class TestResult(msgspec.Struct, gc=False):
    term: str
    """The coefficient that is tested."""
    null_value: float
    """The coefficient's value under the null hypothesis."""
    alternative: Alternative
    """The alternative hypothesis."""
    alpha: float
    """The significance level."""
    method: Method
    """The [kind of test](statistics.md#three-kinds-of-test)."""
    statistic: float
    """The t statistic under `method`."""
    p_value: float
    """The p-value under `method`."""
    reject: bool | None
    """Whether `p_value` is below `alpha`, or `null` if the test is inconclusive."""
    reason: str | UnsetType = UNSET
    """Why the test is [inconclusive](statistics.md#inconclusive-tests): `too_few_rows`,
    `span_too_short`, `noise_too_slow` or the snapshot's `status`. Present only if `reject` is
    `null`."""


class OutOfSample(msgspec.Struct, gc=False):
    """The errors of predicting each row before the fit included it."""

    nobs: int
    """The number of predicted rows."""
    rmse: float
    """The root mean square of the errors."""
    bias: float
    """The mean error, as response minus prediction."""


class Crossing(msgspec.Struct, gc=False):
    """The forecast of when the trend reaches the model's threshold."""

    state: Literal["approaching", "reached", "receding", "undetermined"]
    """The [state of the forecast](forecasts.md#states)."""
    time: str | None
    """When the trend line crosses the threshold. It is `null` unless the state is `approaching`, or
    is `reached` with a crossing after `since`. With `along`, this field and the next two are always
    `null`."""
    earliest: str | None
    """The lower bound at `confidence_level`, or `null` if unbounded."""
    latest: str | None
    """The upper bound, or `null` if unbounded."""
    curved: bool
    """True if the slope has changed within the window. If it keeps changing, the forecast will
    move."""
    since: str | None
    """The event time of the first row that the forecast uses, or `null` if there is no line."""
    value: float | UnsetType = UNSET
    """The value of the `along` term where the trend line crosses the threshold, or `null`. Present
    only with `along`."""
    value_low: float | UnsetType = UNSET
    """The lower bound of `value` at `confidence_level`, or `null` if unbounded."""
    value_high: float | UnsetType = UNSET
    """The upper bound of `value`, or `null` if unbounded."""


class Restart(msgspec.Struct, gc=False):
    """The latest [automatic restart](series.md#restarting-a-series) of the series."""

    count: int
    """The number of automatic restarts. `reset` and expiry clear it."""
    time: str | None
    """The event time at which the current fit starts, or `null` if rows have no time."""
    cause: str
    """`field`, `step` or `alert`."""


class BaselineCoefficient(msgspec.Struct, gc=False):
    term: str
    """The coefficient's name, as in R."""
    estimate: float
    """The least-squares estimate."""
    std_error: float
    """The classical standard error."""


class Baseline(msgspec.Struct, gc=False):
    """The fit of the rows in the series' [baseline period](alerts.md#baselines)."""

    start: str | None
    """The inclusive start of the period, or `null` until the next row sets it."""
    end: str | None
    """The exclusive end of the period."""
    complete: bool
    """True once a row at or after `end` has frozen the fit. Only then are rows scored against
    it."""
    nobs: int
    """The number of rows."""
    sigma: float
    """The residual standard error."""
    coefficients: tuple[BaselineCoefficient, ...]
    """The intercept, if there is one, and then each term."""
    reason: str | UnsetType = UNSET
    """Why the period differs from the configured one: `no_rows_in_range`, `too_few_rows`,
    `added_later` or `reset`. Absent if it does not differ."""


class Snapshot(msgspec.Struct, gc=False):
    schema_version: int
    """The schema version, which is 1."""
    model: str
    """The model's name."""
    series: str
    """The name of the series. It is `all` if the model has only one series."""
    formula: str
    """The formula, as configured."""
    status: str
    """`ok`, or [why a statistic is undefined](statistics.md#statuses)."""
    event_time: str | None
    """The event time of the newest row."""
    confidence_level: float
    """The confidence level of every interval."""
    window: Window
    """Which rows the fit covers."""
    coefficients: tuple[Coefficient, ...]
    """The intercept, if there is one, and then each term."""
    fit: Fit
    """Goodness-of-fit statistics."""
    tests: tuple[TestResult, ...]
    """The configured tests, or by default a test of each slope against zero."""
    crossing: Crossing | UnsetType = UNSET
    """The [forecast](forecasts.md). Present only if the model has a `threshold`."""
    baseline: Baseline | UnsetType = UNSET
    """The [baseline fit](alerts.md#baselines). Present only if the model has a `baseline`, and
    never in a final snapshot."""
    out_of_sample: OutOfSample | UnsetType = UNSET
    """The [prediction errors](scores.md#comparing-models). Present only with `out_of_sample: true`,
    and never in a final snapshot."""
    unscored_rows: dict[str, int] | UnsetType = UNSET
    """For each `bias` rule, the number of rows that [its baseline cannot predict](alerts.md#bias).
    Present only if there are any, and never in a final snapshot."""
    correction: bool | UnsetType = UNSET
    """Present, and `true`, if this snapshot [replaces](time.md#idle-series) an earlier final
    snapshot of the same window."""
    restart: Restart | UnsetType = UNSET
    """Present once the model's [`restart`](series.md#restarting-a-series) setting has restarted the
    series."""
    absent_levels: dict[str, list[str]] | UnsetType = UNSET
    """For each factor, the [levels that have no rows](formulas.md#absent-levels). Present only if
    there are any."""


encode_json = msgspec.json.Encoder().encode
