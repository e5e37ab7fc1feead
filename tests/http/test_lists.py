from types import SimpleNamespace

import pytest

from streamreg.core.durations import SECOND_NS
from streamreg.query import rate, sort_keys
from streamreg.query.replica import StateReplica
from streamreg.reporting import results
from streamreg.state.codec import ShardCheckpoint
from tests.http.helpers import WINDOWS, assert_lists_agree_with_snapshots
from tests.http.service import make_linear_rows
from tests.support.harness import make_config


def make_mixed_rows(seed):
    rows = [
        row
        for i in range(24)
        for row in make_linear_rows(f"Pump-{i}", i % 7, 1 + i % 9, seed=seed + i)
    ]
    constant_rows = [row | {"y": 1} for row in make_linear_rows("flat", 0)]
    # Under a half-life, the weights of all but the last row decay to zero.
    decayed_rows = [
        row | {"t": 10**6 * i + seed * 10**7}
        for i, row in enumerate(make_linear_rows("faded", 1, 4))
    ]
    return [
        *rows,
        *constant_rows,
        *decayed_rows,
        *(row | {"x": 1} for row in make_linear_rows("stuck", 1)),
    ]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_sorted_pages_match_snapshots(start_service, window, monkeypatch):
    monkeypatch.setattr(sort_keys, "_COMOMENTS_PER_BATCH", 64)
    service = start_service({"m": {"formula": "y ~ x", "window": window}})
    names = {row["s"] for row in make_mixed_rows(0)}
    assert_lists_agree_with_snapshots(service.commit(make_mixed_rows(0)), names)
    service.commit([*make_linear_rows("Pump-3", -50), *make_linear_rows("Pump-10a", 9)])
    assert_lists_agree_with_snapshots(service, {*names, "Pump-10a"})


def test_only_changed_series_are_solved_again(start_service, monkeypatch):
    service, solved_counts, infer = (
        start_service().commit(make_mixed_rows(0)),
        [],
        results.compute_fit_statistics,
    )
    monkeypatch.setattr(
        results,
        "compute_fit_statistics",
        lambda m, *rest: solved_counts.append(len(m.nobs)) or infer(m, *rest),
    )
    service.list_series_names()
    service.list_series_names(sort="nobs")
    service.list_series_names(sort="r_squared")
    service.commit(make_linear_rows("Pump-3", 1)).list_series_names(sort="nobs")
    assert solved_counts == [27, 1]


def test_search_reflects_new_series_and_rebuilt_replica(start_service):
    service = start_service()
    assert service.list_series_names(search="p-2") == []
    service.commit(make_mixed_rows(0))
    page = service.get_json("/v1/models/m/series", search="pUMP-2", limit=2, order="desc")
    assert (page["total"], [s["series"] for s in page["series"]]) == (5, ["Pump-23", "Pump-22"])
    assert (
        service.commit(make_linear_rows("a pump-2", 1)).list_series_names(search="pUMP-2")[-1]
        == "a pump-2"
    )
    assert service.list_series_names(sort="nobs", offset=500) == []

    service.start_task()
    service.commit([*make_linear_rows("z", 1), *make_linear_rows("pump-2", 2)])
    assert service.list_series_names(search="pUMP-2") == ["pump-2"]
    assert service.list_series_names(sort="coefficient") == ["z", "pump-2"]


def test_alerts_are_paginated_and_listed_with_their_series(start_service):
    rules = {name: {"when": "slope", "above": limit} for name, limit in (("b", 1), ("a", 3))}
    service = start_service({name: {"formula": "y ~ x", "alerts": rules} for name in ("m", "n")})
    slopes = {"high": 5, "calm": 0, "mid": 2, "also": 4}
    service.commit(
        [row for name, slope in slopes.items() for row in make_linear_rows(name, slope, 700, 0.1)]
    )
    firing = [("also", "a"), ("also", "b"), ("high", "a"), ("high", "b"), ("mid", "b")]
    pages = [service.get_json("/v1/alerts", offset=offset, limit=3) for offset in range(0, 15, 3)]
    actual = [(a["model"], a["series"], a["alert"]) for page in pages for a in page["alerts"]]
    assert actual == [(model, *alert) for model in "mn" for alert in firing]
    assert (pages[0]["total"], service.get_json("/v1/alerts", model="n")["total"]) == (10, 5)
    assert service.list_series_names(firing=True) == ["also", "high", "mid"]
    page = service.get_json("/v1/models/m/series", search="mid")
    assert [(alert["series"], alert["alert"]) for alert in page["alerts"]] == [("mid", "b")]


def test_the_service_counts_rejections_by_reason(start_service):
    service = start_service().commit([*make_linear_rows("a", 1), {"s": "a", "x": "hot", "y": 1}])
    actual = service.get_json("/v1/service")
    assert (actual["messages"], actual["rejected"]) == (41, {"not_a_number": 1})


def test_rate_uses_commit_times_and_falls_to_zero(monkeypatch):
    replica = StateReplica(make_config())
    replica.set_shard_count(1)
    replica.assign_shards([])
    meter, rates = rate.RateMeter(replica), []
    for second in range(100, 120):
        commit_seconds = min(second // 1.3 * 1.3, 109.2)
        counts = {"messages": round(500 * commit_seconds)}
        time_ns = int(commit_seconds * SECOND_NS)
        checkpoint = ShardCheckpoint(0, 1, counters=counts, commit_time_ns=time_ns)
        replica.load_remote_shards(replica.remote_shards, [], [checkpoint], time_ns)
        monkeypatch.setattr(
            rate, "time", SimpleNamespace(time_ns=lambda now=second: now * SECOND_NS)
        )
        meter.record_sample()
        rates.append(meter.messages_per_second)
    assert rates[2:11] == pytest.approx([500] * 9)
    assert rates[-1] == 0
