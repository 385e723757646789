"""The model that `libsvm.svmutil.svm_train` returns, under scikit-learn's names."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp import machines
from svmqp.kernels import Precomputed
from svmqp.oracle.foreign.settings import ModelSettings, libsvm_kernel
from svmqp.support.arrays import Rows
from svmqp.support.errors import InputError

KERNELS = ("linear", "polynomial", "rbf", "sigmoid", "precomputed")  # by the number after -t
MACHINES = (  # by the number after -s
    lambda given: machines.CSVC(C=given.C),
    lambda given: machines.NuSVC(nu=given.nu),
    lambda given: machines.OneClass(nu=given.nu),
    lambda given: machines.EpsilonSVR(C=given.C, epsilon=given.p),
    lambda given: machines.NuSVR(C=given.C, nu=given.nu),
)


class TrainedByLibsvm:
    """`class_order` has the labels in the order of the coefficients, which is not sorted."""

    def __init__(self, model: Any) -> None:
        given, k = model.param, model.nr_class
        if not model.sv_indices:
            raise InputError(
                "A model from svm_load_model has no settings or row numbers. "
                "Read its file with svmqp.read_libsvm_model, and give that to audit."
            )
        if k < 2:
            raise InputError(
                "This model was trained on one class, so it solved no problem. Train it on two "
                "or more, or use -s 2 for a one-class machine."
            )
        kernel = libsvm_kernel(KERNELS[given.kernel_type], given.gamma, given.degree, given.coef0)
        is_weighted = given.nr_weight > 0  # `given.weight` points to memory that is freed by now
        has_C = given.svm_type == 0
        self.settings = ModelSettings(
            MACHINES[given.svm_type](given),
            kernel or Precomputed(),
            takes_sample_weight=False,
            hides_class_weight=is_weighted and has_C,
            notes={"-w": "only C-SVC uses it"} if is_weighted and not has_C else {},
        )
        self.support_ = np.array(model.get_sv_indices(), dtype=np.intp) - 1
        self.support_vectors_ = _vectors(model.get_SV()) if kernel else np.empty((0, 0))
        self.dual_coef_ = np.reshape(model.get_sv_coef(), (model.l, k - 1)).T
        self.intercept_ = -np.array(model.rho[: k * (k - 1) // 2])
        if model.label:
            self.class_order, self.n_support_ = model.get_labels(), model.nSV[:k]
            self.classes_ = np.sort(self.class_order)
        elif isinstance(self.settings.machine, machines.OneClass):
            self.offset_ = -self.intercept_


def _vectors(rows: list[dict[int, float]]) -> Rows:
    """Features count from 1, unless one is numbered 0."""
    indices = np.array([index for row in rows for index in row], dtype=np.intp)
    indices -= indices.min(initial=1)
    values = [value for row in rows for value in row.values()]
    shape = len(rows), indices.max(initial=0) + 1
    return sp.csr_array((values, indices, np.cumsum([0, *map(len, rows)])), shape=shape)
