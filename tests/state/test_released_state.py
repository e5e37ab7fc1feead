import json
import re

import pytest

from streamreg.config.root import Config
from streamreg.state import codec
from tests.support.changelog import CompactedTopic
from tests.support.harness import ProcessorHarness
from tests.support.released_state import RELEASED_CASES, approximate_floats, assert_carried_over
from tests.support.samples import encode_message

ADDED_OR_REPLACED_COLUMNS = re.compile(
    r"^screen\.|^bend|was_ahead|\.(segments|short|long|next_short|next_long)\."
)
each_case = pytest.mark.parametrize("case", RELEASED_CASES.values(), ids=RELEASED_CASES)


def get_topic(case):
    records = case["records"]
    return CompactedTopic({key: value for _, key, value in records if key.startswith("page/")})


def restore_harness(case):
    harness = ProcessorHarness(config=Config.model_validate(case["settings"]))
    get_topic(case).restore(harness)
    return harness


@each_case
def test_released_state_gives_the_released_outputs(case):
    harness = restore_harness(case)
    assert_carried_over(harness.snapshots, case["snapshots"])
    readers = [operator.reader for operator in harness.processor.operators.values()]
    alerts = [alert for reader in readers for alert in reader.list_firing_alerts()]
    firing = [[alert.model, alert.series, alert.alert] for alert in alerts]
    assert sorted(firing) == case["firing_alerts"]

    timestamps = case["later_timestamps_ms"]
    harness.process_messages(
        case["later_messages"], timestamps=timestamps, through_kafka=True
    ).finish_input()
    assert_carried_over(harness.snapshots, case["later_snapshots"])
    assert_carried_over(harness.closed_windows, case["later_closed_windows"])
    # The release kept an alert firing or pending when its window became empty.
    emptied = {(a["model"], a["series"]) for a in harness.alerts if "is left in" in a["message"]}
    assert {model for model, _ in emptied} == {"sliding", "tumbling"}

    # Its `change` alerts were for negligible changes. Messages have been reworded.
    def select_comparable(alerts):
        return [
            {name: alert[name] for name in case["later_alerts"][0] if name != "message"}
            for alert in alerts
            if alert["when"] != "change"
            and (
                alert["when"] not in ("slope", "crossing")
                or (alert["model"], alert["series"]) not in emptied
            )
        ]

    expected_alerts = select_comparable(case["later_alerts"])
    assert select_comparable(harness.alerts) == approximate_floats(expected_alerts)


@each_case
def test_a_released_change_detector_finds_a_step_without_a_new_warm_up(case):
    rows = [json.loads(message) for message in case["later_messages"]]
    messages = [encode_message(**row | {"y": row["y"] + 5} if "y" in row else row) for row in rows]
    harness = restore_harness(case)
    harness.process_messages(messages, timestamps=case["later_timestamps_ms"], through_kafka=True)
    sizes = [
        alert["size"]
        for alert in harness.finish_input().alerts
        if (alert["model"], alert["series"], alert["when"]) == ("cumulative", "long", "change")
    ]
    assert sizes == [pytest.approx(5, rel=0.2)]


@each_case
def test_pages_of_the_former_quadratic_fit_still_count(case):
    topic = get_topic(case)
    topic.commit(topic.restore(ProcessorHarness(config=Config.model_validate(case["settings"]))))
    assert any(page.table_name == "bend" for page in topic.pages)
    assert sum(topic.last_changes.page_counts) == len(topic)


@each_case
def test_released_columns_are_written_back_byte_for_byte(case):
    harness, rewritten = restore_harness(case), CompactedTopic()
    for model in harness.processor.store.models.values():
        for table in model.by_name.values():
            table.is_dirty[:] = True
    rewritten.commit(harness)

    def get_columns(topic):
        return {
            (page.model, page.table_name, page.shard, name): array.tobytes()
            for page in topic.pages
            if page.table_name != "bend"
            for name, array in codec.unpack_arrays(page.arrays).items()
            if not ADDED_OR_REPLACED_COLUMNS.search(name)
        }

    assert get_columns(rewritten) == get_columns(get_topic(case))
