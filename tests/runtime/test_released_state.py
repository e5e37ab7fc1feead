import pytest

from tests.support.released_state import RELEASED_CASES, assert_carried_over


@pytest.mark.parametrize("case", RELEASED_CASES.values(), ids=RELEASED_CASES)
def test_the_service_resumes_from_the_state_topic_of_the_release(deployment, case):
    deployment.settings["input"] |= case["settings"]["input"]
    deployment.settings["models"] = case["settings"]["models"]
    deployment.create_topic(deployment.state_topic, 3, cleanup_policy="compact")
    producer = deployment.create_producer()
    for shard, key, value in case["records"]:
        producer.send(deployment.state_topic, value, key.encode(), partition=shard)
    later_input = zip(case["later_messages"], case["later_timestamps_ms"], strict=True)
    for value, timestamp_ms in later_input:
        producer.send(deployment.input_topic, value, partition=0, timestamp_ms=timestamp_ms)
    producer.flush(30)

    deployment.run_until_caught_up()
    assert_carried_over(deployment.read_latest_snapshots(), case["later_snapshots"])
