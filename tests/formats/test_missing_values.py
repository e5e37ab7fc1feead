"""`input.missing` by field and with text, `input.where` with null, and empty cells."""

import json
import math

import pytest

from tests.cli.runner import run_cli
from tests.support.harness import ProcessorHarness, make_config


def process_rows(rows, *arguments, **settings):
    values = [json.dumps(row).encode() for row in rows]
    return ProcessorHarness(*arguments, **settings).process_messages(values).finish_input()


def get_counts(harness):
    return harness.counters.rows["m"], harness.counters.missing["m"], harness.reasons


@pytest.mark.parametrize("name", ["x", "data.x"])
def test_sentinel_applies_only_to_its_field(name):
    rows = [{"data": {"x": x}, "y": y} for x, y in [(1, 40), (40, 2), ("off", 3), (2, "off")]]
    harness = process_rows(rows, fields={"x": "data.x"}, missing={name: [40, "off"]})
    assert get_counts(harness) == (1, 2, ["not_a_number"])


def test_one_list_takes_numbers_texts_and_nan():
    rows = [{"x": 1, "y": y} for y in (1, "-9", -9, "", "n/a", "N/A", math.nan, math.inf)]
    harness = process_rows(rows, missing=["-9", "", "n/a", "NaN"])
    assert get_counts(harness) == (1, 5, ["not_a_number"] * 2)


def test_sentinels_of_the_value_field_apply_to_every_reading():
    rows = [{"n": "y", "state": state} for state in ("4", "unknown", "0")]
    readings, missing = {"name": "n", "value": "state"}, {"state": "unknown", "y": 0}
    assert get_counts(process_rows(rows, "y ~ 1", readings=readings, missing=missing)) == (1, 2, [])


def test_sentinel_is_neither_a_level_nor_a_restart():
    rows = [
        {"y": 1, "mode": "a", "lot": "k"},
        {"y": 2, "mode": "?", "lot": "k"},
        {"y": 3, "mode": "b", "lot": "none"},
        {"y": 4, "mode": "b", "lot": "k"},
    ]
    model = {"levels": {"mode": ["a", "b"]}, "restart": {"field": "lot"}}
    missing = {"mode": "?", "lot": "none"}
    harness = process_rows(rows, "y ~ factor(mode)", model=model, missing=missing)
    assert (harness.snapshots["m/all"]["fit"]["nobs"], harness.reasons) == (3, [])


@pytest.mark.parametrize(
    ("missing", "error"),
    [({"xx": 1}, "no model uses 'xx'; did you mean 'x'"), ([None], "expected a number or text")],
)
def test_invalid_missing_setting_is_refused(missing, error):
    with pytest.raises(ValueError, match=error):
        make_config(missing=missing)


@pytest.mark.parametrize(("allowed", "row_count"), [(None, 3), ([None, 0], 4), ([None, "*"], 5)])
def test_null_matches_an_absent_field(allowed, row_count):
    statuses = [{}, {"s": None}, {"s": {"code": None}}, {"s": {"code": 0}}, {"s": {"code": 5}}]
    rows = [{"x": 1, "y": 2} | status for status in statuses]
    assert get_counts(process_rows(rows, where={"s.code": allowed})) == (row_count, 0, [])


def test_empty_cell_is_named_without_advice_to_pair():
    harness = ProcessorHarness(format="csv", columns=["x", "y"]).process_messages([b"1,"])
    assert harness.rejections[0].detail == "y is an empty cell or a missing value"


@pytest.mark.parametrize("file_name", ["table.csv", "messages.txt"])
@pytest.mark.parametrize("cell", ["", "NA"])
def test_a_listed_empty_or_na_cell_is_not_rejected(tmp_path, file_name, cell):
    (path := tmp_path / file_name).write_text(f"1,2\n2,{cell}\n{cell},7\n3,5\n")
    settings = {"format": "csv", "columns": ["x", "y"], "missing": {"y": [cell]}}
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"input": settings, "models": {"m": {"formula": "y ~ x"}}}))
    report = run_cli("replay", path, "-c", config).err
    assert "4 read, 1 rejected" in report
    assert "first on line 3" in report
    assert "m: 1 left out for a value in input.missing" in report
