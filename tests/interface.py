"""The names that the released manual shows, each with an object that must have it.

Only documented names are used here. With the release first on PYTHONPATH,
`python tests/interface.py RELEASE_FOLDER > tests/cases/interface.json` records their signatures.
A default that is changed on purpose, with an entry in the changelog, is edited in that file.
"""

import inspect
import json
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn.svm import SVC

import svmqp
from svmqp import estimators, machines, testing

X = np.array([[0.0, 1], [1, 0], [2, 2], [3, 0], [4, 1], [5, 3]])
Y, THREE, REAL = np.array([-1, -1, 1, -1, 1, 1]), [1, 1, 2, 2, 3, 3], [0.0, 1, 3, 2, 5, 4]

BUILT_IN = "CSVC NuSVC HuberHinge LeastSquares EpsilonSVR NuSVR QuantileRegression OneClass SVDD"
MODULES = {
    "svmqp": """HardMarginPrimal SoftMarginPrimal KernelDual Primal Dual Plane Model Linear
        Polynomial Gaussian Laplacian Cauchy Precomputed solve solve_many compare trace is_separable
        check_mercer regularization_path derivative influence leave_one_out tune audit_model certify
        exact audit Candidate read_data load read_libsvm_model read_liblinear_model
        write_libsvm_model Solution SvmqpError InputError MemoryLimitError NotApplicableError
        ConvergenceError NotSeparableError InfeasibleError UnboundedError AuditError machines
        estimators plots testing""",
    "svmqp.machines": f"{BUILT_IN} Classifier Regressor Detector Declaration Term",
    "svmqp.estimators": "SVC NuSVC SVR NuSVR OneClassSVM",
    "svmqp.testing": "cases assert_optimal check_solver check_convergence planted",
    "svmqp.plots": """solution lifted kkt complementarity comparison trace tuning influence path
        audit witness""",
}
FORMULATION = "problem variables constraints modify dual to_qp"
SOLUTION = """w b w_features w_norm dual_coef support support_vectors status precision assumptions
    tol primal_objective dual_objective relative_gap kkt stages formulation values multipliers value
    decision_values decision_function predict to_frame to_dict plot save"""
ON_TERMS = "alpha xi roles on_margin alpha_unique b_interval b_estimates"
ESTIMATOR = """fit predict coef_ intercept_ dual_coef_ support_ support_vectors_ n_support_
    fit_status_ n_iter_ kernel_ solutions_ rows_ solution_"""
AUDIT = """passed codes findings primal_suboptimality dual_suboptimality kkt w_distance not_checked
    optimum to_dict raise_if_failed"""
MODEL_FILE = "svm_type kernel classes predict decision_function parts"


def raised(call):
    try:
        call()
    except svmqp.SvmqpError as error:
        return error
    raise AssertionError("it should have raised")


def formulations():
    primal, plane = svmqp.SoftMarginPrimal(X, Y), svmqp.Plane(X)
    capped = primal.modify({"cap": primal.variables["w"] <= 0.3})
    hinge = cp.sum(cp.pos(1 - cp.multiply(Y, plane.f)))
    own = svmqp.Model(cp.Minimize(plane.norm_squared + hinge), {}, plane=plane, y=Y)
    of_machine = f"{FORMULATION} machine C kernel lagrangian"
    return {
        "primal": (primal, of_machine),
        "hard primal": (svmqp.HardMarginPrimal(X, Y), of_machine),
        "dual": (svmqp.KernelDual(X, Y), of_machine),
        "regression": (svmqp.Dual(machines.NuSVR(), X, REAL), f"{FORMULATION} machine C kernel"),
        "ball": (svmqp.Primal(machines.SVDD(), X), f"{FORMULATION} machine C kernel"),
        "kernel primal": (svmqp.SoftMarginPrimal(X, Y, kernel=svmqp.Linear(offset=1)), of_machine),
        "modified": (capped, f"{FORMULATION} machine C kernel"),
        "model": (own, f"{FORMULATION} kernel"),
        "derived dual": (capped.dual(), FORMULATION),
        "plane": (plane, "w b f norm_squared"),
        "standard form": (
            primal.to_qp(),
            "variables rows variable_names row_names sign objective to_qpsolvers write_mps",
        ),
    }


def kernels():
    named = {
        svmqp.Linear(): "gamma offset",
        svmqp.Polynomial(2): "degree gamma offset",
        svmqp.Gaussian(gamma=1): "gamma sigma",
        svmqp.Laplacian(gamma=1): "gamma",
        svmqp.Cauchy(sigma=1): "sigma",
        svmqp.Precomputed(): "",
    }
    report = svmqp.check_mercer(svmqp.Linear(), X)
    return {type(k).__name__: (k, f"__call__ features {own}") for k, own in named.items()} | {
        "mercer": (report, "symmetric positive_semidefinite asymmetry min_eigenvalue")
    }


