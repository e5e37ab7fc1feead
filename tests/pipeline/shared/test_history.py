"""The sorted history of readings, against a dictionary."""

import numpy as np

from streamreg.core import tables
from streamreg.pipeline.shared.history import (
    MAX_TIME_NS,
    MIN_TIME_NS,
    Matches,
    ReadingHistory,
    Readings,
)


def test_lookups_find_the_last_inserted_reading_at_or_before_each_time():
    generator, history = np.random.default_rng(0), ReadingHistory()
    history.series_state = tables.ensure_capacity(history.series_state, 3)
    history.linked_lists.ensure_capacity(3, 0)
    times_by_replica = np.arange(600), -np.arange(600), generator.integers(-300, 300, 600)
    for replica, times_ns in enumerate(times_by_replica):
        values = generator.random(600)
        for rows in np.array_split(np.arange(600), 7):
            history.insert_readings(
                Readings(np.full(len(rows), replica), times_ns[rows], values[rows])
            )
        expected, queries = dict(zip(times_ns, values, strict=True)), np.arange(-610, 610)
        matches = Matches.create_empty(len(queries))
        history.update_matches(np.full(len(queries), replica), queries, matches)
        known_ns = np.array([MIN_TIME_NS, *sorted(expected), MAX_TIME_NS])
        positions = known_ns.searchsorted(queries, side="right")
        np.testing.assert_array_equal(matches.event_times_ns, known_ns[positions - 1])
        np.testing.assert_array_equal(matches.next_times_ns, known_ns[positions])
        expected_values = [expected.get(time_ns, np.nan) for time_ns in known_ns[positions - 1]]
        np.testing.assert_array_equal(matches.values, expected_values)
