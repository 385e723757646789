"""The problems as formulas, for notebooks."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial
from svmqp.problem.instance import Instance

ESCAPES = {character: "\\" + character for character in "_$%&#{}"}
ESCAPES |= {"<": r"{\lt}", ">": r"{\gt}", "\\": r"{\backslash}", "^": r"\hat{}", "~": r"{\sim}"}


@dataclass(frozen=True)
class Formula:
    goal: str
    objective: str
    constraints: tuple[str, ...]

    def render(self, data: Instance) -> str:
        costs = "" if data.hard else rf",\quad C = {_number(data.C)}"
        if not data.hard and _cost(data) != "C":
            costs += r",\quad C_i = C \times \text{weight}_i"
        lines = [rf"{self.goal}\quad & {self.objective}"]
        lines += [
            (r"\text{subject to}\quad" if k == 0 else "") + f" & {c}"
            for k, c in enumerate(self.constraints)
        ]
        lines += [rf"\text{{where}}\quad & n = {data.n}{costs},\quad {_kernel(data.kernel)}"]
        return r"$$\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}$$"


def primal(data: Instance) -> Formula:
    x = "x_i" if data.kernel == Linear() else r"\varphi(x_i)"
    b = "" if data.intercept == "none" else " + b"
    unknowns = "w" + (",\\,b" if b else "") + ("" if data.hard else r",\,\xi")
    objective = r"\tfrac12\|w\|^2" + (r" + \tfrac12 b^2" if data.intercept == "penalized" else "")
    margin = rf"y_i\,(w\cdot {x}{b}) \ge 1"
    if data.hard:
        return Formula(rf"\min_{{{unknowns}}}", objective, (margin,))
    objective += rf" + \sum_{{i=1}}^n {_cost(data)}\,\xi_i{'' if data.loss == 'hinge' else '^2'}"
    return Formula(rf"\min_{{{unknowns}}}", objective, (margin + r" - \xi_i,\quad \xi_i \ge 0",))


def dual(data: Instance) -> Formula:
    K = "(K(x_i, x_j) + 1)" if data.intercept == "penalized" else "K(x_i, x_j)"
    objective = rf"\sum_{{i=1}}^n \alpha_i - \tfrac12\sum_{{i,j=1}}^n \alpha_i\alpha_j y_i y_j\,{K}"
    if data.loss == "squared_hinge":
        objective += rf" - \sum_{{i=1}}^n \frac{{\alpha_i^2}}{{4{_cost(data)}}}"
    box = r"0 \le \alpha_i" + ("" if data.hard or data.loss != "hinge" else rf" \le {_cost(data)}")
    balance = r",\quad \textstyle\sum_i \alpha_i y_i = 0" if data.intercept == "free" else ""
    return Formula(r"\max_{\alpha}", objective, (box + balance,))


def text(name: str) -> str:
    """A user's name as text. Escapes go between runs, as MathJax reads none inside \\text."""
    pieces = re.split(f"([{re.escape(''.join(ESCAPES))}])", " ".join(name.split()))
    return "".join(ESCAPES.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


def _cost(data: Instance) -> str:
    return "C" if np.all(data.weights == 1) else "C_i"


def _kernel(kernel: Kernel) -> str:
    match kernel:
        case Polynomial(degree=degree, gamma=gamma, offset=offset):
            base = ("" if gamma == 1 else _number(gamma) + r"\,") + r"x\cdot z"
            base += f" + {_number(offset)}" if offset else ""
            return "K(x, z) = " + (base if degree == 1 else f"({base})^{{{degree}}}")
        case Gaussian(gamma=gamma):
            return rf"K(x, z) = \exp(-{_number(gamma)}\,\|x - z\|^2)"
        case Laplacian(gamma=gamma):
            return rf"K(x, z) = \exp(-{_number(gamma)}\,\|x - z\|)"
        case Cauchy(sigma=sigma):
            return rf"K(x, z) = 1/(1 + \|x - z\|^2/({_number(sigma)})^2)"
    return r"K \text{ is given}"


def _number(value: float) -> str:
    digits, _, exponent = f"{value:.4g}".partition("e")
    return rf"{digits}\times 10^{{{int(exponent)}}}" if exponent else digits
