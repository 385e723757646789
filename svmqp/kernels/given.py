"""Kernels that the user supplies: a Gram matrix, or a callable."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from svmqp.kernels.base import BYTES_PER_FACTOR_ENTRY, Kernel, require_call_memory
from svmqp.kernels.gram import Gram
from svmqp.kernels.mercer import MercerReport, Repair, find_repair, mercer_report
from svmqp.kernels.polynomial import Linear
from svmqp.support.arrays import Index, Matrix, Rows, dense, first_identical, spread
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, as_floats, as_rows
from svmqp.support.objects import ObjectRows, as_given
from svmqp.support.tables import KernelValues, separate_columns

COMPARED_ROWS, SAME_VALUES = 32, 1e-4  # float32 rows may differ by their rounding
MERCER_ROWS = 5000  # the most rows on which a callable is tested at once
FURTHER_ROWS = 500  # the others are tested this many at a time
WHOLE_MATRIX = "k(A, B) must return the whole matrix K(A[i], B[j])."
# In these, * or indexing means something else than in the ndarray or csr_array that holds X.
CONTAINERS = {
    f"{form}_{kind}": getattr(sp, f"{form}_{kind}")
    for form in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
} | {"matrix": np.asmatrix}


class Given(Kernel):
    """A user's kernel. It is tested for Mercer's condition on the training rows, and repaired."""

    repair = Repair()

    @abstractmethod
    def _unrepaired(self, A: Rows, B: Rows) -> Gram: ...

    @abstractmethod
    def _entries(self, X: Rows, rows: Index, columns: Index) -> Matrix:
        """Return a block of K(X, X), without any repair."""

    def _tested_blocks(self, n: int) -> list[Index]:
        """Return the sets of rows on which Mercer's condition is tested. They cover all rows."""
        return [np.arange(n)]

    def gram(self, A: Rows, B: Rows) -> Gram:
        given, repair = self._unrepaired(A, B), self.repair
        if repair.ridge and A is B:
            first_copy = first_identical(A)  # copies are solved as one row, and share the ridge

            def repaired(i: Index, j: Index) -> Matrix:
                tile = (self._entries(A, i, j) + self._entries(A, j, i).T) / 2 + repair.offset
                same = i[:, None] == j
                tile[same] += repair.ridge * np.maximum(np.abs(tile[same]), repair.floor)
                return tile

            return Gram(first_copy, first_copy, repaired, thread_safe=given.thread_safe)
        if not repair.offset:
            return given
        return replace(given, evaluate=lambda A, B: given.evaluate(A, B) + repair.offset)

    def validate(self, X: Rows) -> None:
        self.settled(X, balanced=bool(self.repair.offset))

    def settled(self, X: Rows, balanced: bool) -> Self:
        gram, blocks = self._unrepaired(X, X), self._tested_blocks(X.shape[0])
        repair = Repair(is_tested_whole=len(blocks) == 1)
        for rows in blocks:
            repair |= find_repair(gram.block(rows, rows), balanced)
        return self._with(repair=repair)

    @property
    def needs_zero_sum(self) -> bool:
        return bool(self.repair.offset)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self.repair.assumptions()

    def require_features(self) -> None:
        if not self.repair.has_features:
            raise NotApplicableError(
                "This kernel is positive semidefinite only where Σβ = 0, and no constant added to "
                "it gives it features. Solve the dual, or centre it: K(x, z) − K(x, a) − K(a, z) "
                "+ K(a, a), for any one row a, has the same α and f."
            )

    def _with(self, **found: Any) -> Self:
        """Return a copy with these attributes. They are not fields, so it equals the original."""
        kernel = copy(self)
        kernel._store(**found)
        return kernel


@dataclass(frozen=True)
class Precomputed(Given):
    """The kernel for an X that is itself the n × n Gram matrix of the training rows.

    Predictions then take the m × n matrix K(new, training). It has no parameters. A formulation
    raises InputError if its X is not square, or not symmetric and positive semidefinite up to
    rounding.
    """

    is_precomputed = True

    def _unrepaired(self, A: Rows, B: Rows) -> Gram:
        if A.shape[1] != B.shape[0]:
            raise InputError(
                f"A precomputed kernel needs one column per training row ({B.shape[0]}), but the "
                f"matrix has shape {A.shape}. Pass the square Gram matrix K(X, X) as X."
            )
        return Gram(A, np.arange(B.shape[0]), _pick_columns)

    def _entries(self, X: Rows, rows: Index, columns: Index) -> Matrix:
        return dense(X[np.ix_(rows, columns)])

    def restrict(self, X: Rows, rows: Index) -> Rows:
        return X[np.ix_(rows, rows)]


