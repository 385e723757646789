"""Check in float64 what an InfeasibleError or UnboundedError carries."""

import pickle

import numpy as np
import pytest

import svmqp


def packed(named, places, length):
    vector = np.full(length, np.nan)
    for name, place in places.items():
        vector[place] = np.ravel(named[name], order="F")
    vector[np.isnan(vector)] = named.get("auxiliary", [])
    return vector


def raised(kind, model, **options):
    with pytest.raises(kind) as caught:
        svmqp.solve(model, **options)
    return pickle.loads(pickle.dumps(caught.value))


def assert_infeasible(model, **options):
    qp = model.to_qp()
    y = packed(raised(svmqp.InfeasibleError, model, **options).certificate, qp.rows, len(qp.u))
    assert (y[~qp.is_equality] >= 0).all() and qp.u @ y < 0
    assert (np.abs(qp.A.T @ y) <= 1e-13 * (abs(qp.A.T) @ np.abs(y))).all()


def assert_unbounded(model, **options):
    qp, error = model.to_qp(), raised(svmqp.UnboundedError, model, **options)
    x, d = (packed(named, qp.variables, len(qp.q)) for named in (error.point, error.ray))
    assert (qp.A @ x - qp.u <= 1e-13 * (abs(qp.A) @ np.abs(x))).all()
    assert (qp.A @ d <= 1e-13 * (abs(qp.A) @ np.abs(d))).all() and qp.q @ d < 0
    assert (np.abs(qp.P @ d) <= 1e-13 * (abs(qp.P) @ np.abs(d))).all()
