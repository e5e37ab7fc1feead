"""Factors in the stream processor, and their `levels` setting."""

import pandas as pd
import pytest

from streamreg.config.loading import load_config
from streamreg.config.root import Config
from streamreg.core.errors import UsageError
from streamreg.runtime.repartition_batches import decode_batch, encode_batch
from streamreg.runtime.warm_up import warm_up_kernels
from tests.support.changelog import CompactedTopic
from tests.support.harness import ProcessorHarness
from tests.support.model_rows import (
    INPUT,
    assert_fits_match,
    encode_rows,
    make_frame,
    process_frame,
)

FORMULA, ORACLE = "y ~ x + factor(mode)", "y ~ x + C(mode, Treatment('off'))"
LEVELS = {"levels": {"mode": ["off", "normal", "boost"]}}


@pytest.mark.parametrize("pairing", [{}, {"pair_within": "1s"}])
def test_levels_pass_through_stored_buffers(pairing):
    frame, topic = make_frame(1, 16), CompactedTopic()
    model = LEVELS | {"restart": {"step_above": 1e9}}
    harness = ProcessorHarness(FORMULA, model=model, **INPUT, **pairing)
    parts = [frame.drop(columns="y"), frame[["s", "t", "y"]]] if pairing else [frame]
    messages = encode_rows(pd.concat(parts).sort_values("t", kind="stable"))
    for start in range(0, len(messages), 13):
        topic.commit(harness.process_messages(messages[start : start + 13]))
        topic.restore(harness)
    assert_fits_match(harness.finish_input(), frame, ORACLE)


@pytest.mark.parametrize("is_tag", [False, True])
def test_long_format_has_a_factor_as_a_reading_or_as_a_tag(is_tag):
    frame = make_frame(2, 30)
    readings = frame.melt(["s", "t", *["mode"] * is_tag]).sort_values("t", kind="stable")
    settings = {"readings": {"name": "variable", "value": "value"}, "pair_within": "0s"}
    assert_fits_match(process_frame(readings, FORMULA, LEVELS, **settings), frame, ORACLE)


def test_forwarded_rows_keep_their_levels_and_condition():
    frame = make_frame(11, 40)
    harness = ProcessorHarness(FORMULA, model=LEVELS | {"where": "s != 'b' | x > 2"}, **INPUT)
    warm_up_kernels(harness.config)
    batch = harness.decode_messages(encode_rows(frame))
    encoded = encode_batch(harness.config, batch, batch.is_accepted, include_raw_messages=True)
    harness.processor.process_batch(decode_batch(harness.config, encoded))
    assert_fits_match(harness.finish_input(), frame.query("s != 'b' or x > 2"), ORACLE)


def test_undeclared_level_is_rejected_by_name_for_its_model_only():
    frame = make_frame(3, 20, "a")
    frame.loc[5, "mode"] = "defrost"
    models = {"m": {"formula": FORMULA} | LEVELS, "n": {"formula": "y ~ I(mode == 'off')"}}
    harness = ProcessorHarness(models=models, **INPUT).process_messages(encode_rows(frame))
    (rejection,) = harness.finish_input().rejections
    assert (rejection.reason, rejection.counted_by) == ("undeclared_level", ("n",))
    assert rejection.detail == (
        'mode is "defrost", which is not one of its levels (off, normal, boost)'
    )
    assert_fits_match(harness, frame.drop(5), ORACLE)


def test_response_is_not_paired_with_the_level_before_an_undeclared_one():
    frame = make_frame(4, 30, "a")
    frame.loc[10, "mode"] = "defrost"
    messages = pd.concat([frame[["s", "t", "mode"]], frame.drop(columns="mode")])
    harness = process_frame(
        messages.sort_values("t", kind="stable"), FORMULA, LEVELS, pair_within="1m"
    )
    assert harness.reasons == ["undeclared_level"] * 2
    assert_fits_match(harness, frame.drop(10), ORACLE)


@pytest.mark.parametrize(("outliers", "batch_size"), [("auto", 4), ({"sigma": 5}, 1000)])
@pytest.mark.parametrize("first_row", [0, 3, 27, 39])
def test_first_row_of_a_rare_level_is_learned(first_row, outliers, batch_size):
    frame = make_frame(5, 40, "a").replace("boost", "normal")
    frame.loc[first_row, ["mode", "y"]] = "boost", 1e6
    harness = process_frame(frame, "y ~ mode", LEVELS | {"outliers": outliers}, batch_size)
    assert not harness.rejections
    assert_fits_match(harness, frame, ORACLE.replace("x + ", ""))


