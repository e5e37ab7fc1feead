"""Renders API responses for the terminal. Names are wrapped in Text, so never parsed as markup."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from streamreg.cli.logs import escape_unprintable
from streamreg.reporting.reasons import describe_reason

type JsonObject = Mapping[str, Any]


def render_series_list(
    service: JsonObject,
    pages: Mapping[str, JsonObject],
    term: str | None = None,
    has_crossings: bool = False,
) -> Group:
    """Return the service totals, a table of slopes and the alerts.

    `pages` is keyed by model. `term` is the coefficient that they are sorted by, if one was named.
    """
    parts: list[Table | Text] = [_render_service_totals(service)]
    table = _render_slope_table(pages.values(), term, has_crossings)
    parts.append(table if table.row_count else Text("No series to show."))
    for model, page in pages.items():
        if "deviations" in page:
            median, mad = (format_number(page[name], "#.3g") for name in ("median", "mad"))
            parts.append(render_text(f"{model}: median {median}, MAD {mad}"))
        if (shown_count := len(page["series"])) < page["total"]:
            counts = f"{shown_count:,} of {page['total']:,} series"
            note = f"{model}: {counts}; see --limit, --sort, --search"
            parts.append(render_text(note))
    parts += (_render_alert(alert) for page in pages.values() for alert in page["alerts"])
    return Group(*parts)


def render_series_detail(recent: JsonObject) -> Group:
    """Return the summary, tests and alerts in a series' /recent response."""
    snapshot = recent["snapshot"]
    title = f"{snapshot['model']} / {snapshot['series']}"
    subtitle = f"n = {snapshot['fit']['nobs']:,}, newest row at {snapshot['event_time']}"
    lines = [
        title,
        subtitle,
        "",
        *recent["summary"].expandtabs().split("\n"),
        *_format_notes(snapshot),
    ]
    return Group(*map(render_text, lines), *map(_render_alert, recent["alerts"]))


def _render_service_totals(service: JsonObject) -> Text:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in service["rejected"].items())
    rate = format_number(service["messages_a_second"], ",.0f")
    counts = f"{service['messages']:,} messages, {rate} a second, lag {service['lag']:,}"
    parts = [counts, f"rejected: {reasons or 'none'}"]
    # A service of an earlier release has no such count.
    if filtered := service.get("filtered_rows"):
        parts.append(f"filtered: {', '.join(f'{n:,} in {model}' for model, n in filtered.items())}")
    return render_text("; ".join(parts))


def _render_slope_table(
    pages: Collection[JsonObject], term: str | None, has_crossings: bool
) -> Table:
    """Return a table with a row for each slope, and a column for a sort key that it lacks."""
    has_deviations = any("deviations" in page for page in pages)
    table = create_table(
        ["model", "series", "term"],
        ["n", "slope", "interval", "R²", *["MADs"] * has_deviations, *["crossing"] * has_crossings],
    )
    for page in pages:
        for index, snapshot in enumerate(page["series"]):
            slopes = get_slopes(snapshot)
            # The intercept has a row too, if the list is sorted by it.
            sorted_terms = [each for each in snapshot["coefficients"] if each["term"] == term]
            slopes = [each for each in sorted_terms if each not in slopes] + slopes
            for slope in slopes:
                cells = [
                    snapshot["model"],
                    snapshot["series"],
                    slope["term"],
                    f"{snapshot['fit']['nobs']:,}",
                    format_number(slope["estimate"], "#.3g"),
                    _format_interval_cell(snapshot, slope),
                    format_number(snapshot["fit"]["r_squared"], ".2f"),
                ]
                if slope is (sorted_terms or slopes)[0]:
                    if has_deviations:
                        cells.append(format_number(page["deviations"][index], "+.1f"))
                    if has_crossings:
                        cells.append(_format_crossing_cell(snapshot["crossing"]))
                table.add_row(*map(render_text, cells))
    return table


def _format_interval_cell(snapshot: JsonObject, slope: JsonObject) -> str:
    """An absent level leaves the other coefficients their intervals."""
    if snapshot["status"] == "rank_deficient" and "absent_levels" in snapshot:
        if slope["estimate"] is not None:
            return format_interval(slope, "#.3g")
        if slope.get("min") == slope.get("max") == 0:
            return "no rows"
    return format_interval(slope, "#.3g") if snapshot["status"] == "ok" else snapshot["status"]


