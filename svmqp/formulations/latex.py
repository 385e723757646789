"""Write a problem as LaTeX: its layout, the built-in machines' formulas, names and numbers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial
from svmqp.machines.base import Formula
from svmqp.terms.instance import Instance

ESCAPES = {character: "\\" + character for character in "_$%&#{}"}
ESCAPES |= {"<": r"{\lt}", ">": r"{\gt}", "\\": r"{\backslash}", "^": r"\hat{}", "~": r"{\sim}"}
GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|pi|rho|sigma|tau|phi|chi|"
    "psi|omega"
)
PER_LINE = 4  # terms of an objective, or definitions
COSTS = r"C_i = C \times \text{weight}_i"


@dataclass(frozen=True)
class Layout:
    """A problem in LaTeX: "goal objective, subject to constraints, where given"."""

    goal: str
    objective: str
    constraints: tuple[str, ...]
    given: tuple[str, ...]
    symbols: Mapping[str, Any] | None = None
    """Each symbol's array or number, or a function that returns it. A saved file holds none."""

    def render(self) -> str:
        lines = [rf"{self.goal}\quad & {self.objective}"]
        lines += [
            (r"\text{subject to}\quad" if k == 0 else "") + f" & {c}"
            for k, c in enumerate(self.constraints)
        ]
        lines += [
            (r"\text{where}\quad" if k == 0 else "")
            + " & "
            + r",\quad ".join(self.given[k : k + PER_LINE])
            for k in range(0, len(self.given), PER_LINE)
        ]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def primal(data: Instance) -> Layout | None:
    """Return the machine's primal, or None if the machine has no formulas."""
    if not data.has_terms or (formulas := data.machine.formulas()) is None:
        return None
    unknowns = ["w", "" if data.intercept == "none" else "b", formulas[0].unknowns]
    return _layout(r"\min", r",\,".join(filter(None, unknowns)), formulas[0], data)


def dual(data: Instance) -> Layout | None:
    """Return the machine's dual, or None if the machine has no formulas."""
    formulas = data.machine.formulas() if data.has_terms else None
    return formulas and _layout(r"\max", formulas[1].unknowns, formulas[1], data)


def _layout(goal: str, unknowns: str, formula: Formula, data: Instance) -> Layout:
    """Return the formula with its placeholders filled in for this kernel, intercept and weights."""
    x = "x_i" if data.kernel == Linear() else r"\varphi(x_i)"
    penalized, weighted = data.intercept == "penalized", bool((data.weights != 1).any())
    words = {
        "NORM": r"\tfrac12\|w\|^2" + (r" + \tfrac12 b^2" if penalized else ""),
        "PLANE": rf"w\cdot {x}" + ("" if data.intercept == "none" else " + b"),
        "COST": "C_i" if weighted else "C",
        r"WEIGHT\,": r"\text{weight}_i\," if weighted else "",
        "WEIGHT": r"\text{weight}_i" if weighted else "1",
        "KERNEL": "(K(x_i, x_j) + 1)" if penalized else "K(x_i, x_j)",
    }

    def filled(pattern: str) -> str:
        return re.sub("|".join(map(re.escape, words)), lambda found: words[found[0]], pattern)

    sums = rf",\quad {formula.sums}" if formula.sums and data.intercept == "free" else ""
    constraints = (filled(formula.constraints + sums),)
    objective, numbers = filled(formula.objective), parameters(data)
    symbols: dict[str, Any] = {"n": data.sample.n if "nu" in numbers else data.n}
    symbols |= {symbol(name): value for name, value in numbers.items()}
    given = [f"n = {data.n}", *(f"{symbol(k)} = {number(v)}" for k, v in numbers.items())]
    if weighted and "nu" in numbers:
        given[0] = rf"n = \textstyle\sum_i \text{{weight}}_i = {number(data.sample.n)}"
    given += [COSTS] * (weighted and "C" in numbers) + [kernel(data.kernel)]

    def gram() -> Any:
        data.require_memory(
            8.0 * data.n**2, "The Gram matrix", "Use formulation.kernel on fewer rows"
        )
        return data.gram.block()

    arrays = {"x_i": data.X, "y_i": data.y, "C_i": data.costs, r"\text{weight}_i": data.weights}
    arrays |= {r"\varphi(x_i)": lambda: data.features, "K(x_i, x_j)": gram}
    whole = " ".join([objective, *constraints, *given])
    symbols |= {k: v for k, v in arrays.items() if re.search(rf"(?<![a-z]){re.escape(k)}", whole)}
    return Layout(f"{goal}_{{{unknowns}}}", objective, constraints, tuple(given), symbols)


def symbol(name: str) -> str:
    """Return a user's name as a symbol: xi_star is ξ*, C_U has a subscript, and a word is text."""
    found = re.fullmatch(rf"(?:([A-Za-z])|({GREEK}))(_star)?(?:_(\d+|[A-Za-z]))?", name)
    if not found:
        return f"{{{text(name)}}}"
    letter, greek, star, index = found.groups()
    stem = letter or "\\" + greek.replace("epsilon", "varepsilon")
    stem += f"_{{{index}}}" if index else ""
    return f"{{{stem}^*}}" if star else stem


def text(name: str) -> str:
    """Return a user's name as LaTeX text.

    Escapes go between the \\text{…} runs, since MathJax reads none inside them.
    """
    pieces = re.split(f"([{re.escape(''.join(ESCAPES))}])", " ".join(name.split()))
    return "".join(ESCAPES.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


def parameters(data: TrainingSet | None) -> dict[str, float]:
    """Return the finite real parameters of the machine on these rows, if there is one."""
    if not (isinstance(data, Instance) and is_dataclass(data.machine)):
        return {}
    values = [
        (f.name, getattr(data.machine, f.name), f.type) for f in fields(data.machine) if f.init
    ]
    return {
        name: float(v)
        for name, v, kind in values
        if (isinstance(v, float) or (isinstance(v, int | np.number) and "float" in str(kind)))
        and np.isfinite(v)
    }


def kernel(function: Kernel, K: str = "K", x: str = "x", z: str = "z") -> str:
    """Return the kernel's definition, in these letters."""
    left, distance = f"{K}({x}, {z}) = ", rf"\|{x} - {z}\|"
    match function:
        case Polynomial(degree=degree, gamma=gamma, offset=offset):
            base = ("" if gamma == 1 else number(gamma) + r"\,") + rf"{x}\cdot {z}"
            base += f" + {number(offset)}" if offset else ""
            return left + (base if degree == 1 else f"({base})^{{{degree}}}")
        case Gaussian(gamma=gamma):
            return rf"{left}\exp(-{number(gamma)}\,{distance}^2)"
        case Laplacian(gamma=gamma):
            return rf"{left}\exp(-{number(gamma)}\,{distance})"
        case Cauchy(sigma=sigma):
            return rf"{left}1/(1 + {distance}^2/({number(sigma)})^2)"
    return rf"{K} \text{{ is given}}"


def number(value: float) -> str:
    """Return the value in LaTeX, to four significant digits."""
    digits, _, exponent = f"{value:.4g}".partition("e")
    return rf"{digits}\times 10^{{{int(exponent)}}}" if exponent else digits
