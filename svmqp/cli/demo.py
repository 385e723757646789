"""`svmqp demo`: primal against dual, on a data set that scikit-learn bundles."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from sklearn.datasets import load_breast_cancer

import svmqp
from svmqp.cli.parser import OK
from svmqp.files.json_io import to_json

ROWS: dict[str, Callable[[svmqp.Solution], str]] = {
    "status": lambda s: s.status,
    "primal objective": lambda s: f"{s.primal_objective:.12g}",
    "dual objective": lambda s: f"{s.dual_objective:.12g}",
    "b": lambda s: f"{s.b:.10g}",
    "margin width": lambda s: f"{s.margin_width:.10g}",
    "support vectors": lambda s: str(len(s.support)),
    "largest KKT residual": lambda s: f"{s.kkt.max:.1e}",
}


def demo(options: Namespace) -> int:
    X, y = load_breast_cancer(return_X_y=True)
    soft = svmqp.SoftMarginPrimal(X, y, C=1.0)
    primal, dual = svmqp.solve(soft), svmqp.solve(svmqp.KernelDual(X, y, C=1.0))
    raw, comparison = svmqp.solve(soft, refine=False), svmqp.compare(primal, dual)
    if options.json:
        results: dict[str, Any] = {
            "primal": primal,
            "dual": dual,
            "raw": raw,
            "comparison": comparison,
        }
        print(to_json({name: result.to_dict() for name, result in results.items()}))
        return OK
    table = [("", "primal", "dual", "OSQP alone, on the primal")]
    table += [(name, cell(primal), cell(dual), cell(raw)) for name, cell in ROWS.items()]
    print(f"Unscaled breast-cancer data: {len(y)} rows, linear kernel, C = 1\n")
    for cells in table:
        print("{:<22}{:<16}{:<16}{}".format(*cells))
    print(
        f"\nPrimal and dual {'agree' if comparison.agree else 'disagree'}: their w differ by "
        f"{comparison.w:.1e} and their α by {comparison.alpha:.1e}."
    )
    return OK
