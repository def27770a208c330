"""Derivatives of functions that are smooth where their matrix's decomposition is not unique."""

import numpy as np
import pytest
from library.differences import slopes
from numpy.linalg import LinAlgError, eigh, eigvalsh, svd
from numpy.testing import assert_allclose

import ad_compiler as ad

RANDOM = np.random.default_rng(0)
P, Q = np.linalg.qr(RANDOM.normal(size=(2, 4, 4))).Q
X = RANDOM.normal(size=4)

SYMMETRIC = [
    np.eye(4),
    *((P * w) @ P.T for w in ([1, 1, 3, 3], [1, 1 + 1e-12, 2, 5], [1, 2, 3, 4])),
]
SQUARE = [np.eye(4), P, (P * [3, 3, 1, 1]) @ Q, (P * [4, 3, 2, 1]) @ Q]
SPLIT = SYMMETRIC[1:]  # the lower two values are apart from the upper two
TALL = [np.eye(4, 3), (P[:, :3] * [2, 2, 1]) @ np.linalg.qr(Q[:3, :3]).Q]


def of_eigh(function):
    return lambda a: function(*eigh(a))


def of_svd(function):
    return lambda a: function(*svd(a, full_matrices=False))


def sorted_downward(w, v):
    order = np.argsort(-w)
    return v[:, order] @ np.diag(np.sqrt(w[order])) @ v[:, order].T


