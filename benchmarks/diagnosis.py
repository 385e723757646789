"""Plant faults and count what `audit` names: python benchmarks/diagnosis.py [SINGLES] [PAIRS]"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted_faults import outcome


def report(count, seeds):
    outcomes = [outcome(seed, count) for seed in range(seeds)]
    judged = [each for each in outcomes if not each.left_out]
    print(f"\n{seeds} plantings of {count} at once, {len(judged)} judged")
    print("left out:", dict(Counter(each.left_out for each in outcomes if each.left_out)))
    for measure in ("passed", "named", "misnamed"):
        total = sum(getattr(each, measure) for each in judged)
        print(f"{measure}: {total} ({total / max(len(judged), 1):.1%})")
    for each in judged:
        if each.passed or each.misnamed or (count == 1 and not each.named):
            print(f"  seed {each.seed}: {' + '.join(each.faults)} → {', '.join(each.codes)}")


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:]), None, None]
    for count, (seeds, default) in enumerate(zip(sizes, (500, 150), strict=False), start=1):
        report(count, default if seeds is None else seeds)
