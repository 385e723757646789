"""Plant faults and count what `audit` names: python benchmarks/diagnosis.py [SINGLES PAIRS SEED]"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted_faults import outcome


def report(count, seeds, first=0):
    outcomes = [outcome(seed, count) for seed in range(first, first + seeds)]
    judged = [each for each in outcomes if not each.left_out]
    print(f"\n{seeds} plantings of {count} at once, {len(judged)} judged")
    print("left out:", dict(Counter(each.left_out for each in outcomes if each.left_out)))
    for measure in ("passed", "named", "offered", "misnamed"):
        total = sum(getattr(each, measure) for each in judged)
        print(f"{measure}: {total} ({total / max(len(judged), 1):.1%})")
    for each in judged:
        if each.passed or each.misnamed or (count == 1 and not each.named):
            said = ", ".join(each.codes).replace("ambiguous", " or ".join(each.alternatives))
            print(f"  seed {each.seed}: {' + '.join(each.faults)} → {said}", flush=True)


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:])]
    singles, pairs, first = given + [200, 200, 90_000][len(given) :]
    report(1, singles, first)
    report(2, pairs, first)
