"""A slice of benchmarks/diagnosis.py."""

from planted_faults import FAULTS, outcome


def test_planted_faults_fail_and_are_named():
    singles = []
    for k in range(len(FAULTS)):  # each fault once, exact and rounded in turn
        tries = (outcome(2 * k + side, 1) for side in (k % 2, 1 - k % 2))
        singles.append(next(each for each in tries if not each.left_out))
    pairs = [outcome(seed, 2) for seed in range(0, 2 * len(FAULTS), 15)]
    singles, pairs = ([each for each in some if not each.left_out] for some in (singles, pairs))
    assert {each.faults[0] for each in singles} == set(FAULTS)
    assert not [each for each in singles + pairs if each.passed]
    assert sum(each.named or each.offered for each in singles) >= 0.95 * len(singles)
    assert sum(each.named or each.offered for each in pairs) >= 0.5 * len(pairs) > 0
    misnamed = [each for each in singles + pairs if each.misnamed]
    assert len(misnamed) < 0.01 * len(singles + pairs), misnamed
