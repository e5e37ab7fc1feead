import random

import pytest

from streamreg.core.errors import StreamregError, UsageError
from streamreg.state import codec
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import ProcessorHarness, make_config
from tests.support.samples import SAMPLE_POINTS, encode_message, encode_sample_messages


def count_rows(pages):
    return sum(
        page.arrays["name_lengths"].shape[0] for page in pages if page.table_name == "series"
    )


def test_state_that_has_gone_back_to_zero_is_not_restored_from_an_older_page():
    generator, topic = random.Random(1), CompactedTopic(shard_count=1)
    harness, restarted = ProcessorHarness(series="s"), ProcessorHarness(series="s")
    # With its last row, the mean of y in series a becomes exactly zero.
    for names, responses in [("abc", [1, -1] * 7 + [1]), ("a", [-1])]:
        harness.process_messages([encode_message(s=s, x=0, y=y) for y in responses for s in names])
        topic.commit(harness)
    assert len(topic.pages) == 2
    topic.restore(restarted)
    more = [encode_message(s="a", x=generator.random(), y=generator.random()) for _ in range(500)]
    assert restarted.process_messages(more).snapshots == harness.process_messages(more).snapshots


def test_only_changed_series_are_written():
    topic = CompactedTopic()
    harness = ProcessorHarness(series="s").process_messages(
        [encode_message(s=s, x=1, y=1) for s in range(1000)]
    )
    assert count_rows(record.entry for record in topic.commit(harness)) == 1000
    assert topic.commit(harness) == []
    harness.process_messages([encode_message(s=7, x=2, y=2)])
    assert count_rows(record.entry for record in topic.commit(harness)) == 1


def test_state_does_not_grow_with_rows():
    few, many = (
        ProcessorHarness().process_messages(encode_sample_messages() * 101),
        ProcessorHarness(),
    )
    for _ in range(10):
        many.process_messages(encode_sample_messages() * 20_000)
    fit = many.snapshots["m/all"]["fit"]
    assert (fit["nobs"], fit["sse"]) == (
        len(SAMPLE_POINTS) * 200_000,
        pytest.approx(480_000, rel=1e-15),
    )
    assert sum(map(len, save_state(many).values())) <= sum(map(len, save_state(few).values()))


def test_a_model_too_large_for_one_record_is_refused():
    terms = " + ".join(f"x{number}" for number in range(98))
    model = {"alerts": {name: {"when": "change"} for name in "abcd"}}
    config = make_config(f"y ~ trend() + {terms}", model=model)
    with pytest.raises(UsageError, match="limit is 2,050,000"):
        save_state(ProcessorHarness(config=config))


def test_settings_that_only_read_the_state_may_change():
    topic = save_state(ProcessorHarness().process_messages(encode_sample_messages()))
    model = {"formula": "y~1+x", "confidence_level": 0.5, "out_of_sample": True}
    model["tests"] = [{"term": "x", "alpha": 0.2, "method": "classical"}]
    harness = ProcessorHarness(models={"m": model, "new": {"formula": "z ~ x"}})
    (snapshot,) = topic.restore(harness).snapshots.values()
    assert (snapshot["fit"]["nobs"], snapshot["tests"][0]["reject"]) == (5, True)


@pytest.mark.parametrize(
    ("settings", "setting_name"),
    [
        ({"formula": "y ~ x - 1"}, "formula"),
        ({"series": "s"}, "input.series"),
        ({"fields": {"x": "a.b"}}, "input.fields"),
    ],
)
def test_settings_that_define_the_state_may_not_change(settings, setting_name):
    with pytest.raises(UsageError, match=f"model 'm' was learned with {setting_name}"):
        save_state(ProcessorHarness().process_messages(encode_sample_messages())).restore(
            ProcessorHarness(**settings)
        )


@pytest.mark.parametrize(
    ("corrupt_value", "error_pattern"),
    [(lambda v: b"\x7f" + v[1:], "newer"), (lambda v: v[:-9], "corrupt")],
)
def test_unreadable_state_is_refused(corrupt_value, error_pattern):
    ((key, value),) = save_state(
        ProcessorHarness().process_messages(encode_sample_messages() * 2)
    ).items()
    with pytest.raises(StreamregError, match=error_pattern):
        codec.decode(key, corrupt_value(value))