def solutions(posed):
    def solved(name):
        return svmqp.solve(posed[name][0])

    s, modified = solved("primal"), solved("modified")
    residuals = "max primal_feasibility dual_feasibility"
    return {
        "solution": (s, f"{SOLUTION} {ON_TERMS} classes margin_width"),
        "dual solution": (solved("dual"), f"{SOLUTION} {ON_TERMS} classes margin_width"),
        "regression solution": (solved("regression"), f"{SOLUTION} {ON_TERMS}"),
        "ball solution": (solved("ball"), f"{SOLUTION} {ON_TERMS}"),
        "modified solution": (modified, f"{SOLUTION} classes alpha xi on_margin margin_width"),
        "model solution": (solved("model"), f"{SOLUTION} classes alpha on_margin margin_width"),
        "derived solution": (solved("derived dual"), f"{SOLUTION} classes"),
        "kkt": (
            s.kkt,
            f"""{residuals} stationarity_w stationarity_b complementarity_margin
            complementarity_slack per_row""",
        ),
        "general kkt": (modified.kkt, f"{residuals} stationarity complementarity per_constraint"),
    }


def judgements(s, modified):
    wrong = svmqp.Candidate(alpha=s.alpha, b=-s.b)
    failed = svmqp.audit(s.formulation, wrong, diagnose=False)
    proof = "lower upper w_distance statement to_dict"
    return {
        "comparison": (
            svmqp.compare(s, s),
            "agree objective w b alpha decision support_only_a support_only_b to_dict plot",
        ),
        "certificate": (svmqp.certify(s), proof),
        "general certificate": (svmqp.certify(modified), proof),
        "exact": (svmqp.exact(s), "alpha dual_coef b b_interval objective w_norm_squared w"),
        "audit": (
            failed,
            f"{AUDIT} worst_rows support_missing support_extra prediction_differences plot",
        ),
        "general audit": (svmqp.audit(modified.formulation, s), f"{AUDIT} violations"),
        "finding": (failed.findings[0], "code message details causes"),
        "model audit": (
            svmqp.audit_model(SVC().fit(X, THREE), X, THREE, diagnose=False),
            "passed codes findings parts notes to_dict raise_if_failed",
        ),
        "AuditError": (raised(failed.raise_if_failed), "report"),
    }


def sensitivities(s):
    path = svmqp.regularization_path(s.formulation)
    return {
        "path": (path, "breakpoints changes at hard_margin_C C_min C_max plot"),
        "trace": (svmqp.trace(s.formulation), "iteration optimum to_frame to_dict plot"),
        "derivative": (svmqp.derivative(s, "C"), "objective b w dual_coef decision_function notes"),
        "leave-one-out": (
            svmqp.leave_one_out(s),
            "decision predictions losses error measure methods refits to_frame to_dict",
        ),
        "tuning": (
            svmqp.tune(s.formulation, {"C": [1, 2]}, cv=2),
            """scores fold_scores best_params best_index best_score best failures to_frame to_dict
            plot""",
        ),
    }


def fitted():
    classifier = f"{ESTIMATOR} classes_ decision_function"
    return {
        name: (getattr(estimators, name)(kernel="linear").fit(X + 1, Y), members)
        for name, members in {
            "SVC": f"{classifier} class_weight_",
            "NuSVC": classifier,
            "SVR": ESTIMATOR,
            "NuSVR": f"{ESTIMATOR} epsilon_",
            "OneClassSVM": f"{ESTIMATOR} offset_ decision_function",
        }.items()
    }


def kit():
    case = testing.cases("easy", "soft")[0]
    verdicts = testing.check_solver(lambda c: svmqp.solve(c.formulation), [case])
    return {
        "case": (case, "X y C kernel gram loss intercept machine id tags formulation"),
        "case's machine": (testing.cases(machine="NuSVR")[0].machine, "C nu"),
        "planted": (testing.planted(6, 2), "X y C formulation w b alpha objective"),
        "verdicts": (verdicts, "passed codes raise_if_failed"),
    }


def files():
    with tempfile.TemporaryDirectory() as folder:
        table, libsvm, liblinear = (Path(folder, name) for name in ("a.csv", "b", "c"))
        table.write_text("size,label\n0,cat\n1,dog\n")
        svmqp.write_libsvm_model(estimators.SVC().fit(X, THREE), libsvm)
        liblinear.write_text(
            "solver_type L2R_L2LOSS_SVC\nnr_class 2\nlabel 1 -1\nnr_feature 1\nbias -1\nw\n2 \n"
        )
        model = svmqp.read_libsvm_model(libsvm)
        return {
            "data": (svmqp.read_data(table), "X y features label notes"),
            "LIBSVM model": (model, MODEL_FILE),
            "LIBSVM part": (model.parts[0, 2], f"{MODEL_FILE} labels"),
            "LIBLINEAR model": (
                svmqp.read_liblinear_model(liblinear),
                "solver_type bias classes predict decision_function parts machine intercept",
            ),
            "one against one": (
                svmqp.load(Path(__file__).parent / "cases/later_formats/3_pairs.npz"),
                "status classes decision_function predict to_dict save",
            ),
        }


