"""How many of the kit's cases other solvers pass, as a Markdown table.

It needs svm-train and liblinear-train on the PATH, and the extras `dev` and `bench`.
"""

import sys
import warnings
from functools import partial
from importlib.metadata import version

import qpsolvers
import sklearn.svm
import sklearnex.svm

from svmqp import Candidate, solve, testing
from svmqp.cli import check, kit
from svmqp.cli.check import CommandLine

TOL, TIGHT, TIMEOUT = 1e-3, 1e-9, 60
LIBSVM_ITERATIONS = 10**7  # where svm-train gives up; scikit-learn would never stop
ESTIMATORS = {
    "CSVC": "SVC",
    "NuSVC": "NuSVC",
    "EpsilonSVR": "SVR",
    "NuSVR": "NuSVR",
    "OneClass": "OneClassSVM",
}
KERNELS = {"linear": "linear", "polynomial": "poly", "gaussian": "rbf"}
# LIBLINEAR's default problem has the squared loss and no intercept.
LIBLINEAR = {"CSVC": (1, "squared_hinge"), "EpsilonSVR": (11, "squared_epsilon_insensitive")}
QP_TOLERANCES = {
    "osqp": ("eps_abs", "eps_rel"),
    "clarabel": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "piqp": ("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"),
}


def library_cases(machine):
    """Their C is finite, and their ν-SVC is divided by ρ, so it has no form where ρ = 0."""
    cases = testing.cases("soft", machine=machine)
    return [c for c in cases if machine != "NuSVC" or not solve(c.formulation).is_degenerate]


def program(line, cases, tight):
    name, *options = line.split()
    words = [name, *options, *(["-e", str(TIGHT)] if tight else []), "{data}", "{output}"]
    command = CommandLine.of(words, cases, kernels=set(), hard_margin=False)
    return [check.verdict(command, case, TOL, TIMEOUT, outputs={}) for case in cases]


def svm_train(machine, tight):
    line = "svm-train -s {svm_type} -c {C} -n {nu} -p {epsilon}"
    line += " -t {kernel_type} -g {gamma} -d {degree} -r {offset}"
    return program(line, library_cases(machine), tight)


def liblinear_train(machine, tight):
    if machine not in LIBLINEAR:
        return []
    solver, loss = LIBLINEAR[machine]
    cases = testing.cases(machine=machine, loss=loss, intercept="none")
    return program(f"liblinear-train -s {solver} -c {{C}} -p {{epsilon}}", cases, tight)


def estimator(library, machine, tight):
    def fit(case):
        stated = kit.description(case)
        if stated["kernel"] not in KERNELS:
            raise NotImplementedError("it has no such kernel")
        options = {k: stated[k] for k in ("C", "nu", "epsilon", "gamma", "degree") if k in stated}
        options |= {"kernel": KERNELS[stated["kernel"]], "coef0": stated.get("offset", 0.0)}
        options |= {"tol": TIGHT} if tight else {}
        options |= {"max_iter": LIBSVM_ITERATIONS} if library is sklearn.svm else {}
        model = kind(**options).fit(case.X, case.y)
        if library is sklearnex.svm and not hasattr(model, "_onedal_estimator"):
            raise NotImplementedError("it handed the case to scikit-learn")
        model.predict(case.X)  # a model that cannot predict is no answer
        return model

    kind = getattr(library, ESTIMATORS[machine], None)
    return (
        testing.check_solver(fit, library_cases(machine), tol=TOL, diagnose=False) if kind else []
    )


def qp_solver(name, machine, tight):
    def fit(case):
        qp = case.formulation.to_qp()
        options = dict.fromkeys(QP_TOLERANCES[name], TIGHT) if tight else {}
        options |= {"max_iter": 10**5} if tight and name == "osqp" else {}
        x = qpsolvers.solve_qp(**qp.to_qpsolvers(), solver=name, **options)
        w = qp.variables.get("w") or qp.variables["w_features"]
        return None if x is None else Candidate(w=x[w], b=x[qp.variables["b"]])

    return testing.check_solver(fit, testing.cases(machine=machine), tol=TOL, diagnose=False)


SOLVERS = {
    "svm-train": svm_train,
    "liblinear-train": liblinear_train,
    "scikit-learn": partial(estimator, sklearn.svm),
    "scikit-learn-intelex": partial(estimator, sklearnex.svm),
    "OSQP": partial(qp_solver, "osqp"),
    "Clarabel": partial(qp_solver, "clarabel"),
    "PIQP": partial(qp_solver, "piqp"),
}


def cell(name, machine):
    """Passed at the defaults, passed at the tight tolerance, and stated. The rest go to stderr."""
    passed = []
    for tight in (False, True):
        stated = [v for v in SOLVERS[name](machine, tight) if v.outcome != "skipped"]
        passed.append(sum(map(bool, stated)))
        for v in stated:
            if not v:
                print(name, "tight" if tight else "default", v.case, v.message, file=sys.stderr)
    return f"{passed[0]} → {passed[1]} of {len(stated)}" if stated else "–"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Solver |", " | ".join(f"`{machine}`" for machine in ESTIMATORS), "|")
    print("|---" * (len(ESTIMATORS) + 1) + "|")
    for name in sys.argv[1:] or SOLVERS:
        print(f"| {name} |", " | ".join(cell(name, m) for m in ESTIMATORS), "|", flush=True)
    packages = ("scikit-learn", "scikit-learn-intelex", "osqp", "clarabel", "piqp", "qpsolvers")
    print("\n" + ", ".join(f"{package} {version(package)}" for package in packages))