def test_rare_level_and_level_shift_are_learned_after_a_join():
    frame = make_frame(10, 60, "a").replace("boost", "normal")
    frame.loc[30, ["mode", "y"]] = "boost", 1e4
    frame.loc[50:, "y"] += 1e7
    messages = pd.concat([frame[["s", "t", "mode"]], frame.drop(columns="mode")])
    messages = messages.sort_values("t", kind="stable")
    harness = process_frame(messages, FORMULA, LEVELS, 9, pair_within="0s", lateness=0)
    assert_fits_match(harness, frame, ORACLE)


@pytest.mark.parametrize("row", [0, 40])
def test_gross_value_at_a_common_level_is_rejected(row):
    frame = make_frame(6, 60, "a")
    frame.loc[[0, 1], "mode"], frame.loc[row, "y"] = "off", 1e7
    harness = process_frame(frame, FORMULA, LEVELS)
    assert harness.reasons == ["outlier"]
    assert_fits_match(harness, frame.drop(row), ORACLE)


def test_numeric_level_is_no_outlier_and_matches_any_spelling():
    frame = make_frame(7, 60, "a").assign(mode=[1, "1", 1.0, 2, "2.0"] * 12)
    frame.loc[[30, 50], "mode"] = 10**9
    harness = process_frame(frame, FORMULA, {"levels": {"mode": ["1", 2, 10**9]}})
    assert_fits_match(harness, frame.astype({"mode": float}), "y ~ x + C(mode)")


def test_duplicates_compare_labels():
    frame = make_frame(8, 20, "a")
    repeats = frame.loc[[19, 19]].assign(mode=[frame["mode"][19], "other"])
    levels = {"levels": {"mode": ["off", "normal", "boost", "other"]}}
    counters = process_frame(pd.concat([frame, repeats]), FORMULA, levels).counters
    assert (counters.duplicates, counters.rows["m"]) == (1, 21)


def test_calendar_terms_use_the_input_time_zone():
    frame = make_frame(9, 200, "a", step_seconds=3600)
    local_times = pd.to_datetime(frame.t, unit="s", utc=True).dt.tz_convert("Asia/Tokyo").dt
    frame = frame.assign(day=local_times.day_of_week, hour=local_times.hour)
    model = {"where": "weekday() <= 5"}
    harness = process_frame(frame, "y ~ hour()", model, time_zone="Asia/Tokyo")
    assert_fits_match(harness, frame[frame.day < 5], "y ~ hour")


def load_model(tmp_path, settings):
    (path := tmp_path / "config.yaml").write_text(f"models: {{m: {{{settings}}}}}")
    return load_config(path, Config, {}).models["m"]


def test_yaml_words_are_text_levels(tmp_path):
    model = load_model(tmp_path, "formula: y ~ factor(k), levels: {k: [off, on, no, 1.50, true]}")
    labels = [name.removeprefix("factor(k)") for name in model.formula.coefficient_names[1:]]
    assert labels == ["on", "no", "1.5", "TRUE"]


@pytest.mark.parametrize(
    ("settings", "error_pattern"),
    [
        ("", r"factor\(k\) needs its levels"),
        ("levels: {k: [1, '1']}", "1 and '1' are the same level of k"),
        ("levels: {k: [1, 1.0]}", "1 and 1.0 are the same level of k"),
        ("levels: {k: [a, b, a]}", "'a' and 'a' are the same level of k"),
        ("levels: {k: [a, null]}", "None cannot be a level of k"),
        ("levels: {k: []}", "k has 0"),
        ("levels: {k: a}", "the levels of k must be a list"),
        ("levels: {k: {a: 1, b: 2}}", "the levels of k must be a list"),
        ("levels: [a, b]", "levels must have a list for each factor"),
        ("levels: {k: [a, b], kk: [a, b]}", "'kk' is not a factor"),
        ("levels: {k: [a, b]}, where: {k: a}", "models.m.where: must be an expression"),
        ("levels: {k: [a, b]}, where: k = 1", "models.m.where: "),
    ],
)
def test_invalid_settings_are_explained(tmp_path, settings, error_pattern):
    with pytest.raises(UsageError, match=error_pattern):
        load_model(tmp_path, f"formula: y ~ factor(k), {settings}")
