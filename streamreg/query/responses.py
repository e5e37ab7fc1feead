"""The result of each query. An undefined value is NaN here and null in JSON, as in a snapshot.

The class names are the schema names of the OpenAPI document, so they are public.
"""

from dataclasses import dataclass

from msgspec import UNSET, Struct, UnsetType

from streamreg.reporting import predictions
from streamreg.reporting.alert import Alert
from streamreg.reporting.snapshot import Crossing, Snapshot


class Freshness(Struct, kw_only=True):
    """Every commit before `as_of` is in the response. The latest was made at `committed_at`."""

    committed_at: str | None
    as_of: str | None


class Model(Struct):
    name: str
    formula: str
    response: str
    terms: tuple[str, ...]
    level_terms: tuple[str, ...]  # the terms that belong to a level of a factor
    window: str
    confidence_level: float
    threshold: float | None
    threshold_along: str | None
    fields: tuple[str, ...]  # the required parameters of a prediction
    text_fields: tuple[str, ...]  # those of them that need not be numbers
    levels: dict[str, tuple[str, ...]]  # of each of them that is a factor
    time_parameter: str | None  # the name of a prediction's time parameter, if it has one
    series: int
    firing: int


class Models(Freshness):
    models: list[Model]


class Service(Freshness):
    """Counts are of all instances, since the service first started."""

    name: str | None
    phase: str  # of the instance that answers
    age_seconds: float  # since `as_of`, by the server's clock
    messages: int
    messages_a_second: float
    lag: int
    rejected: dict[str, int]
    filtered_rows: dict[str, int]  # by model, those that its `where` has left out
    without_lag: dict[str, int]  # by model, the rows that had no earlier row for `lag` or `diff`


class SeriesPage(Freshness):
    total: int
    offset: int
    limit: int
    series: list[Snapshot]
    alerts: list[Alert]  # the firing alerts of these series
    # Only with sort=deviation: the coefficient across the model, and each series' signed MADs
    median: float | UnsetType = UNSET
    mad: float | UnsetType = UNSET
    deviations: list[float] | UnsetType = UNSET


class DueSeries(Struct):
    """`distance` is from the newest row to the crossing, in the unit of the threshold's term."""

    series: str
    event_time: str | None
    crossing: Crossing
    distance: float


class DeviatingSeries(Struct):
    """`deviation` is the signed distance of `estimate` from the model's `median`, in MADs."""

    series: str
    term: str
    estimate: float
    median: float
    deviation: float


class QuietSeries(Struct):
    """`quiet_seconds` is from its newest row to the model's `stream_time`."""

    series: str
    event_time: str | None
    quiet_seconds: float
    interval_seconds: float  # the usual time between its rows


class ModelAttention(Struct):
    """Each list has the first few entries of its total."""

    model: str
    stream_time: str | None  # the event time that its series have reached
    stopped: bool  # whether all of them have stopped reporting
    firing_by_rule: dict[str, int]
    alerts: list[Alert]
    due_total: int
    due: list[DueSeries]  # some that have reached the threshold, and then some that approach it
    deviating_total: int
    deviating: list[DeviatingSeries]
    quiet_total: int
    quiet: list[QuietSeries]


class Attention(Freshness):
    models: list[ModelAttention]


class RejectedMessage(Struct):
    """`detail` and `message` are cut at 200 characters. `time` is that of the commit."""

    time: str | None
    series: str | None
    detail: str
    message: str | None
    topic: str
    partition: int
    offset: int


class RejectionGroup(Struct):
    reason: str
    total: int
    examples: list[RejectedMessage]  # newest first


class Rejections(Freshness):
    reasons: list[RejectionGroup]


class AlertPage(Freshness):
    total: int
    offset: int
    limit: int
    alerts: list[Alert]


class Bounds(predictions.Bounds[float]):
    """The standard error of the mean, its interval, and the interval of a new observation."""


@dataclass(frozen=True)
class Prediction(predictions.PredictionResult[float, bool]):
    """The response at one point, with classical and robust bounds."""

    robust: Bounds
    confidence_level: float
    model: str
    series: str
    status: str
    event_time: str | None
