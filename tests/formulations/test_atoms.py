"""Every CVXPY atom is either solved as Clarabel solves it, or refused by name."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms.partial_optimize import partial_optimize

import svmqp

x, M = cp.Variable(3, name="x"), cp.Variable((2, 2), name="M")
S = cp.symmetric_wrap(M)
C, c = np.array([[2.0, 1], [1, 3]]), np.array([1.0, -2, 3])
BOX = [x >= 0.5, x <= 2, cp.sum(x) == 4, M >= 0.5, M <= 2]
TILT = np.array([0.3, -0.2, 0.1]) @ x + cp.sum(cp.multiply(C - 2.2, M))
s = cp.Variable(name="s", nonneg=True)


def each(names, *arguments, **options):
    return {name: getattr(cp, name)(*arguments, **options) for name in names.split()}


LINEAR = {
    **each("abs conj cummax cumsum diag diff max mean min neg norm1 norm_inf pos ptp", x - 1),
    **each("deep_flatten sum tv vec_to_upper_tri", x),
    **each("trace transpose upper_tri squeeze psd_wrap symmetric_wrap hermitian_wrap", M),
    **each("skew_symmetric_wrap", M - M.T),
    **each("convolve multiply outer scalar_product vdot maximum minimum", c, x),
    **each("kron matmul", C, M),
    **each("hstack vstack stack concatenate", [x, c]),
    **each("block bmat", [[M, C]]),
    **each("sum_largest sum_smallest", x, 2),
    **each("moveaxis swapaxes", M, 0, 1),
    **each("partial_trace partial_transpose", cp.kron(C, M), (2, 2)),
    "broadcast_to": cp.broadcast_to(x, (2, 3)),
    "cvar": cp.cvar(x, 0.5),
    "dotsort": cp.dotsort(x, [1, 2]),
    "einsum": cp.einsum("ij,jk->ik", C, M),
    "mixed_norm": cp.mixed_norm(M - 1, 1, "inf"),
    "norm": cp.norm(M - 1, 1),
    "permute_dims": cp.permute_dims(M, (1, 0)),
    "pnorm": cp.pnorm(x - 1, 1),
    "promote": cp.promote(x[0], (2,)),
    "reshape": cp.reshape(M, 4, order="C"),
    "scalene": cp.scalene(x - 1, 2, 3),
    "vec": cp.vec(M, order="F"),
}
QUADRATIC = {
    **each("huber square sum_squares var", x - c),
    "log_normcdf": cp.log_normcdf(x),  # CVXPY defines it as a piecewise quadratic fit
    "power": cp.power(cp.pos(x - 1), 2),
    "quad_form": cp.quad_form(x[:2] - 1, C),
    "quad_over_lin": cp.quad_over_lin(M - C, 2, axis=0),
    "matrix_frac of an array": cp.matrix_frac(x[:2], C),
}
CONIC = {
    **each("entr exp geo_mean harmonic_mean inv_pos inv_prod log log1p log_sum_exp", x),
    **each("loggamma logistic norm2 sqrt std", x),
    **each("kl_div rel_entr", x, c**2),
    "dotsort of exp": cp.dotsort(cp.exp(x), [1, 2]),
    "max of squares": cp.max(x**2),
    "variable divisor": cp.quad_over_lin(x, M[0, 0]),
    "Huber with a scale": cp.huber(x, 1, M[0, 0]),
}
REFUSED = {
    **each("ceil cumprod floor imag length one_minus_pos prod real sign xexp", x),
    **each("condition_number eye_minus_inv lambda_max lambda_min log_det normNuc", M),
    **each("pf_eigenvalue sigma_max tr_inv", M),
    **each("von_neumann_entr", S),
    **each("diff_pos", x, c**2),
    **each("gen_lambda_max quantum_rel_entr", S, C),
    **each("lambda_sum_largest lambda_sum_smallest resolvent", M, 2),
    "dist_ratio": cp.dist_ratio(x, c, -c),
    "gmatmul": cp.gmatmul(C, cp.Variable(2, name="x", pos=True)),
    "matrix_frac": cp.matrix_frac(x[:2], cp.Constant(C)),
    "quantum_cond_entr": cp.quantum_cond_entr(
        cp.Variable((4, 4), name="M", symmetric=True), (2, 2)
    ),
    "perspective": cp.perspective(cp.sum_squares(x), s) + s,
    "indicator": cp.transforms.indicator([x >= 1]),
    "partial_optimize": partial_optimize(cp.Problem(cp.Minimize(TILT), BOX), [M]),
    "suppfunc": cp.suppfunc(x, [x <= 1, x >= 0])(x),
    "division by 0": x / 0,
    "square over 0": cp.quad_over_lin(x, 0),
}
ATOMS = LINEAR | QUADRATIC | CONIC | REFUSED


def test_no_atom_is_left_out():
    public = {name for name, item in vars(cp.atoms).items() if name[0].islower() and callable(item)}
    assert public - ATOMS.keys() == {"conv"}  # the deprecated name of convolve


@pytest.mark.filterwarnings("ignore:.*Defaulting to the SCIPY backend")
@pytest.mark.parametrize("place", ["objective", "constraint"])
@pytest.mark.parametrize("name", ATOMS)
def test_an_atom_is_solved_or_refused_by_name(name, place):
    atom = ATOMS[name]
    convex = atom if atom.is_convex() else -atom
    weights = 1.0 + np.arange(atom.size).reshape(atom.shape)
    if place == "objective":
        problem = cp.Problem(cp.Minimize(TILT + cp.sum(cp.multiply(weights, convex))), BOX)
    else:
        roof = cp.Variable(atom.shape, name="roof")
        cost = TILT + cp.sum(cp.multiply(weights, roof))
        problem = cp.Problem(cp.Minimize(cost), [*BOX, convex <= roof])
    if name not in REFUSED:
        ours = svmqp.solve(problem).primal_objective
        assert ours == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-6, abs=1e-6)
    else:
        with pytest.raises(
            svmqp.InputError, match=r"(?s)(because of|supported:|matrix of) .*\b(x|M|Indicator)\b"
        ):
            svmqp.solve(problem)


@pytest.mark.parametrize("p", [1.0001, 2.0001])
def test_an_exponent_is_not_rounded(p):
    """min xᵖ over x ≥ 3 is 3ᵖ. CVXPY by itself would take p for 1 or 2."""
    model = svmqp.Model(cp.Minimize(x[0] ** p), [x == 3])
    assert svmqp.solve(model).primal_objective == pytest.approx(3**p, rel=1e-12)
