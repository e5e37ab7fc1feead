"""The results of /history and /recent. The class names are schema names, as in `responses`."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from streamreg.query.responses import Freshness
from streamreg.query.series_details import SeriesDetails
from streamreg.reporting.alert import Alert
from streamreg.reporting.snapshot import Coefficient, Restart, Snapshot, Window


class LocalCoefficient(Struct):
    """A coefficient of one segment alone. The interval is robust only for a tumbling window."""

    term: str
    estimate: float
    conf_low: float
    conf_high: float


class HistoryPoint(Struct):
    """The fit of the first `nobs` rows, and the segment of them that follows the previous point.

    Under a tumbling window, both are of one window.
    """

    event_time: str | None
    nobs: int
    coefficients: tuple[Coefficient, ...]
    start_time: str | None
    segment_nobs: int
    mean_observed: float
    mean_expected: float
    mean_residual: float
    mean_predictors: list[float]
    local_coefficients: tuple[LocalCoefficient, ...]
    window: Window | UnsetType = UNSET


class SeriesHistory(Freshness):
    """`points` are oldest first. `reference` names the fit that gives their `mean_expected`."""

    model: str
    series: str
    window: Window
    confidence_level: float
    reference: Literal["baseline", "fit", "all_windows"]
    points: list[HistoryPoint]
    restart: Restart | UnsetType = UNSET


class Points(Struct):
    """Recent rows, sorted by `time` in Unix milliseconds. `x` is set with one numeric term.

    `fitted` is from the current fit, which has the rows that are `in_window`. `expected` is from
    the baseline, if that is complete.
    """

    time: list[float]
    x: list[float] | None
    observed: list[float]
    fitted: list[float]
    expected: list[float] | None
    in_window: list[bool]


class Curve(Struct):
    """The fitted line over the window's points and segment means, with its robust bands."""

    x: list[float]
    x_is_time: bool
    estimate: list[float]
    conf_low: list[float]
    conf_high: list[float]
    pred_low: list[float]
    pred_high: list[float]


class History(Struct):
    """One coefficient's past estimates and robust intervals. Times are Unix milliseconds."""

    term: str
    time: list[float]
    estimate: list[float]
    conf_low: list[float]
    conf_high: list[float]


class Recent(Freshness):
    snapshot: Snapshot
    alerts: list[Alert]
    summary: str
    points: Points
    curve: Curve | None
    history: list[History]
    details: SeriesDetails