@dataclass(frozen=True)
class Function(Given):
    """A callable k(A, B) that returns the matrix K(Aᵢ, Bⱼ)."""

    function: Callable[[Any, Any], Any]
    container = ""
    """The name in CONTAINERS of what the callable gets, if not the rows as they are held."""

    def __repr__(self) -> str:
        return f"callable {getattr(self.function, '__name__', type(self.function).__name__)}"

    def in_container(self, name: str) -> Function:
        return self._with(container=name)

    def read(self, name: str, X: Any) -> tuple[Kernel, Rows]:
        """Return the kernel and the rows in the form that the callable works on.

        The callable gets the user's own kind of rows. But for a table or list of numbers it gets
        float64 arrays, unless it fails on them or gives other values.
        """
        if isinstance(X, ObjectRows):
            return self, X
        kind, plain = type(X).__name__, self.in_container("")
        if type(X) is (np.ndarray if self.container == "matrix" else sp.csr_array):
            return self, as_rows(name, X)  # rows that this kernel has already read
        if sp.issparse(X) or isinstance(X, np.matrix):
            rows = as_rows(name, X)
            own = self.in_container(kind if kind in CONTAINERS else "")
            return _first_that_works({f"a {kind}": (own, rows), "float64 arrays": (plain, rows)})
        if (fault := _why_no_matrix(name, X)) is not None:
            return _first_that_works({f"a {kind}": (plain, ObjectRows.of(name, X))}, fault)
        rows = as_rows(name, X)
        if isinstance(X, np.ndarray) and X.dtype == np.float64:
            return plain, rows
        own_rows = ObjectRows.of(name, X)
        if _has_long_integers(X, rows):
            remark = f"{name} holds integers that float64 would round, so it is passed as it is."
            return _first_that_works({f"a {kind}": (plain, own_rows)}, remark)
        if _depends_on_form(plain, rows, own_rows):
            return plain, own_rows
        return _first_that_works({"float64 arrays": (plain, rows), f"a {kind}": (plain, own_rows)})

    def _unrepaired(self, A: Rows, B: Rows) -> Gram:
        return Gram(A, B, self._evaluate, thread_safe=False)

    def _entries(self, X: Rows, rows: Index, columns: Index) -> Matrix:
        return self._evaluate(X[rows], X[columns])

    def _tested_blocks(self, n: int) -> list[Index]:
        # One test of all rows would take n³ operations.
        first, typical = spread(n, MERCER_ROWS), spread(n, FURTHER_ROWS)
        others = np.setdiff1d(np.arange(n), first)
        starts = range(0, len(others), FURTHER_ROWS)
        return [first, *(np.union1d(typical, others[i : i + FURTHER_ROWS]) for i in starts)]

    def _argument(self, rows: Rows) -> Any:
        """Return the rows in the container that the callable expects."""
        if not self.container:
            return as_given(rows)
        return CONTAINERS[self.container](dense(rows) if self.container == "matrix" else rows)

    def _evaluate(self, A: Rows, B: Rows) -> Matrix:
        try:
            result = self.function(self._argument(A), self._argument(B))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The kernel failed on matrices of shapes {A.shape} and {B.shape} ({error}). "
                + WHOLE_MATRIX
            ) from error
        tile = as_floats("The kernel's result", dense(result))
        if tile.shape != (A.shape[0], B.shape[0]):
            raise InputError(
                f"The kernel returned shape {tile.shape} for {A.shape[0]} and {B.shape[0]} rows. "
                + WHOLE_MATRIX
            )
        return tile


def _why_no_matrix(name: str, X: Any) -> str | None:
    """Return why X is not a matrix of numbers, or None if it is one."""
    try:
        shape = as_floats(name, X).shape
    except InputError as error:
        return str(error)
    flat = f"If {name} is to be a matrix, its shape is {shape}; one feature needs reshape(-1, 1)."
    return None if len(shape) == 2 else flat


