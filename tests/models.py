"""Models that no machine states, each as a user would write it."""

import cvxpy as cp
import numpy as np

import svmqp


def hinge_and(penalty, X, y, C, **more):
    plane, xi = svmqp.Plane(X), cp.Variable(len(y), name="xi")
    constraints = {"margin": cp.multiply(y, plane.f) >= 1 - xi, "slack": xi >= 0}
    constraints |= {name: make(plane) for name, make in more.items()}
    return svmqp.Model(cp.Minimize(penalty(plane) + C * cp.sum(xi)), constraints, plane=plane, y=y)


def l1(X, y, C=1.0):
    return hinge_and(lambda plane: cp.norm1(plane.w), X, y, C)


def elastic_net(X, y, C=1.0):
    return hinge_and(lambda plane: cp.norm1(plane.w) + plane.norm_squared / 2, X, y, C)


def fair(X, y, C=1.0):
    """f may hardly covary with a group, here the rows high in the first feature."""
    group = (X[:, 0] > np.median(X[:, 0])) - 0.5
    fairness = {"fair": lambda plane: cp.abs(group @ plane.f) / len(y) <= 0.01}
    return hinge_and(lambda plane: plane.norm_squared / 2, X, y, C, **fairness)


def pinball(X, y, C=1.0, tau=0.3, kernel=None):
    plane = svmqp.Plane(X, kernel=kernel)
    u = 1 - cp.multiply(y, plane.f)
    cost = plane.norm_squared / 2 + C * cp.sum(cp.maximum(u, -tau * u))
    return svmqp.Model(cp.Minimize(cost), plane=plane, y=y)


def crammer_singer(X, y, C=1.0):
    own = y[:, None] == np.unique(y)
    planes = [svmqp.Plane(X, intercept="none") for _ in own.T]
    F, xi = cp.vstack([plane.f for plane in planes]).T, cp.Variable((len(y), 1), name="xi")
    margin = cp.sum(cp.multiply(own, F), axis=1, keepdims=True) - F >= ~own - xi
    cost = sum(plane.norm_squared for plane in planes) / 2 + C * cp.sum(xi)
    return svmqp.Model(cp.Minimize(cost), {"margin": margin}, plane=planes, y=y)
