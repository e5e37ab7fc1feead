import json

import pytest

from tests.cli.runner import run_cli
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points, encode_message


def encode_line(measurement, x, y):
    return f"{measurement},id=a x={x},y={y} {1_700_000_000 + x}000000000".encode()


def encode_telegraf(measurement, x, y):
    return encode_message(
        name=measurement, tags={"id": "a"}, fields={"x": x, "y": y}, timestamp=1_700_000_000 + x
    )


def encode_mixture(encode):
    return [
        encode(name, x, sign * y)
        for x, y in SAMPLE_POINTS
        for name, sign in [("boiler", 1), ("chiller", -1)]
    ]


@pytest.mark.parametrize("encode", [encode_line, encode_telegraf])
@pytest.mark.parametrize(
    ("sample_step", "expected_series"), [(1, ["boiler/a", "chiller/a"]), (2, ["a"])]
)
def test_init_separates_measurements(encode, sample_step, expected_series, tmp_path):
    samples_path, config_path = tmp_path / "samples.jsonl", tmp_path / "config.yaml"
    samples_path.write_bytes(b"\n".join(encode_mixture(encode)[::sample_step]))
    assert run_cli("init", samples_path, "-c", config_path).status == 0
    samples_path.write_bytes(b"\n".join(encode_mixture(encode)))
    snapshots = run_cli("replay", samples_path, "-c", config_path).snapshots
    assert [snapshot["series"] for snapshot in snapshots] == expected_series
    assert_fits_sample_points(snapshots[0])


def test_init_pairs_measurements_that_have_different_fields(tmp_path):
    samples_path, config_path = tmp_path / "samples.txt", tmp_path / "config.yaml"
    samples_path.write_text(
        "".join(
            f"inlet,id=a x={x} {1_700_000_000 + x}\noutlet,id=a y={y} {1_700_000_000 + x}\n"
            for x, y in SAMPLE_POINTS
        )
    )
    assert run_cli("init", samples_path, "-c", config_path).status == 0
    assert_fits_sample_points(run_cli("replay", samples_path, "-c", config_path).snapshot)


@pytest.mark.parametrize(
    ("encode", "path", "settings"),
    [
        (encode_line, "$measurement", {"format": "influx", "series": "id"}),
        (
            encode_telegraf,
            "name",
            {"series": "tags.id", "fields": {"x": "fields.x", "y": "fields.y"}},
        ),
    ],
)
def test_check_fails_on_a_mixture(deployment, encode, path, settings, tmp_path):
    deployment.send_messages(encode_mixture(encode))

    def run_check(**extra_settings):
        input_settings = deployment.settings["input"] | settings | extra_settings
        config_path = tmp_path / "config.yaml"
        config_path.write_text(json.dumps(deployment.settings | {"input": input_settings}))
        return run_cli("check", "-c", config_path)

    result = run_check()
    assert result.status == 1
    assert "mixes the measurements 'boiler' and 'chiller'" in result.err
    assert f"add {path} to input.series" in result.err
    assert run_check(series=[path, settings["series"]]).status == 0
    assert run_check(where={path: "boiler"}).status == 0
    assert run_check(where={path: ["boiler", "chiller"]}).status == 0
