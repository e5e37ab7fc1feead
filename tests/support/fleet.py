"""Sensors whose rows are remembered, so that a fit can be checked against any suffix of them."""

import threading

import numpy as np
from confluent_kafka import Producer

from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

START_SECONDS, STEP_SECONDS = 1_793_698_020, 60  # from 2026-11-03T09:27:00Z
INPUT = {"series": "s", "time": "t", "time_unit": "s"}


class Fleet:
    """Each round has a row for every series, in partitions chosen at random."""

    def __init__(self, deployment, names, partition_count=3):
        self._producer = Producer({"bootstrap.servers": deployment.address, "log_level": 0})
        self._deployment, self._partition_count = deployment, partition_count
        self._rng, self._stop_event = np.random.default_rng(18), threading.Event()
        self._thread = threading.Thread(target=self._send_until_stopped, daemon=True)
        self.input_topic = deployment.input_topic
        self.slopes = dict.fromkeys(names, 1.0)
        self.intercepts = dict.fromkeys(names, 0.0)
        self.rows_by_series = {name: [] for name in names}
        self.round_count = 0  # of the rounds that Kafka has acknowledged

    def send_rounds(self, round_count):
        for round_index in range(self.round_count, self.round_count + round_count):
            for name, slope in self.slopes.items():
                x, noise = self._rng.normal(size=2).tolist()
                y = self.intercepts[name] + slope * x + 0.1 * noise
                self.rows_by_series[name].append((x, y))
                value = encode_message(s=name, t=get_round_time(round_index), x=x, y=y)
                partition = int(self._rng.integers(self._partition_count))
                self._producer.produce(self.input_topic, value, partition=partition)
        assert self._producer.flush(30) == 0
        self.round_count += round_count

    def start_sending(self):
        self._deployment.callback(self.stop_sending)
        self._thread.start()

    def stop_sending(self):
        self._stop_event.set()
        self._thread.join()

    def assert_fits_rounds(self, snapshot, first_round=0):
        x, y = np.array(self.rows_by_series[snapshot["series"]][first_round:]).T
        assert_matches_statsmodels(snapshot, x, y)

    def _send_until_stopped(self):
        while not self._stop_event.wait(0.04):
            self.send_rounds(1)


def get_round_time(round_index):
    return START_SECONDS + round_index * STEP_SECONDS
