"""Which configuration is active, through sequences of starts and stops."""

import itertools
import random

import pytest

from streamreg.config.comparison import list_conflicts
from streamreg.config.root import Config
from streamreg.config.summary import summarize_config
from streamreg.connectors.kafka.election import Candidate, elect_config


def build_summary(model_names="m", rule_names="", topics="a", **model_settings):
    """Each character of the first three arguments is a name."""
    rules = {name: {"when": "change"} for name in rule_names}
    model = {"formula": "y ~ x", "alerts": rules} | model_settings
    settings = {"input": {"topics": list(topics)}, "models": dict.fromkeys(model_names, model)}
    return summarize_config(Config.model_validate(settings))


class SimulatedGroup:
    """Elects a configuration after each start or stop, and records each change of the winner."""

    def __init__(self):
        self.members, self.winners = {}, []
        self._generations = itertools.count()

    def start_member(self, name, config):
        generation = next(self._generations)
        self.members[name] = Candidate(config, start_time_ns=generation)
        self._rebalance(generation)

    def stop_member(self, name):
        del self.members[name]
        self._rebalance(next(self._generations))

    def _rebalance(self, generation):
        winner = elect_config(Candidate.from_bytes(m.to_bytes()) for m in self.members.values())
        for member in self.members.values():
            if member.config == winner:
                member.last_active_generation = generation
        if self.winners[-1:] != [winner]:
            self.winners.append(winner)


@pytest.mark.parametrize(
    ("old_settings", "new_settings", "applies_at_first_start"),
    [
        ({}, {"model_names": "mn"}, True),
        ({}, {"topics": "ab"}, True),
        ({}, {"rule_names": "r"}, True),
        ({"rule_names": "r"}, {"model_names": "mn"}, True),
        ({"model_names": "mn"}, {}, False),
        ({"rule_names": "r"}, {}, False),
        ({"rule_names": "r"}, {"rule_names": "s"}, False),
        ({}, {"confidence_level": 0.9}, False),
    ],
)
def test_a_rollout_and_its_rollback_each_switch_once(
    old_settings, new_settings, applies_at_first_start
):
    old, new, group = build_summary(**old_settings), build_summary(**new_settings), SimulatedGroup()
    for name in ("old-1", "old-2"):
        group.start_member(name, old)
    group.start_member("new-1", new)
    assert group.winners[-1] == (new if applies_at_first_start else old)
    for name in ("old-1", "old-2"):  # After this, the new instance has run for the longest.
        group.stop_member(name)
        group.start_member(name, old)
    group.stop_member("old-1")
    group.start_member("new-2", new)
    group.stop_member("old-2")
    assert group.winners == [old, new]
    for name in ("new-1", "new-2"):
        group.start_member(f"rollback-{name}", old)
        group.stop_member(name)
    assert group.winners == [old, new, old]


def test_the_incumbent_wins_a_conflict_whatever_the_clocks_and_else_the_first_to_start():
    first, second = build_summary(), build_summary("mn", formula="y ~ z")
    assert elect_config([Candidate(second, 2), Candidate(first, 1)]) == first
    assert elect_config([Candidate(second, 2, 7), Candidate(first, 1)]) == second
    assert elect_config([Candidate(second, 2, 7), Candidate(first, 1, 6)]) == second


def test_the_winner_has_every_model_and_topic_of_each_member_that_stays():
    configs = [
        build_summary(models, rules, topics, formula=formula)
        for models, rules, topics, formula in itertools.product(
            ["m", "n", "mn", "mno"], ["", "r", "s"], ["a", "b", "ab"], ["y ~ x", "y ~ z"]
        )
    ]
    generator = random.Random(1)
    for _ in range(1000):
        members = [
            Candidate(config, generator.randrange(10**9), generator.randrange(-1, 3))
            for config in generator.choices(configs, k=4)
        ]
        winner = elect_config(members)
        assert winner == elect_config(reversed(members))
        for config in (member.config for member in members):
            if not list_conflicts(config, winner):
                assert config.models.keys() <= winner.models.keys()
                assert config.topics <= winner.topics
