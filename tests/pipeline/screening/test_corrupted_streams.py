"""A stream with wrong clocks, repeats and gross values gives what the clean stream gave."""

import itertools
import random
from collections import Counter

import pytest

from tests.pipeline.screening.streams import DAY, HOUR, NOW, START, YEAR, create_harness
from tests.support.changelog import CompactedTopic
from tests.support.samples import encode_message

ROW_COUNT = 1000


def build_models(step):
    rules = {
        "steep": {"when": "slope", "term": "x", "above": 3, "for": f"{5 * step}s"},
        "drifted": {
            "when": "bias",
            "above": 9,
            "baseline": f"{60 * step}s",
            "over": f"{9 * step}s",
        },
        "changed": {"when": "change"},
        "due": {"when": "crossing", "within": f"{500 * step}s"},
        "silent": {"when": "silence", "for": f"{50 * step}s"},
    }
    windows = {
        "all": None,
        "half_life": {"half_life": f"{40 * step}s"},
        "sliding": {"sliding": f"{60 * step}s"},
        "tumbling": {"tumbling": f"{45 * step}s"},
        "rows": {"rows": 70},
    }
    alerting = {"formula": "y ~ x + trend()", "threshold": 320, "alerts": rules}
    return {
        f"{name}-{kind}": model | {"window": window}
        for name, window in windows.items()
        for kind, model in (("plain", {"formula": "y ~ x + trend()"}), ("alerting", alerting))
    }


def generate_series(rng, name, step):
    """Return (send time, row) pairs with jitter, real gaps and a real step in the slope."""
    time, rows = START + rng.randrange(100 * step), []
    for index in range(ROW_COUNT):
        time += step * (100 if index in (150, 890) else rng.uniform(0.8, 1.2))
        x = rng.gauss(21, 1)
        y = (2 if index < 700 else 5) * x + index / 5 + rng.gauss(0, 1)
        rows.append((time, {"s": name, "t": round(time, 3), "x": x, "y": y}))
    return rows


def corrupt_series(rng, rows, step):
    """Return the rows with faults inserted, and the number of each kind of fault."""
    corrupted, fault_counts = [], Counter()
    # Within three rows of a real gap or of the end, a time that is ahead cannot be judged.
    ambiguous_indices = {end - back for end in (150, 890, ROW_COUNT) for back in range(4)}
    indices = {rng.randrange(8), *rng.sample(range(12, ROW_COUNT, 2), 25)} - ambiguous_indices
    for index, (send_time, row) in enumerate(rows):
        kind = rng.choice(["bad_time", "future_time", "outlier", "repeat"])
        if index in indices and kind == "repeat":
            repeats = [(send_time, each) for _, each in corrupted[-rng.randint(1, 16) :]]
            corrupted += repeats
            fault_counts[kind] += len(repeats)
        elif index in indices:
            changes = {
                "bad_time": {"t": rng.choice([0, -HOUR, 30 * YEAR, 40 * YEAR]) + rng.random()},
                "future_time": {"t": row["t"] + rng.choice([HOUR + 30 * step, DAY, 20 * DAY])},
                "outlier": {rng.choice("xy"): rng.choice([65535, -32768, 3.4e20])},
            }
            copy_count = rng.choice([1, 2])
            corrupted += [(send_time, row | changes[kind])] * copy_count
            fault_counts.update({kind: 1, "repeat": copy_count - 1})
        corrupted.append((send_time, row))
    return corrupted, fault_counts


def process_stream(rng, series, step, source):
    """Process the series in random batches, with restarts, and return the harness."""
    rows = sorted(itertools.chain(*series), key=lambda each: each[0])
    harness, topic = create_harness(models=build_models(step), series="s"), CompactedTopic()
    stops = {*rng.sample(range(1, len(rows)), 5), *rng.sample(range(1, 30), 2), len(rows)}
    for start, stop in itertools.pairwise([0, *sorted(stops)]):
        values = [encode_message(**row) for _, row in rows[start:stop]]
        times = [time + 0.05 if source == "live" else NOW for time, _ in rows[start:stop]]
        timestamps_ms = [int(1000 * time) for time in times]
        topic.commit(harness.process_messages(values, None, timestamps_ms, source != "file"))
        if rng.random() < 0.5:
            topic.restore(harness)
    return harness.finish_input()


def get_outputs(harness):
    def group_outputs(outputs):
        return sorted(
            outputs, key=lambda each: (each["model"], each["series"], each.get("alert", ""))
        )

    return harness.snapshots, group_outputs(harness.closed_windows), group_outputs(harness.alerts)


@pytest.mark.parametrize("source", ["file", "history", "live"])
@pytest.mark.parametrize("seed", range(3))
def test_a_corrupted_stream_gives_the_outputs_of_the_clean_one(seed, source):
    rng, step = random.Random(seed), [1, 60, 600][seed % 3]
    clean_series = [generate_series(rng, name, step) for name in "abc"]
    corrupted_series, counts = zip(
        *(corrupt_series(rng, s, step) for s in clean_series), strict=True
    )
    expected = process_stream(rng, clean_series, step, source)
    actual = process_stream(rng, corrupted_series, step, source)

    assert (expected.rejections, len(expected.closed_windows) > 40) == ([], True)
    assert len({alert["alert"] for alert in expected.alerts}) == 5
    assert get_outputs(actual) == get_outputs(expected)
    reasons = Counter(actual.reasons) + Counter(repeat=actual.counters.duplicates)
    assert reasons == sum(counts, Counter())
