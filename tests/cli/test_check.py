import json
import re
import tracemalloc

import numpy as np
import pytest
from ruamel.yaml import YAML

from streamreg.cli.main import main
from streamreg.core.errors import StreamregError
from streamreg.runtime.memory_estimate import estimate_memory
from streamreg.runtime.write_estimate import estimate_write_rate
from streamreg.state import codec
from streamreg.tools.stored_state import build_inventory
from tests.cli.runner import run_cli
from tests.support.samples import (
    SAMPLE_POINTS,
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
)


@pytest.fixture
def run_check(deployment, tmp_path):
    def run_check(*options):
        (path := tmp_path / "config.yaml").write_text(json.dumps(deployment.settings))
        return run_cli("check", "-c", path, *options)

    return run_check


def test_check_prints_decoded_messages_and_creates_no_topic(deployment, run_check):
    producer = deployment.create_producer()
    for value in (
        encode_message(x=1, y=2),
        encode_message(x=1, data={"y": 2}, note="\x1b[2J"),
        b"{",
        None,
    ):
        producer.send(deployment.input_topic, value, b"k", [("device", b"pump-1")], partition=0)
    producer.flush()
    deployment.settings["input"]["series"] = "$header.device"
    topics = deployment.admin.list_topics()

    status, out, _ = run_check()
    assert status == 0
    assert "series 'pump-1' at 20" in out
    assert "m: x = 1, y = 2" in out
    assert "there is no field 'y'; did you mean 'data.y'?" in out
    assert "rejected as malformed: JSON is empty or cut off" in out
    assert "has no state: every model starts at the earliest offset" in out
    # A new broker creates this one itself, at the first request about a group.
    assert {*deployment.admin.list_topics()} - {*topics} <= {"__consumer_offsets"}

    deployment.settings["models"]["m"]["formula"] = "y ~ xx"
    status, out, error = run_check()
    assert (status, "did you mean 'x'?" in out) == (1, True)
    assert "no recent message gives model 'm' a row" in error


def test_check_looks_past_filtered_messages(deployment, run_check):
    deployment.settings["input"]["where"] = {"kind": "reading"}
    filtered_messages = [encode_message(s="a", kind="status")] * 150
    deployment.send_messages([*filtered_messages, None])
    status, out, _ = run_check()
    assert (status, "The fields of m were not checked" in out) == (0, True)

    reading = encode_message(s="a", kind="reading", x=1, y=2, day="25/03/2025")
    deployment.send_messages([reading, *filtered_messages])
    deployment.settings["input"]["time"] = "day"
    status, out, _ = run_check()
    assert "Set input.date_order" in out
    assert (status, "m: x = 1, y = 2" in out, "not checked" in out) == (0, True, False)
    models = deployment.settings["models"]
    models["idle"] = {"formula": "y ~ x", "where": "x > 5"}
    models["lagged"] = {"formula": "y ~ lag(x) + factor(s)", "levels": {"s": ["b", "a"]}}
    status, out, _ = run_check()
    assert (status, "No sampled row of idle passes its where: x > 5" in out) == (0, True)
    assert "idle: filtered by its where; lagged: s = a, y = 2" in out
    models["m"]["formula"] = "y ~ xx"
    assert run_check().status == 1


