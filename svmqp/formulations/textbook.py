"""The three formulations of the textbook SVM. They are declared in `machines/c_svc.py`."""

from __future__ import annotations

import math
from typing import Any

from svmqp.formulations.base import Formulation
from svmqp.formulations.dual import Dual
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.formulations.primal import Primal
from svmqp.machines import CSVC
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT


class _TextbookSVM(MachineFormulation):
    """A side of the C-SVC that takes C and the loss as its own arguments."""

    machine: CSVC

    def __init__(
        self,
        X: Any,
        y: Any,
        C: float = 1.0,
        *,
        kernel: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        loss: str = "hinge",
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        """Validate the data and keep a copy. Nothing is solved until `svmqp.solve` is called.

        Args:
            X: The rows, as an array, a sparse matrix or a DataFrame.
            y: One of two labels for each row. The larger is yᵢ = +1.
            C: The price of slack. Row i has Cᵢ = C × its sample weight × its class weight.
            kernel: A kernel such as `svmqp.Gaussian(gamma)`, or a function K(A, B) that returns
                a matrix. The default is linear.
            sample_weight: A weight ≥ 0 for each row. A row of weight 0 is excluded.
            class_weight: A dict from label to weight, or "balanced".
            loss: "hinge", or "squared_hinge" for ΣCᵢξᵢ² in place of ΣCᵢξᵢ.
            intercept: "free"; "none" for b = 0; or "penalized", which adds ½b² to the objective.
            memory_limit: The most bytes that one step of a solve may use.

        Raises:
            InputError: If an argument is unusable. The message says which, and what to do.
        """
        super().__init__(
            CSVC(C=C, loss=loss),
            X,
            y,
            kernel=kernel,
            sample_weight=sample_weight,
            class_weight=class_weight,
            intercept=intercept,
            memory_limit=memory_limit,
        )

    def _arguments(self) -> list[str]:
        shown = [f"C={self.C:g}", f"kernel={self.kernel!r}"]
        return shown if self.machine.loss == "hinge" else [*shown, f"loss={self.machine.loss!r}"]


class KernelDual(_TextbookSVM, Dual):
    """The SVM's dual, in which the rows appear only through the kernel K.

        maximise    Σαᵢ − ½ΣΣαᵢαⱼyᵢyⱼK(xᵢ, xⱼ)
        subject to  0 ≤ αᵢ ≤ Cᵢ  and  Σαᵢyᵢ = 0

    Its variable is "alpha". Its constraints are "lower", with multiplier yf − 1 + ξ; "upper", with
    multiplier ξ; and "balance", with multiplier b. `C=math.inf` gives the hard-margin dual.
    """


class _TextbookPrimal(_TextbookSVM, Primal):
    def dual(self) -> Formulation:
        """Return the `KernelDual` on the same data."""
        return KernelDual.of(self.instance)


class SoftMarginPrimal(_TextbookPrimal):
    """The SVM that lets a row fall short of its margin by a slack ξ, at the price C.

        minimise    ½‖w‖² + ΣCᵢξᵢ
        subject to  yᵢf(xᵢ) ≥ 1 − ξᵢ  and  ξᵢ ≥ 0,  where f(x) = w·φ(x) + b

    Its variables are "w" ("w_features" with a kernel), "b" and "xi". Its constraints are "margin",
    with multiplier α, and "slack", with multiplier C − α.
    """

    def _validate(self) -> None:
        if self.instance.hard:
            raise InputError("C must be finite here. For C = inf, use HardMarginPrimal.")


class HardMarginPrimal(_TextbookPrimal):
    """The SVM with the widest margin that no row enters. The classes must be separable.

        minimise    ½‖w‖²
        subject to  yᵢf(xᵢ) ≥ 1,  where f(x) = w·φ(x) + b

    Its variables are "w" ("w_features" with a kernel) and "b". Its constraint is "margin", with
    multiplier α. The arguments are those of `SoftMarginPrimal`, without C and the loss. A weight
    of zero excludes a row, and other weights have no effect.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        kernel: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        super().__init__(
            X,
            y,
            math.inf,
            kernel=kernel,
            sample_weight=sample_weight,
            class_weight=class_weight,
            intercept=intercept,
            memory_limit=memory_limit,
        )
