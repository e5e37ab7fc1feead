"""Requests and assertions that several test modules share."""

from tests.http.service import get_series_path

WINDOWS = [None, {"half_life": "2s"}, {"sliding": "1m"}, {"rows": 6}]
SORT_KEY_GETTERS = {
    "nobs": lambda snapshot: snapshot["fit"]["nobs"],
    "r_squared": lambda snapshot: snapshot["fit"]["r_squared"],
    "x": lambda snapshot: snapshot["coefficients"][1]["estimate"],
    "(Intercept)": lambda snapshot: snapshot["coefficients"][0]["estimate"],
}


def assert_lists_agree_with_snapshots(service, names):
    snapshots = [service.get_json(get_series_path(name)) for name in sorted(names)]
    for key, get_key in SORT_KEY_GETTERS.items():
        for order, sign in (("asc", 1), ("desc", -1)):
            sorted_snapshots = sorted(
                snapshots, key=lambda s: (get_key(s) is None, sign * (get_key(s) or 0))
            )
            parameters = {"sort" if key in ("nobs", "r_squared") else "term": key, "order": order}
            pages = (
                service.list_series_names(offset=i, limit=10, **parameters)
                for i in range(0, len(names), 10)
            )
            assert [name for page in pages for name in page] == [
                s["series"] for s in sorted_snapshots
            ], key
    for status in ("ok", "insufficient_data", "rank_deficient", "constant_response"):
        expected = [snapshot["series"] for snapshot in snapshots if snapshot["status"] == status]
        assert service.list_series_names(status=status) == expected


def get_recent(service, series):
    return service.get_json(f"{get_series_path(series)}/recent")


def get_observed_values(service, series):
    return get_recent(service, series)["points"]["observed"]


def get_y_values(rows):
    return [row["y"] for row in rows]
