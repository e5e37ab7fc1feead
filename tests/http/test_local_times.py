"""The time of a prediction is read in `input.time_zone`."""

import pytest


def test_a_prediction_time_with_no_offset_is_local(start_service):
    service = start_service({"m": {"formula": 'y ~ trend("1h")'}}, time_zone="Asia/Kolkata")
    service.commit([{"s": "a", "t": f"2026-07-01T0{hour}:00", "y": hour} for hour in range(5)])
    for time in ("2026-07-01T09:00", "2026-07-01T03:30Z"):
        prediction = service.get_json("/v1/models/m/series/a/predict", time=time)
        assert prediction["estimate"] == pytest.approx(9)