def _has_long_integers(X: Any, floats: Matrix) -> bool:
    """Return whether X holds an integer that was rounded when it was converted to `floats`."""
    large = np.abs(floats) >= 2**53
    if not large.any():
        return False
    if columns := separate_columns(X):
        X = np.column_stack([np.asarray(column).astype(object) for column in columns])
    cells = np.asarray(X, dtype=object)[large]
    return any(isinstance(cell, Integral) and int(cell) != float(cell) for cell in cells)


def _depends_on_form(kernel: Function, floats: Rows, own: Rows) -> bool:
    """Return whether the callable takes both forms but gives other values, as + does on bools."""
    some = spread(floats.shape[0], COMPARED_ROWS)
    try:
        with np.errstate(all="ignore"):
            one, other = (kernel._entries(rows, some, some[1:]) for rows in (floats, own))
    except Exception:  # the user's code may raise anything
        return False
    return bool(np.abs(one - other).max(initial=0.0) > SAME_VALUES * np.abs(one).max(initial=0.0))


def _first_that_works(
    forms: dict[str, tuple[Function, Rows]], remark: str = ""
) -> tuple[Kernel, Rows]:
    """Return the first kernel and rows on which the callable works, or raise with each failure.

    It is tried on a few rows. A and B differ in length, to expose an elementwise `*`.
    """
    failures: dict[str, Exception] = {}
    for form, (kernel, rows) in forms.items():
        few = spread(rows.shape[0], 3)
        try:
            with np.errstate(all="ignore"):
                kernel._entries(rows, few, few[: max(len(few) - 1, 1)])
        except Exception as error:  # the user's code may raise anything
            failures[form] = error
        else:
            return kernel, rows
    attempts = "; and on ".join(
        f"{form} ({str(error.__cause__ or error).removesuffix('. ' + WHOLE_MATRIX)})"
        for form, error in failures.items()
    )
    message = f"The kernel failed on {attempts}. {WHOLE_MATRIX} {remark}".strip()
    raise InputError(message) from failures[form]


def as_kernel(kernel: Any) -> Kernel:
    """Return a kernel object as it is, and a callable wrapped as a `Function`."""
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise InputError(
        "kernel must be an object such as svmqp.Linear() or svmqp.Gaussian(gamma=1), "
        f"or a callable k(A, B), not {kernel!r}."
    )


def check_mercer(
    kernel: Any, X: Any, *, memory_limit: float = DEFAULT_MEMORY_LIMIT
) -> MercerReport:
    """Return whether K(X, X) is symmetric and positive semidefinite, up to float64's rounding.

    Args:
        kernel: A kernel object, or a callable k(A, B) that returns the matrix K(Aᵢ, Bⱼ).
        X: The rows to test on, or the Gram matrix for `Precomputed()`.
        memory_limit: The most bytes that the test may take.

    Returns:
        A report that is true if both hold. It has `symmetric`, `positive_semidefinite`, `asymmetry`
            and `min_eigenvalue`.

    Raises:
        InputError: X or the kernel is unusable, or the kernel fails on X.
        MemoryLimitError: The test would pass `memory_limit`.
    """
    kernel, X = as_kernel(kernel).read("X", X)
    n = X.shape[0]
    work = f"check_mercer on {n:,} rows"
    require_call_memory(BYTES_PER_FACTOR_ENTRY * n**2, memory_limit, work, "Test a sample of them")
    gram = kernel._unrepaired(X, X) if isinstance(kernel, Given) else kernel.gram(X, X)
    return mercer_report(gram.block())


def _pick_columns(rows: Rows, columns: Index) -> Matrix:
    return dense(rows[:, columns])


def kernel_for(X: Any, kernel: Any) -> Kernel:
    """Return the kernel to use. The default is Linear, or Precomputed for a file of K's values."""
    if not isinstance(X, KernelValues):
        return Linear() if kernel is None else as_kernel(kernel)
    if kernel is not None and not isinstance(as_kernel(kernel), Precomputed):
        raise InputError(
            "The data file holds precomputed kernel values, to which no other kernel applies. "
            "Choose the precomputed kernel, or read them as features with --zero-based "
            "(zero_based=True in Python)."
        )
    return Precomputed() if kernel is None else as_kernel(kernel)
