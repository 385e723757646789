"""The fitted function f(x) = w·φ(x) + b: on new rows, and on the rows that it was fitted to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.data import digits
from svmqp.data.tasks import REGRESSION
from svmqp.data.training_set import BYTES_PER_FEATURE, TrainingSet
from svmqp.kernels import Linear, Radial
from svmqp.kernels.balls import sparse_times
from svmqp.kernels.gram import require_finite
from svmqp.support.arrays import EPS, ROUNDING, Mask, Matrix, Rows, Vector, dense, weighted_sum
from svmqp.support.errors import NotApplicableError
from svmqp.support.extended import from_limbs, rounded

BLOCK_ROWS = 8192  # features are written out for this many new rows at a time
SAME_W = 1e-10  # of ‖w‖
ON_MARGIN = 1e-11  # of the scale of f: an optimum's margin rows are this close, whatever tol was


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor:
    """f(x) = w·φ(x) + b, where w is given, or else is Σ dual_coefᵢ φ(xᵢ) over the training rows."""

    data: TrainingSet
    dual_coef: Vector
    b: float
    """The intercept, less `data.origin`."""
    w: Vector | None = None
    """The weights on `data.features`."""
    coef_limbs: Matrix | None = None
    """dual_coef and then b, where they have more digits than float64. See `support.extended`."""
    w_limbs: Matrix | None = None
    """The same for w and then b, on explicit features."""

    @property
    def intercept(self) -> float:
        return self.b + self.data.origin

    @property
    def w_features(self) -> Vector:
        """w on the columns of `data.features`."""
        return weighted_sum(self.data.features, self.dual_coef) if self.w is None else self.w

    @property
    def expansion(self) -> Vector:
        """Coefficients c with w = Σcᵢφ(xᵢ), for a kernel without explicit features."""
        return self.dual_coef if self.w is None else self.data.expansion(self.w)

    def decision_function(self, Z: Rows) -> Vector:
        """Return the decision values of validated rows: f, unless the machine makes more of it."""
        data, limbs = self.data, self.w_limbs if self.coef_limbs is None else self.coef_limbs

        def diagonal() -> Vector:
            require_diagonal(data)
            return data.kernel.diagonal(Z) if limbs is None else digits.ball_diagonal(data, Z)

        if limbs is None:
            values = data.decision(self.scores(Z) + self.b + data.origin, diagonal)
        else:
            with digits.working_precision(len(limbs)):
                *weights, b = from_limbs(limbs)
                f = self._ball_scores(weights, Z) + (b + data.origin)
                values = rounded(data.decision(f, diagonal))
        return require_finite(values, np.arange(len(values)))

    def scores(self, Z: Rows) -> Vector:
        """Return w·φ(z) for each row of Z, in float64."""
        data = self.data
        if self.w is None or not data.explicit:
            return data.kernel.gram(Z, data.spanning_rows).times(self.expansion)[0]
        with np.errstate(all="ignore"):
            blocks = (Z[i : i + BLOCK_ROWS] for i in range(0, Z.shape[0], BLOCK_ROWS))
            return np.concatenate([data.kernel.explicit_features(rows) @ self.w for rows in blocks])

    def _ball_scores(self, weights: list[Any], Z: Rows) -> NDArray[Any]:
        """Return w·φ(z) in ball arithmetic, from the exact w or the exact coefficients."""
        data = self.data
        if self.coef_limbs is None:
            features = sp.csr_array(data.kernel.explicit_features(Z))
            return np.array(sparse_times(features, weights, lambda rows: None))
        limbs, step = len(self.coef_limbs), max(BLOCK_ROWS, data.n)
        # With K ≤ 1, double-double is enough if it leaves f right to the last bit of the margin.
        rounding = digits.unit_roundoff(2) * np.abs(self.dual_coef).sum()
        if isinstance(data.kernel, Radial) and rounding < EPS * data.target_scale:
            limbs = 2
        blocks = (Z[i : i + step] for i in range(0, Z.shape[0], step))
        return np.concatenate(
            [digits.scores(data, weights, limbs, rows, lambda rows: None) for rows in blocks]
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedPlane(Predictor):
    """A predictor, with where each training row lies beside it. Results and plots read these."""

    f: Vector
    decision_values: Vector
    g: Vector
    """w·φ(xᵢ) on each row."""
    sizes: Vector
    """The sum of the magnitudes that add up to gᵢ, which sets its rounding error."""
    w_norm: float
    f_scale: float
    """The distance from f = 0 to a classifier's margin, or half the range of the targets."""
    levels: Matrix
    """The f, less `data.origin`, at which a row's loss begins. A tube has two lines of them."""
    slack: Vector
    """The change in each row's decision value that would leave it without loss."""
    support: Mask | None
    """The rows with α ≠ 0. None if the model does not tell."""
    boundary_rounding: float
    """The rounding error of the decision values on the margin. A detector counts that as inside."""
    xi: Vector | None = None
    """A machine's slack variables, added up on each row."""
    values: dict[str, float] = field(default_factory=dict)
    """A machine's own results, such as ρ."""
    is_degenerate: bool = False
    """Whether the margin ρ has shrunk to nothing, and f with it."""
    unlabelled_coef: Vector = field(default_factory=lambda: np.zeros(0))
    """What `dual_coef` is for the training rows, for the unlabelled ones."""

    @classmethod
    def of_weights(
        cls, data: TrainingSet, w: Vector, b: float, coef: Vector, knows_support: bool
    ) -> FittedPlane:
        """Return the plane of a model whose loss is unknown. Its f is measured against y, or 0.

        `coef` has the dual coefficients of the training rows, and then of any unlabelled ones.
        """
        dual_coef = coef[: data.n]
        g, sizes = data.features @ w, abs(data.features) @ np.abs(w)
        goal = data.task.goal(data.y)
        gap, f_scale = goal - g - b, data.target_scale or float(np.abs(goal - b).max())
        rounding = ROUNDING * (np.abs(goal) + abs(b) + sizes)
        on_margin = np.abs(gap) <= ON_MARGIN * min(f_scale, np.ptp(g)) + rounding
        return cls(
            data=data,
            dual_coef=dual_coef,
            unlabelled_coef=coef[data.n :],
            b=b,
            w=w,
            f=g + b,
            decision_values=data.decision(g + b, lambda: data.diagonal),
            g=g,
            sizes=sizes,
            w_norm=float(scipy.linalg.norm(w, check_finite=False)),
            f_scale=f_scale,
            levels=goal[None, :],
            slack=gap if data.task == REGRESSION else np.where(data.y * gap > 0, gap, 0.0),
            support=dual_coef != 0 if knows_support else None,
            boundary_rounding=float(rounding[on_margin].max(initial=0.0)),
        )

    @property
    def rounding_bounds(self) -> Matrix:
        """The rounding error that `levels` − f may have."""
        return ROUNDING * (np.abs(self.levels) + abs(self.b) + self.sizes)

    @property
    def objective_scale(self) -> float | None:
        """The s with s·w = Σ dual_coefᵢφ(xᵢ), as under s·½‖w‖², or None if there is none."""
        coef, w = np.append(self.dual_coef, self.unlabelled_coef), self.w
        if w is None or self._gives_w(coef):
            return 1.0
        scale = float(coef @ self.data.spanning_features @ w) / (self.w_norm**2 or 1.0)
        return scale if scale > 0 and self._gives_w(coef / scale) else None

    def _gives_w(self, c: Vector) -> bool:
        features = self.data.spanning_features
        rounding = ROUNDING * np.linalg.norm(np.abs(c) @ abs(features))
        return bool(np.linalg.norm(c @ features - self.w) <= SAME_W * self.w_norm + rounding)

    def kernel_expansion(self) -> Vector:
        """Return a c with w = Σcᵢφ(xᵢ), over the training rows and then any unlabelled ones.

        If the objective holds w only as s·½‖w‖², then c is the dual coefficients over s, and is as
        sparse as they are. Otherwise it is found by least squares.
        """
        coef, w = np.append(self.dual_coef, self.unlabelled_coef), self.w
        if w is None or not w.any():
            return coef if w is None else np.zeros(len(coef))
        if (scale := self.objective_scale) is not None:
            return coef / scale + 0.0
        if not self.data.explicit:
            return self.data.expansion(w)
        work = f"The expansion on {len(coef):,} × {len(w):,} features"
        self.data.require_memory(BYTES_PER_FEATURE * len(coef) * len(w), work, "Use w")
        if self._gives_w(c := scipy.linalg.lstsq(dense(self.data.spanning_features).T, w)[0]):
            return c
        raise NotApplicableError(
            "This w is no combination of the rows, as can happen under a penalty other than ‖w‖². "
            "Use w, or decision_function."
        )

    def within(self, tol: float) -> Mask:
        """Return the rows whose f is within tol × `f_scale` of one of their `levels`."""
        distances = np.abs(self.levels - (self.g + self.b))
        close = distances <= tol * self.f_scale + self.rounding_bounds
        return close.any(axis=0) & self.data.included


def require_diagonal(data: TrainingSet) -> None:
    """Raise NotApplicableError if the kernel cannot give K(z, z) for a new row z."""
    if data.kernel.is_precomputed:
        raise NotApplicableError(
            f"{data.title} needs K(z, z) of new rows, which K(new, training) does not "
            "hold. Use a callable kernel, or decision_values."
        )


def to_plane(kernel: Linear, w_features: Any, b: Any) -> tuple[Any, Any]:
    """Return the (w, b) of f(x) = w·x + b, from weights on φ(x) = (√γ x, √offset)."""
    if kernel.offset:
        w_features, b = w_features[:-1], b + math.sqrt(kernel.offset) * w_features[-1]
    return math.sqrt(kernel.gamma) * w_features, b


def from_plane(kernel: Linear, intercept: str, w: Vector, b: float) -> tuple[Vector, float]:
    """Undo `to_plane`. The constant is split between b and φ's offset in the cheapest way."""
    w_features = w / math.sqrt(kernel.gamma)
    if not kernel.offset:
        return w_features, b
    share = {"free": 0.0, "none": 1.0, "penalized": kernel.offset / (1 + kernel.offset)}[intercept]
    return np.append(w_features, share * b / math.sqrt(kernel.offset)), (1 - share) * b