def test_check_predicts_what_a_start_does(deployment, run_check):
    models = deployment.settings["models"]
    models |= {name: {"formula": "y ~ x"} for name in ("changed", "removed")}
    deployment.send_messages(encode_sample_messages(s="a"))
    instance = deployment.start()
    instance.wait_for_snapshot("a", 5)
    status, out, _ = run_check()
    assert (status, out.count(": kept"), "is the same as theirs" in out) == (0, 3, True)
    assert "added" not in out

    models["added"] = {"formula": "y ~ x"}
    models["backfilled"] = {"formula": "y ~ x", "start": "earliest"}
    status, out, _ = run_check()
    assert status == 0
    assert "when its first instance joins them:\n  models.added is only here" in out
    assert "  added: added; it starts from now" in out
    assert "  backfilled: added; it learns from the retained input" in out

    del models["removed"]
    models["changed"] = {"formula": "x ~ y", "window": {"half_life": "6h"}}
    status, out, error = run_check()
    assert status == 2
    assert re.findall(r"^  (\w+): (kept|removed|refused)", out, re.MULTILINE) == [
        ("m", "kept"),
        ("changed", "refused"),
        ("removed", "removed"),
    ]
    assert "cannot start until they have all stopped" in out
    assert "formula 'y ~ 1 + x', not 'x ~ 1 + y', and window none, not {half_life: 6h}" in error
    instance.stop()
    assert "'changed' was learned with formula" in deployment.run_until_caught_up(status=2).log

    assert deployment.run_command("reset", "--model", "changed", "--yes").returncode == 0
    status, out, _ = run_check()
    assert (status, "Instances are running" in out) == (0, False)


def test_the_inventory_keeps_no_page_and_judges_only_the_latest_record_of_a_key():
    def build_record(number, formula="y ~ x"):
        arrays = codec.pack_arrays({"column": np.random.default_rng(number).random(12_500)})
        page = codec.StatePage("m", "series", 0, 1, number, {"formula": formula}, arrays)
        return 0, page.key, codec.encode(page)

    tracemalloc.start()
    inventory = build_inventory(map(build_record, range(200)))  # 20 MB
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert inventory.settings_by_model == {"m": [{"formula": "y ~ x"}]}
    assert peak_bytes < 4 * 10**6

    shard, key, value = record = build_record(0)
    corrupt_record, tombstone = (shard, key, value[:-1]), (shard, key, None)
    superseded = [build_record(0, "y ~ z"), corrupt_record]
    assert build_inventory([*superseded, record]) == inventory
    assert build_inventory([*superseded, tombstone]).settings_by_model == {}
    with pytest.raises(StreamregError, match="stored state is corrupt"):
        build_inventory([record, corrupt_record])


def test_check_prints_the_estimates_for_the_given_load(deployment, run_check):
    def parse_byte_counts(text):
        scales = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
        return [float(x) * scales[unit] for x, unit in re.findall(r"([\d.]+) ([kMG]B)", text)]

    assert "for 10,000 series (--series) at 1,000 rows a second" in run_check().out
    deployment.settings["input"]["max_series"] = 200_000
    deployment.settings["models"]["m"]["scores"] = True
    status, out, _ = run_check("--series", 300_000, "--rate", 2.5)
    memory = estimate_memory(deployment.config)
    daily_bytes = [
        86_400 * rate for rate in estimate_write_rate(deployment.config, 300_000, 2.5, 3)
    ]
    expected = [memory.get_total_bytes(300_000), memory.series_bytes, *daily_bytes]
    assert parse_byte_counts(out) == pytest.approx(expected, rel=0.05)
    assert (status, "input.max_series is 200,000" in out) == (0, True)


@pytest.mark.parametrize("option", ["--series=0", "--series=1.5", "--rate=nan", "--rate=-1"])
def test_an_invalid_estimate_option_is_a_usage_error(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", option])
    assert repr(option.partition("=")[2]) in capsys.readouterr().err


def test_init_from_a_topic_generates_a_working_configuration(deployment, tmp_path):
    values = [
        encode_message(device="a", ts=1_790_000_000_000 + x, env={"t": x, "p kPa": y})
        for x, y in SAMPLE_POINTS
    ]
    deployment.send_messages(values)
    path = str(tmp_path / "config.yaml")
    server_options = ["--bootstrap-servers", deployment.address]
    assert main(["init", "--topic", deployment.input_topic, *server_options, "-c", path]) == 0
    assert main(["check", "-c", path]) == 0
    deployment.settings = YAML(typ="safe").load(tmp_path / "config.yaml")
    deployment.output_topic = deployment.settings["output"]["topic"]
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["p_kPa/a"])