def _format_crossing_cell(crossing: JsonObject) -> str:
    if crossing["state"] != "approaching":
        return str(crossing["state"])
    if crossing["time"]:
        return f"{crossing['time'][:16]}Z"
    return format_number(crossing.get("value"), ".6g")


def _format_notes(snapshot: JsonObject) -> Iterator[str]:
    yield ""
    for factor, levels in snapshot.get("absent_levels", {}).items():
        yield f"Levels of {factor} with no rows: {', '.join(levels)}"
    yield f"{100 * snapshot['confidence_level']:g}% intervals that allow for autocorrelation:"
    for slope in get_slopes(snapshot):
        yield f"  {slope['term']}: {format_interval(slope, '#.4g')}"
    for test in snapshot["tests"]:
        decision = "rejected" if test["reject"] else "not rejected"
        if reason := test.get("reason"):
            decision = f"no verdict yet ({describe_reason(reason)})"
        yield (
            f"Test of {test['term']} = {test['null_value']:g} ({test['alternative']}, "
            f"{test['method']}): {decision}, p = {format_number(test['p_value'], '.3g')}"
        )
    if crossing := snapshot.get("crossing"):
        yield _format_crossing(crossing)
    if baseline := snapshot.get("baseline"):
        yield from _format_baseline(baseline)
    for rule, row_count in snapshot.get("unscored_rows", {}).items():
        yield f"Rows that the baseline of {rule} cannot predict, and did not score: {row_count:,}"


def _format_baseline(baseline: JsonObject) -> Iterator[str]:
    if baseline["start"] is None:
        yield "Baseline: starts at the next row"
        return
    state = "complete" if baseline["complete"] else "still collecting"
    sigma = format_number(baseline["sigma"], "#.4g")
    reason = f"; not the configured period ({baseline['reason']})" if "reason" in baseline else ""
    yield (
        f"Baseline: {baseline['start']} to {baseline['end']}, {state}, "
        f"n = {baseline['nobs']:,}, sigma = {sigma}{reason}"
    )
    for coefficient in baseline["coefficients"]:
        estimate, error = (format_number(coefficient[n], "#.4g") for n in ("estimate", "std_error"))
        yield f"  {coefficient['term']}: {estimate} (standard error {error})"


def _format_crossing(crossing: JsonObject) -> str:
    estimate, low, high = (crossing[name] for name in ("time", "earliest", "latest"))
    if "value" in crossing and not (estimate or low):
        values = (crossing[name] for name in ("value", "value_low", "value_high"))
        estimate, low, high = (None if value is None else f"{value:.6g}" for value in values)
    text = f"Threshold: {crossing['state']}"
    if estimate:
        text += f", crossing at {estimate} ({low or 'open'} to {high or 'open'})"
    elif low:
        text += f", not before {low}"
    if crossing["since"]:
        text += f", from the rows since {crossing['since']}"
    return text + ("; the trend is bending" if crossing["curved"] else "")


def get_slopes(snapshot: JsonObject) -> list[JsonObject]:
    """Return the slopes, or the intercept of an intercept-only model."""
    coefficients: list[JsonObject] = snapshot["coefficients"]
    return [coefficient for coefficient in coefficients if "mean" in coefficient] or coefficients


def format_interval(coefficient: JsonObject, format_spec: str) -> str:
    robust = coefficient["robust"]
    bounds = robust["conf_low"], robust["conf_high"]
    if bounds == (None, None):
        return format_number(None, format_spec)
    return " to ".join(format_number(bound, format_spec) for bound in bounds)


def _render_alert(alert: JsonObject) -> Text:
    name = escape_unprintable(f"firing {alert['alert']}")
    description = f"{alert['message']} Fired at {alert['event_time']}"
    if (value_time := alert.get("value_time")) not in (None, alert["event_time"]):
        description += f"; figures as of {value_time}"
    return Text.assemble((name, "bold red"), "  ", escape_unprintable(f"{description}."))


def render_text(text: str) -> Text:
    return Text(escape_unprintable(text))


def format_number(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec).removesuffix(".")


def create_table(text_headings: Iterable[str], number_headings: Iterable[str]) -> Table:
    """Return an empty table, whose text columns come first."""
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in text_headings:
        table.add_column(render_text(heading), overflow="fold")  # Truncated names could be equal.
    for heading in number_headings:
        table.add_column(render_text(heading), justify="right", no_wrap=True)
    return table
