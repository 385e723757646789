"""Write a problem as LaTeX, which is how a notebook shows a formulation."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial
from svmqp.machines.base import Formula
from svmqp.terms.instance import Instance

ESCAPES = {character: "\\" + character for character in "_$%&#{}"}
ESCAPES |= {"<": r"{\lt}", ">": r"{\gt}", "\\": r"{\backslash}", "^": r"\hat{}", "~": r"{\sim}"}
SYMBOLS = {"epsilon": r"\varepsilon", "nu": r"\nu", "tau": r"\tau", "delta": r"\delta", "C": "C"}


@dataclass(frozen=True)
class Layout:
    """A problem in LaTeX: "goal objective, subject to constraints, where given"."""

    goal: str
    objective: str
    constraints: tuple[str, ...]
    given: tuple[str, ...]

    def extended(self, penalty_sign: str, names: Iterable[str]) -> Layout:
        """Return it with these constraint names, and "± penalty" unless the sign is empty."""
        penalty = rf" {penalty_sign} \text{{penalty}}" if penalty_sign else ""
        objective = self.objective.removesuffix(penalty) + penalty
        return Layout(self.goal, objective, (*self.constraints, *map(text, names)), self.given)

    def render(self) -> str:
        lines = [rf"{self.goal}\quad & {self.objective}"]
        lines += [
            (r"\text{subject to}\quad" if k == 0 else "") + f" & {c}"
            for k, c in enumerate(self.constraints)
        ]
        if self.given:
            lines.append(r"\text{where}\quad & " + r",\quad ".join(self.given))
        return r"$$\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}$$"


def primal(data: Instance) -> Layout | None:
    """Return the machine's primal, or None if the machine has no formulas."""
    if (formulas := data.machine.formulas()) is None:
        return None
    unknowns = ["w", "" if data.intercept == "none" else "b", formulas[0].unknowns]
    return _layout(r"\min", r",\,".join(filter(None, unknowns)), formulas[0], data)


def dual(data: Instance) -> Layout | None:
    """Return the machine's dual, or None if the machine has no formulas."""
    formulas = data.machine.formulas()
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
    given = (*_parameters(data, weighted), _kernel(data.kernel))
    return Layout(f"{goal}_{{{unknowns}}}", filled(formula.objective), constraints, given)


def text(name: str) -> str:
    """Return a user's name as LaTeX text.

    Escapes go between the \\text{…} runs, since MathJax reads none inside them.
    """
    pieces = re.split(f"([{re.escape(''.join(ESCAPES))}])", " ".join(name.split()))
    return "".join(ESCAPES.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


def _parameters(data: Instance, weighted: bool) -> list[str]:
    """Return "name = value" for n and for each of the machine's finite parameters."""
    numbers = {k: v for k, v in vars(data.machine).items() if isinstance(v, float) and v < np.inf}
    parts = [f"{SYMBOLS.get(k) or text(k)} = {number(v)}" for k, v in numbers.items()]
    if "C" in numbers and weighted:
        parts.append(r"C_i = C \times \text{weight}_i")
    count = rf"n = \textstyle\sum_i \text{{weight}}_i = {number(data.sample.n)}"
    return [count if "nu" in numbers and weighted else f"n = {data.n}", *parts]


def _kernel(kernel: Kernel) -> str:
    match kernel:
        case Polynomial(degree=degree, gamma=gamma, offset=offset):
            base = ("" if gamma == 1 else number(gamma) + r"\,") + r"x\cdot z"
            base += f" + {number(offset)}" if offset else ""
            return "K(x, z) = " + (base if degree == 1 else f"({base})^{{{degree}}}")
        case Gaussian(gamma=gamma):
            return rf"K(x, z) = \exp(-{number(gamma)}\,\|x - z\|^2)"
        case Laplacian(gamma=gamma):
            return rf"K(x, z) = \exp(-{number(gamma)}\,\|x - z\|)"
        case Cauchy(sigma=sigma):
            return rf"K(x, z) = 1/(1 + \|x - z\|^2/({number(sigma)})^2)"
    return r"K \text{ is given}"


def number(value: float) -> str:
    """Return the value in LaTeX, to four significant digits."""
    digits, _, exponent = f"{value:.4g}".partition("e")
    return rf"{digits}\times 10^{{{int(exponent)}}}" if exponent else digits
