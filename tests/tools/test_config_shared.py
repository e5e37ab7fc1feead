"""`init` recognizes a station whose readings serve many series."""

import pytest

from streamreg.config.loading import load_config
from streamreg.config.root import ServiceConfig
from streamreg.tools.config_inference import infer_input_settings
from streamreg.tools.config_template import render_config
from tests.support.harness import ProcessorHarness
from tests.support.solar import (
    assert_fits_match,
    encode_rows,
    generate_rows,
    merge_readings,
    sort_by_time,
)


@pytest.mark.parametrize(
    "new_names", [{}, {"plant": "plant_id", "inverter": "inverter_id", "irradiance": "sun W/m2"}]
)
def test_configuration_gives_the_fit_of_merge_asof(new_names, tmp_path):
    readings, responses = generate_rows(20)
    rows = sort_by_time(readings + responses)
    values = encode_rows({new_names.get(k, k): v for k, v in row.items()} for row in rows)
    path = tmp_path / "config.yaml"
    path.write_text(render_config(infer_input_settings(values, []), "t", "localhost:9092"))
    harness = ProcessorHarness(config=load_config(path, ServiceConfig)).process_messages(values)
    assert harness.finish_input().rejections == []
    assert_fits_match(harness.snapshots, merge_readings(readings, responses), model="power")


def test_a_status_of_one_reading_names_no_series():
    rows = []
    for index in range(8):
        rows += [{"sensor": "a", "x": index / 3}]
        rows += [{"sensor": "a", "y": index / 7, "mode": "on" if index < 5 else "off"}]
    settings = infer_input_settings(encode_rows(rows), []).settings
    assert settings == {"format": "json", "series": "sensor", "pair_within": "1m"}
