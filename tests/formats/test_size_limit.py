import json
import tracemalloc

import pytest

from streamreg.config.validation_spec import build_validation_spec
from streamreg.core import binary_arrays
from streamreg.core.messages import build_message_batch
from streamreg.formats.message_decoder import MAX_MESSAGE_BYTES
from streamreg.pipeline.decode_pool import DecodePool
from tests.support.harness import NOW_MS, PARTITION, ProcessorHarness

MESSAGES = {
    "json": (b'{"x": 1, "y": 2}', {}),
    "senml": (b'[{"bn": "a", "n": "x", "v": 1}, {"n": "y", "v": 2}]', {}),
    "influx": (b"m x=1,y=2", {}),
    "csv": (b"1,2", {"columns": ["x", "y"]}),
}


@pytest.mark.parametrize("format_name", MESSAGES)
def test_oversized_message_is_rejected_and_adjacent_messages_are_processed(format_name):
    valid, settings = MESSAGES[format_name]
    harness = ProcessorHarness(format=format_name, duplicates="keep", **settings)
    harness.process_messages([valid, valid.ljust(MAX_MESSAGE_BYTES + 1), valid])
    (record,) = (json.loads(rejection.to_json()) for rejection in harness.rejections)
    assert (record["offset"], record["reason"], record["truncated"]) == (1, "too_large", True)
    assert record["detail"] == "the message has 8,388,609 bytes, over the limit of 8 MiB"
    assert harness.counters.rows["m"] == 2


def test_limit_applies_to_key_plus_value():
    value = MESSAGES["json"][0].ljust(MAX_MESSAGE_BYTES - 1)
    harness = ProcessorHarness(series="$key").process_messages([value, value], keys=[b"a", b"ab"])
    assert [(r.offset, r.reason) for r in harness.rejections] == [(1, "too_large")]
    assert list(harness.snapshots) == ["m/a"]


def test_oversized_message_is_not_copied():
    valid = MESSAGES["json"][0]
    harness = ProcessorHarness().process_messages([valid, b"{"])  # This loads the kernels.
    values = binary_arrays.from_list([valid, valid.ljust(4 * MAX_MESSAGE_BYTES)])
    tracemalloc.start()
    with DecodePool(build_validation_spec(harness.config)) as pool:
        batch = pool.decode_batch(build_message_batch(values, PARTITION, 2, NOW_MS))
        outputs = harness.processor.process_batch(batch)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert harness.record_outputs(outputs).reasons == ["malformed", "too_large"]
    assert peak_bytes < MAX_MESSAGE_BYTES / 4
