from tests.http.service import get_series_path
from tests.support.deployment import wait_until
from tests.support.samples import (
    assert_fits_sample_points,
    encode_sample_messages,
    parse_strict_json,
)

NAMES = [f"pump/{number}" for number in range(12)]


def fetch_json(instance, path):
    status_code, body = instance.get(path)
    return parse_strict_json(body) if status_code == 200 else {}


def test_either_of_two_instances_answers_for_every_series(deployment):
    instances = deployment.start_instances(2)
    deployment.send_messages(
        [message for name in NAMES for message in encode_sample_messages(s=name)] + [b"{"]
    )

    for instance in instances:
        wait_until(
            lambda current_instance=instance: (
                fetch_json(current_instance, "/v1/service").get("messages") == 61
            )
        )
        assert fetch_json(instance, "/v1/service")["rejected"] == {"malformed": 1}
        for name in NAMES:
            assert_fits_sample_points(
                instance.wait_for_snapshot(get_series_path(name).rpartition("/")[2], 5)
            )
    pages = [
        fetch_json(current_instance, "/v1/models/m/series?sort=coefficient")
        for current_instance in instances
    ]
    assert pages[0]["series"] == pages[1]["series"]
    assert [snapshot["series"] for snapshot in pages[0]["series"]] == sorted(NAMES)

    def count_points(instance):
        return [
            len(fetch_json(instance, f"{get_series_path(name)}/recent")["points"]["time"])
            for name in NAMES
        ]

    # Each has all the rows of its own series, and only the last row of the other's.
    wait_until(
        lambda: all(
            sorted(pair) == [1, 5] for pair in zip(*map(count_points, instances), strict=True)
        ),
        10,
    )
    assert all(5 in count_points(instance) for instance in instances)
