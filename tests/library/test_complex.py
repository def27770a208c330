"""Complex numbers on each target, and where they meet the caller."""

import cmath
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from library.complex_programs import PROGRAMS, X, Z, size

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

pytestmark = pytest.mark.thorough

STEP = 1e-6


@pytest.fixture(params=["python", "numba", "simulator"])
def target(request, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python" if request.param == "python" else "numba")
    if request.param == "simulator":
        import numba.cuda  # noqa: F401

        monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
        monkeypatch.setenv("AD_COMPILER_DEVICE", "cuda")


def direction():
    random = np.random.default_rng(0)
    return random.standard_normal(20), random.standard_normal(20) + 1j * random.standard_normal(20)


def differences(function):
    u, w = direction()
    with np.errstate(all="ignore"):
        above, below = (np.asarray(function(X + h * u, Z + h * w)) for h in (STEP, -STEP))
    return (above - below) / (2 * STEP)


@pytest.mark.parametrize("program", PROGRAMS)
def test_value_and_gradient(program, target):
    value, (by_x, by_z) = ad.value_and_grad(program, (0, 1))(X, Z)
    with np.errstate(all="ignore"):
        assert value == pytest.approx(program(X, Z), rel=1e-11)
    u, w = direction()
    assert by_x @ u + np.vdot(by_z, w).real == pytest.approx(differences(program), rel=1e-6)


@pytest.mark.parametrize("program", PROGRAMS)
def test_forward_mode_and_second_order(program):
    both = ad.value_and_grad(program, (0, 1))
    _, (slope, curvature) = ad.jvp(both, (X, Z), direction())
    assert slope == pytest.approx(differences(program), rel=1e-6)
    expected = differences(lambda x, z: np.concatenate(both(x, z)[1]))
    np.testing.assert_allclose(np.concatenate(curvature), expected, 0, 1e-5 * abs(expected).max())


PARTS = [0.0, -0.0, 1e-200, 0.5, 1.0, -1.0, 1 + 1e-9, 2.5, -2.5, 30.0, -700.0, 1e200]
FUNCTIONS = "sqrt exp log log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh"


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize("name", [*FUNCTIONS.split(), "arctanh", "abs", "reciprocal"])
def test_native_functions_are_accurate_on_cuts_and_at_extremes(name, dtype):
    function = getattr(np, name)
    with np.errstate(all="ignore"):
        points = np.array([complex(a, b) for a in PARTS for b in PARTS]).astype(dtype)
        points = points[np.isfinite(points) & np.isfinite(function(points))]
    found = ad.compile(lambda z: function(z), backend="numba")(points)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(found, function(points), 16 * limits.eps, limits.tiny, strict=True)


def test_arguments_and_results(target):
    def step(z, gain, scalar, out):
        out[:] = z[::2] * gain
        out.imag[0] = 7
        print(gain * scalar, z[:2])
        return z[z.real > 0], gain * gain, scalar * gain, z.astype(np.complex64), out.real, z

    compiled = ad.compile(step)
    for gain in (2 - 1j, 0.5j, 3 + 0j):
        ours, theirs = np.zeros(10, complex), np.zeros(10, complex)
        found = compiled(Z, gain, np.complex64(1j), ours)
        for a, b in zip(found, step(Z, gain, np.complex64(1j), theirs), strict=True):
            assert type(a) is type(b)
            np.testing.assert_allclose(a, b, 1e-7, strict=True)
        np.testing.assert_allclose(ours, theirs, 1e-15)
        assert np.shares_memory(found[4], ours) and found[5] is Z
    assert ad.cache_info(compiled).signatures == 1


def test_it_prints_what_python_does(target, capsys):
    def show(z):
        print(z[0], z[:2], f"{complex(z[1]):.2f}")

    show(Z)
    expected = capsys.readouterr().out
    ad.compile(show)(Z)
    assert capsys.readouterr().out == expected


def test_a_pullback_that_outlives_its_call(target):
    _, pullback = ad.vjp(lambda z: (np.exp(z) * z[0], z[1] ** 2), Z)
    (found,) = pullback((Z, 2j))
    expected = Z * np.conj(np.exp(Z) * Z[0])
    expected[:2] += np.vdot(np.exp(Z), Z), 2j * np.conj(2 * Z[1])
    np.testing.assert_allclose(found, expected, 1e-13)


def test_plain_python_gets_and_gives_complex_numbers(target):
    rotated = ad.external(lambda z, w: (z * w, w), like=lambda z, w: (z, w))
    product, same = ad.compile(lambda z: rotated(z, z[0]))(Z)
    np.testing.assert_array_equal(product, Z * Z[0])
    assert same == Z[0]


def test_jacobians():
    for jacobian in (ad.jacrev, ad.jacfwd):
        found = jacobian(lambda x: np.exp(1j * x))(X)
        np.testing.assert_allclose(found, np.diag(1j * np.exp(1j * X)), atol=1e-15)
        np.testing.assert_allclose(jacobian(lambda z: abs(z) ** 2)(Z), np.diag(2 * Z), atol=1e-15)
        with pytest.raises(ad.CompileError, match="no single Jacobian"):
            jacobian(lambda z: z * z)(Z)


def test_a_smooth_function_of_a_modulus_has_its_curvature_at_zero():
    found = ad.hessian(lambda x: np.cos(abs(x[0] + 2j * x[1])) + abs(x[0] * 1j) ** 2)(np.zeros(2))
    np.testing.assert_allclose(found, [[1, 0], [0, -4]], atol=1e-15)


def test_a_complex_loss_is_an_error():
    with pytest.raises(TypeError, match="complex result has no gradient"):
        ad.grad(lambda x: np.sum(x * 1j))(X)
    root = ad.grad(lambda x: np.emath.sqrt(x))
    assert root(4.0) == 0.25
    with pytest.raises(TypeError, match="complex result has no gradient"):
        root(-4.0)


def test_check_grad_sees_a_missing_conjugate():
    square = ad.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, d: (2 * np.conj(z) * d,))
    ad.check_grad(lambda z: square(z), Z[:3])
    square.defvjp(lambda z: (z * z, z), lambda z, d: (2 * z * d,))
    with pytest.raises(AssertionError, match="imaginary part"):
        ad.check_grad(lambda z: square(z), Z[:3])