def errors():
    def failure(problem, **options):
        return raised(lambda: svmqp.solve(problem, **options))

    x, noise = cp.Variable(), np.random.default_rng(0).normal(size=(120, 5))
    return {
        "NotSeparableError": (failure(svmqp.HardMarginPrimal(X[:, :1], Y)), "witness"),
        "ConvergenceError": (
            failure(svmqp.KernelDual(noise, np.tile(Y, 20), C=99), time_limit=1e-9),
            "solution",
        ),
        "InfeasibleError": (failure(svmqp.Model(cp.Minimize(x), [x >= 1, x <= 0])), "certificate"),
        "UnboundedError": (failure(svmqp.Model(cp.Minimize(x), [x <= 0])), "point ray"),
    }


def given_to_an_own_machine():
    given = {}

    @dataclass(frozen=True, kw_only=True)
    class Hinge(machines.Classifier):
        C: float = 1.0
        intercepts = ("free",)

        def primal(self, plane, rows):
            given["primal's plane"] = plane, "f b norm_squared"
            given["primal's rows"] = rows, "y weights n costs diagonal"
            xi = cp.Variable(len(rows.y))
            return machines.Declaration(
                cp.Minimize(plane.norm_squared / 2 + rows.costs @ xi),
                constraints={"margin": cp.multiply(rows.y, plane.f) >= 1 - xi, "slack": xi >= 0},
            )

        def terms(self, rows):
            given["terms' rows"] = rows, "y weights n costs diagonal"
            return [
                machines.Term(
                    target=rows.y, cap=rows.costs, sign=rows.y, floor=0, ridge=0, suffix=""
                )
            ]

        def sums(self, rows):
            given["sums' rows"] = rows, "y weights n costs diagonal"
            return [0]

    svmqp.solve(svmqp.Dual(Hinge(), X, Y))
    return given


@cache
def owners():
    """For each kind of object: one of them, and the names of its documented members."""
    posed = formulations()
    solved = solutions(posed)
    s, modified = solved["solution"][0], solved["modified solution"][0]
    modules = {name: (import_module(name), members) for name, members in MODULES.items()}
    groups = modules, posed, solved, kernels(), judgements(s, modified), sensitivities(s)
    groups += fitted(), kit(), files(), errors(), given_to_an_own_machine()
    return {kind: entry for group in groups for kind, entry in group.items()}


def parameters(function):
    """Each one's name, position and default. A keyword has no position."""
    return [
        [
            p.name,
            k if p.kind < p.VAR_POSITIONAL else None,
            None if p.default is p.empty else repr(p.default),
        ]
        for k, p in enumerate(inspect.signature(function).parameters.values())
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def describe(owner, name):
    """A member's parameters if users call it, and its keys if it is or returns a table."""
    member, found = getattr(owner, name), {}
    only_returned = name == "Solution" or name.endswith("Error")
    if (inspect.isroutine(member) or inspect.isclass(member)) and not only_returned:
        found["parameters"] = parameters(member)
    table = member() if name in ("to_dict", "to_frame") else member
    if isinstance(table, Mapping) or name == "to_frame":
        found["keys"] = [key for key in table if isinstance(key, str)]
    return found


def case_sums():
    """By machine and id, a number that changes with the case's rows and targets."""
    return {
        name: {
            case.id: float(
                np.abs(case.X).sum() + (0 if case.y is None else np.cumsum(case.y).sum())
            )
            for case in testing.cases(machine=name)
        }
        for name in BUILT_IN.split()
    }


def record(release):
    """The interface as JSON, less the keywords and keys that the manual does not show."""
    pages = [release / "README.md", *release.glob("docs/*.md")]
    code = re.findall(r"```.*?```|`.*?`", "\n".join(p.read_text("utf-8") for p in pages), re.DOTALL)
    shown, lines = set(re.findall(r"\w+", " ".join(code))), []
    for kind, (owner, names) in owners().items():
        for name in names.split():
            found = describe(owner, name)
            if "keys" in found:
                found["keys"] = [key for key in found["keys"] if key in shown]
            if "parameters" in found:
                kept = [p for p in found["parameters"] if p[0] in shown or p[1] is not None]
                found["parameters"] = [[p[0] if p[0] in shown else None, *p[1:]] for p in kept]
            lines += [f"{json.dumps(f'{kind}: {name}')}: {json.dumps(found)}"] if found else []
    return "{\n" + ",\n".join([*lines, f'"cases": {json.dumps(case_sums())}']) + "\n}"


if __name__ == "__main__":
    sys.stdout.write(record(Path(sys.argv[1])) + "\n")