def kabsch(u, s, vt):
    return u @ np.diag([1, 1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt


def null_projector(a):
    rest = svd(a).U[:, 2:]
    return rest @ rest.T


def in_a_loop(a):
    for _ in range(int(a[0, 0] * 0 + 2)):
        w, v = eigh(a)
        a = (v * np.sqrt(w)) @ v.T
    return a


FIRST_ORDER = {
    "logarithm": (of_eigh(lambda w, v: (v * np.log(w)) @ v.T), SYMMETRIC),
    "diagonal": (of_eigh(lambda w, v: v @ (np.diag(w**-0.5) @ v.T)), SYMMETRIC),
    "half": (of_eigh(lambda w, v: (v / w**0.25) @ (v / w**0.25).T), SYMMETRIC),
    "einsum": (of_eigh(lambda w, v: np.einsum("ij,j,kj->ik", v, np.exp(w), v)), SYMMETRIC),
    "applied": (of_eigh(lambda w, v: v @ (np.exp(-w) * (X @ v))), SYMMETRIC),
    "quadratic form": (of_eigh(lambda w, v: np.sum((v.T @ X) ** 2 / w + np.log(w))), SYMMETRIC),
    "dot": (of_eigh(lambda w, v: np.log(w) @ (X @ v) ** 2), SYMMETRIC),
    "normalised": (of_eigh(lambda w, v: (v * (w**2 / np.sum(w**2))) @ v.T), SYMMETRIC),
    "sorted": (of_eigh(sorted_downward), SYMMETRIC),
    "loop": (in_a_loop, SYMMETRIC),
    "stack": (
        of_eigh(lambda w, v: (v * np.log(w)[:, None]) @ v.mT),
        [np.stack(SYMMETRIC[1:3])],
    ),
    "truncated": (of_eigh(lambda w, v: (v[:, 2:] * np.sin(w[2:])) @ v[:, 2:].T), SPLIT),
    "projector": (of_eigh(lambda w, v: v[:, :2] @ v[:, :2].T * w[:2].sum()), SPLIT),
    "simple pair": (of_eigh(lambda w, v: w[-1] * v[:, -1] ** 2), SYMMETRIC[2:]),
    "polar": (of_svd(lambda u, s, vt: u @ vt), SQUARE + TALL),
    "as rigid as possible": (
        lambda a: np.sum((a - svd(a).U @ svd(a).Vh) ** 2),
        [(P * [2, 1, 1, 1]) @ P.T],
    ),
    "kabsch": (of_svd(kabsch), [np.eye(4), (P * [3, 2, 2, 1]) @ P.T]),
    "shrinkage": (of_svd(lambda u, s, vt: (u * np.maximum(s - 0.5, 0)) @ vt), SQUARE + TALL),
    "stretch": (of_svd(lambda u, s, vt: vt.T @ (s[:, None] * vt)), [*SQUARE, TALL[1].T]),
    "ridge": (of_svd(lambda u, s, vt: (u * (s / (1 + s * s))) @ vt), [(P * [2, 1, 0, 0]) @ Q]),
    "null space": (null_projector, [P[:, :2], Q[:, :2] * [1, 2]]),
}


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_both_modes_give_the_true_derivative(name):
    random = np.random.default_rng(0)
    function, points = FIRST_ORDER[name]

    def both(a, t, d):
        return ad.jvp(function, (a,), (t,))[1], ad.grad(lambda a: np.sum(d * function(a)))(a)

    compiled = ad.compile(both)
    for a in points:
        expected = slopes(function, a)
        t, d = random.normal(size=a.shape), random.normal(size=np.shape(function(a)))
        tangent, gradient = compiled(a, t, d)
        assert_allclose(tangent, np.tensordot(expected, t, a.ndim), atol=1e-7)
        assert_allclose(gradient, np.tensordot(d, expected, d.ndim), atol=1e-7)


@pytest.mark.parametrize("name", ["logarithm", "polar"])
def test_float32_has_its_own_idea_of_equal(name):
    function, points = FIRST_ORDER[name]
    for mode in (ad.jacrev(function), ad.jacfwd(function)):
        assert_allclose(mode(points[1].astype("f4")), slopes(function, points[1]), atol=1e-5)


SECOND_ORDER = {
    "strain energy": (lambda a: np.sum(np.log(eigvalsh(a)) ** 2), SYMMETRIC),
    "invariants": (lambda a: np.prod(w := eigvalsh(a)) + np.sum(np.sort(w) ** 3), SYMMETRIC),
    "nuclear norm": (lambda a: np.linalg.norm(a, "nuc"), SQUARE + TALL),
    "spectral norm": (lambda a: np.linalg.norm(a, 2), [(P * [3, 1, 1, 1]) @ Q]),
    "distance to rotations": (lambda a: np.sum((np.linalg.svdvals(a) - 1) ** 2), SQUARE),
    "pseudo-inverse": (lambda a: np.sum(np.sin(np.linalg.pinv(a))), TALL),
    "least squares": (lambda a: np.sum(np.linalg.lstsq(a, X)[0] ** 2), TALL),
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_hessians_of_symmetric_functions_of_the_values(name):
    function, points = SECOND_ORDER[name]
    gradient, hessian = ad.grad(function), ad.hessian(function)
    for a in points:
        assert_allclose(hessian(a), slopes(gradient, a), atol=1e-7)


def one_at_a_time(w, v):
    total = 0.0
    for k in range(4):
        total += np.log(w[k]) * (v[:, k] @ X) ** 2
    return total


OUT_OF_REACH = {
    "one value at a time": ad.grad(of_eigh(one_at_a_time)),
    "forward": ad.jacfwd(of_eigh(one_at_a_time)),
    "two decompositions": ad.jacfwd(lambda a: X @ (v := eigh(2 * a)[1]) * eigvalsh(a) @ v.T),
    "values and vectors as results": lambda a: ad.jvp(lambda a: eigh(a), (a,), (a * a,))[1][1],
    "one vector of a cluster": ad.grad(of_eigh(lambda w, v: v[:, 0] @ X)),
    "vectors twice": ad.hessian(of_eigh(lambda w, v: X @ (v * np.log(w)) @ v.T @ X)),
    "values thrice": ad.jacfwd(ad.hessian(SECOND_ORDER["strain energy"][0])),
}


@pytest.mark.parametrize("name", OUT_OF_REACH)
def test_what_is_out_of_reach_raises_only_at_repeated_values(name):
    assert np.isfinite(OUT_OF_REACH[name](SYMMETRIC[-1])).all()
    for a in SYMMETRIC[:2]:
        with pytest.raises(LinAlgError, match="repeated eigenvalue"):
            OUT_OF_REACH[name](a)


@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_every_derivative_of_a_singular_determinant(n):
    """Along a line it is a polynomial with known roots."""
    left, right = np.linalg.qr(np.random.default_rng(0).normal(size=(2, n, n))).Q

    def derivatives(t, roots, left, right):
        def line(t):
            return np.linalg.det((left * (t - roots)) @ right)

        first = ad.grad(line)
        second = ad.grad(first)
        return first(t), second(t), ad.jvp(second, (t,), (1.0,))[1]

    compiled = ad.compile(derivatives)
    for zeros in range(1, min(n, 3) + 1):
        roots = np.where(np.arange(n) < zeros, 0.0, np.arange(n))
        for bases in ((left, right), (np.eye(n), np.eye(n)[::-1])):
            polynomial = np.poly(roots) * np.linalg.det(bases[0] @ bases[1])
            expected = [np.polyval(np.polyder(polynomial, k), 0) for k in (1, 2, 3)]
            assert_allclose(compiled(0.0, roots, *bases), expected, atol=1e-12)
