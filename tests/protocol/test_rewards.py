from fractions import Fraction

import pytest

from execcritic.protocol import rewards
from execcritic.v1.episodes_pb2 import VERDICT_FAIL, VERDICT_INVALID, VERDICT_PASS
from execcritic.v1.events_pb2 import CandidateVerdict

SETTINGS = rewards.RewardSettings()


def facts(valid=True, b=True, g=True, accuracy=Fraction(1), turns=10):
    return rewards.TestFacts(valid, b, g, accuracy, turns)


@pytest.mark.parametrize(
    ("given", "reward"),
    [
        (facts(valid=False, b=False), -0.2),
        (facts(b=False), 0),
        (facts(g=False), 0),
        (facts(accuracy=None), 0.2),
        (facts(accuracy=Fraction(79, 100)), 0.2),
        (facts(accuracy=Fraction(4, 5)), 0.5),
        (facts(), 1.0),
        (None, None),
    ],
)
def test_the_test_agents_tiers(given, reward):
    assert rewards.test_rewards([given], SETTINGS) == [reward]


def test_a_long_rollout_is_halved_only_within_its_tier():
    group = [facts(turns=10), facts(turns=18), facts(turns=19), facts(accuracy=None, turns=40), None]
    group += [facts(valid=False, turns=1), facts(valid=False, turns=60)]
    assert rewards.test_rewards(group, SETTINGS) == [1, 1, 0.5, 0.2, None, -0.2, -0.2]


@pytest.mark.parametrize(
    ("verdict", "resolved", "revisions", "reward"),
    [
        (VERDICT_INVALID, True, 0, 0),
        (VERDICT_FAIL, True, 5, 0.1),
        (VERDICT_PASS, False, 0, 0.2),
        (VERDICT_PASS, True, 1, 1.0),
        (VERDICT_PASS, True, 0, 1.5),
    ],
)
def test_the_repair_agents_tiers(verdict, resolved, revisions, reward):
    assert rewards.repair_reward(rewards.RepairFacts(verdict, resolved, revisions), SETTINGS) == reward


def test_balanced_accuracy_weighs_both_classes_alike():
    right = [CandidateVerdict(right=True, verdict=v) for v in [VERDICT_PASS] * 3 + [VERDICT_FAIL] * 2]
    wrong = [CandidateVerdict(right=False, verdict=v) for v in (VERDICT_FAIL, VERDICT_INVALID)]
    assert rewards.balanced_accuracy(right + wrong) == Fraction(4, 5)
    assert rewards.balanced_accuracy(right + wrong[1:]) is None
