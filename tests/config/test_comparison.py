"""Summaries of two configurations, and the description of what differs."""

import msgspec
import pytest

from streamreg.config.comparison import is_extension, list_conflicts, list_differences
from streamreg.config.root import Config
from streamreg.config.summary import summarize_config

SILENCE_RULE = {"when": "silence", "for": "90s"}


def build_summary(model_settings=(), input_settings=(), model_names=("m",), **sections):
    models = {name: {"formula": "y ~ x", **dict(model_settings)} for name in model_names}
    input_section = {"topics": ["a"], **dict(input_settings)}
    settings = {"input": input_section, "models": models, **sections}
    return summarize_config(Config.model_validate(settings))


def test_a_summary_has_no_secret_and_no_setting_of_one_instance():
    registry = {"url": "http://registry", "username": "user", "password": "SECRET"}
    summary = build_summary(
        input_settings={"schema_registry": registry, "memory_limit_megabytes": 900},
        kafka={"client": {"sasl_plain_password": "SECRET"}},
        http={"port": 1234, "token": "SECRET" * 8},
    )
    assert b"SECRET" not in msgspec.json.encode(summary)
    assert summary == build_summary()


def test_equivalent_spellings_have_one_fingerprint():
    first = build_summary(
        {"formula": "y~x", "window": {"sliding": "60m"}}, {"topics": ["a", "b"]}, ["m", "n"]
    )
    second = build_summary(
        {"formula": "y ~ 1 + x", "window": {"sliding": "1h", "step": "1m"}},
        {"topics": ["b", "a"], "lateness": "10000ms"},
        ["n", "m"],
    )
    assert first.compute_fingerprint() == second.compute_fingerprint()
    assert list_differences(first, second) == []


@pytest.mark.parametrize(
    ("settings", "other_settings", "expected"),
    [
        ({"model_names": ["m", "n"]}, {}, "models.n is only here"),
        (
            {},
            {"model_settings": {"alerts": {"quiet": SILENCE_RULE}}},
            "models.m.alerts.quiet is only there",
        ),
        (
            {"model_settings": {"alerts": {"quiet": SILENCE_RULE | {"for": "90001ms"}}}},
            {"model_settings": {"alerts": {"quiet": SILENCE_RULE}}},
            'models.m.alerts.quiet.for is "90001ms" here and "90s" there',
        ),
        (
            {"input_settings": {"expire_after": "1w"}},
            {},
            'input.expire_after is "7d" here and unset there',
        ),
        (
            {"input_settings": {"where": {"ok": True}}},
            {"input_settings": {"where": {"ok": 1}}},
            "input.where.ok is [true] here and [1] there",
        ),
        (
            {"model_settings": {"formula": "y ~ trend()", "threshold": 8}},
            {"model_settings": {"formula": "y ~ trend()", "threshold": {"above": 8}}},
            'models.m.threshold is 8.0 here and {"above": 8.0} there',
        ),
        ({"output": {"topic": "fits"}}, {}, 'output.topic is "fits" here and unset there'),
    ],
)
def test_a_difference_is_named_and_is_no_conflict(settings, other_settings, expected):
    config, other = build_summary(**settings), build_summary(**other_settings)
    assert list_differences(config, other) == [expected]
    assert config.compute_fingerprint() != other.compute_fingerprint()
    assert list_conflicts(config, other) == list_conflicts(other, config) == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model_names": ["n"]}, ["model 'n' is only here", "model 'm' is only there"]),
        (
            {"input_settings": {"topics": ["b"]}},
            ["input topic 'b' is only here", "input topic 'a' is only there"],
        ),
        (
            {"model_settings": {"window": {"sliding": "1h"}}},
            ["model 'm' has window {sliding: 1h, step: 1m} here and none there"],
        ),
        (
            {"input_settings": {"series": "site"}},
            ["model 'm' has input.series or its own series 'site' here and unset there"],
        ),
    ],
)
def test_a_conflict_is_named(settings, expected):
    assert list_conflicts(build_summary(**settings), build_summary()) == expected


def test_a_time_based_alert_can_be_added_under_a_time_zone():
    input_settings = {"time": "t", "time_zone": "Europe/Berlin"}
    base = build_summary({}, input_settings)
    config = build_summary({"alerts": {"quiet": SILENCE_RULE}}, input_settings)
    assert config.state_defining_settings == base.state_defining_settings
    assert (is_extension(config, base), is_extension(base, config)) == (True, False)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model_settings": {"scores": True}}, "models.m.scores is true here and unset there"),
        ({"model_settings": {"baseline": "2w"}}, 'models.m.baseline is "14d" here and unset there'),
        (
            {"model_settings": {"baseline": {"from": "2026-01-01", "to": "2026-02-01"}}},
            "models.m.baseline is only here",
        ),
        (
            {"model_settings": {"outliers": {"sigma": 4}}},
            'models.m.outliers is {"sigma": 4.0} here and "auto" there',
        ),
        ({"output": {"format": "flat"}}, 'output.format is "flat" here and unset there'),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_setting_that_changes_the_outputs_is_compared(settings, expected):
    config, other = build_summary(**settings), build_summary()
    assert list_differences(config, other) == [expected]
    assert config.compute_fingerprint() != other.compute_fingerprint()
    assert list_conflicts(config, other) == []


@pytest.mark.filterwarnings("error")
def test_a_crossing_rule_is_summarized_without_a_warning():
    rule = {"when": "crossing", "within": "5s"}
    summary = build_summary({"formula": "y ~ trend()", "threshold": 8, "alerts": {"due": rule}})
    assert b'"within":[5000000000.0,true]' in msgspec.json.encode(summary)


def test_receivers_are_not_announced():
    assert build_summary(notify=[{"webhook": "http://localhost/SECRET"}]) == build_summary()


def test_a_configuration_without_newer_settings_keeps_its_fingerprint():
    """Otherwise upgraded instances would stand by. The value is from before `scores` existed."""
    bias = {"when": "bias", "above": 1, "baseline": "1h", "over": "1m"}
    assert build_summary({"alerts": {"drift": bias}}).compute_fingerprint() == "368927a3b9696f30"