@pytest.mark.parametrize(
    "function",
    [
        lambda w: 1 / (w - w),
        lambda w: (w - w) ** -1,
        lambda w: (w * 1e200) ** 2.5,
        lambda w: cmath.log(w - w),
        lambda w: cmath.exp(w * 1e4),
        lambda w: float(w),
        lambda w: w < w,
        lambda w: w // 2,
        lambda w: np.array([w], float),
    ],
)
def test_pythons_complex_numbers_raise_as_in_python(function):
    with pytest.raises(Exception) as plain:
        function(1 + 2j)
    with pytest.raises(plain.type):
        ad.compile(function)(1 + 2j)


def test_the_dtype_of_eigenvalues_follows_the_data(target):
    roots = ad.compile(lambda c: np.sqrt(np.roots([1, c, 1]) + 3))
    for c in (3.0, 1.0, 2.5, 0.5):
        np.testing.assert_allclose(roots(c), np.sqrt(np.roots([1, c, 1]) + 3), strict=True)
    assert ad.cache_info(roots).signatures == 2


def test_real_and_complex_eigenvalues_in_one_loop():
    def slowest(dampings):
        return sum(np.max(np.roots([1, c, 1]).real) for c in dampings)

    dampings = np.linspace(0.5, 4, 20)
    ad.check_grad(slowest, dampings)
    mixed = ad.compile(lambda cs: sum(size(np.sqrt(np.roots([1, c, 1]))) for c in cs))
    with pytest.raises(ad.CompileError, match="real or complex depends on the data"):
        mixed(dampings)


def test_repeated_eigenvalues():
    degenerate = np.diag([1, 1, 3 + 0j])
    found = ad.grad(lambda a: np.sum(np.linalg.eigvalsh(a) ** 2))(degenerate)
    np.testing.assert_allclose(found, 2 * degenerate)
    assert np.isfinite(ad.grad(lambda a: abs(np.linalg.eigh(a)[1][2, 2]))(degenerate)).all()
    with pytest.raises(np.linalg.LinAlgError, match="repeated"):
        ad.grad(lambda a: abs(np.linalg.eigh(a)[1][0, 0]))(degenerate)
    with pytest.raises(np.linalg.LinAlgError, match="too few eigenvectors"):
        ad.grad(lambda a: np.sum(np.linalg.eigvals(a).real ** 2))(np.array([[1.0, 1], [0, 1]]))


def test_generalised_eigenvalues_beside_an_infinite_one(target):
    def growth(a, masses):
        values = scipy.linalg.eigvals(a, np.diag(masses * np.array([1, 1, 1, 0])))
        return size(values[np.isfinite(values)])

    ad.check_grad(growth, X[:16].reshape(4, 4), X[16:])
    with pytest.raises(np.linalg.LinAlgError, match="generalised"):
        ad.grad(lambda a: size(scipy.linalg.eig(a, a.T)[1]))(X[:16].reshape(4, 4))


def test_a_logarithm_on_its_cut_has_no_derivative():
    logarithm, a = ad.compile(lambda a: scipy.linalg.logm(a)), np.array([[-2.0, 1], [0.5, 3]])
    np.testing.assert_allclose(logarithm(a), scipy.linalg.logm(a), strict=True)
    with pytest.raises(np.linalg.LinAlgError, match="zero or negative"):
        ad.grad(lambda a: size(logarithm(a)))(a)


def test_the_example_retrieves_the_phase():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "retrieve_phase.py")
    truth, found, _ = example["retrieve"](32)
    assert np.nanstd(found - truth) < 1e-3 * np.nanstd(truth)


class Spectral(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = ad.Parameter(Tensor(Z[:11].astype(np.complex64)))

    def construct(self, x):
        return (ops.irfft(ops.rfft(x) * self.weight) ** 2).mean()


def test_a_cell_with_a_complex_parameter(target, tmp_path):
    cell, x = Spectral(), Tensor(X.astype(np.float32))
    (found,) = ad.grad(cell, None, cell.trainable_params())(x)
    expected = ad.grad(lambda w: np.mean(np.fft.irfft(np.fft.rfft(X) * w) ** 2), 0)(Z[:11])
    assert found.dtype == ad.complex64
    np.testing.assert_allclose(found.asnumpy(), expected, 1e-4)
    ad.save_checkpoint(cell, path := tmp_path / "cell.ckpt")
    np.testing.assert_array_equal(ad.load_checkpoint(path)["weight"], cell.weight)
    with pytest.raises(TypeError, match="weight is complex"):
        nn.Adam(cell.trainable_params())
