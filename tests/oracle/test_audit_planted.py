"""A slice of benchmarks/diagnosis.py."""

from planted_faults import FAULTS, outcome


def test_planted_faults_fail_and_are_named():
    rounds = 2 * len(FAULTS)  # each fault, exact and rounded
    singles = [outcome(seed, 1) for seed in range(rounds)]
    pairs = [outcome(seed, 2) for seed in range(0, rounds, 5)]
    singles, pairs = ([each for each in some if not each.left_out] for some in (singles, pairs))
    assert {each.faults[0] for each in singles} == set(FAULTS)
    assert not [each for each in singles + pairs if each.passed]
    assert sum(each.named or each.offered for each in singles) >= 0.95 * len(singles)
    assert sum(each.named or each.offered for each in pairs) >= 0.5 * len(pairs) > 0
    misnamed = [each for each in singles + pairs if each.misnamed]
    assert len(misnamed) < 0.01 * len(singles + pairs), misnamed
