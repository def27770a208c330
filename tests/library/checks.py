"""What is checked of a record. Each check takes several, so that they can share one compile."""

import copy
import functools
import operator
import warnings

import numpy as np

import ad_compiler as ad

STEP = 1e-6


def quietly(function, *args):
    """Call on copies. Records take logarithms of zero and the like on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return function(*copy.deepcopy(args))


def leaves(nested, path=()):
    if isinstance(nested, tuple | list):
        return [leaf for k, item in enumerate(nested) for leaf in leaves(item, (*path, k))]
    return [(path, nested)]


def assert_same(got, want):
    """Equal in structure, Python type, dtype and shape, and in value to rounding."""
    assert [path for path, _ in leaves(got)] == [path for path, _ in leaves(want)]
    for (path, actual), (_, expected) in zip(leaves(got), leaves(want), strict=True):
        assert type(actual) is type(expected), f"result {path}"
        if expected is not None:
            dtype = np.asarray(expected).dtype
            error = {"e": 2e-3, "f": 2e-6, "d": 1e-11, "F": 2e-6, "D": 1e-11}.get(dtype.char, 0)
            np.testing.assert_allclose(
                actual, expected, error, error / 10, err_msg=f"result {path}", strict=True
            )


def check_values(records):
    """Results are NumPy's, and share memory with an argument just if NumPy's do."""
    programs = tuple(record.program for record in records)

    def run(samples):
        results = []
        for program, arguments in zip(programs, samples, strict=True):
            results.append(program(*arguments))
            for argument in arguments:
                if isinstance(argument, np.ndarray) and argument.dtype == np.float64:
                    argument += 1
        return results, samples

    samples = tuple(copy.deepcopy(record.samples) for record in records)
    assert_same(quietly(ad.compile(run), samples), quietly(run, samples))


def _is_real(value):
    return isinstance(value, float | np.ndarray) and np.asarray(value).dtype == np.float64


def real_results(record):
    """The finite float64 results as one vector, as a function of the float64 samples."""
    active = tuple(k for k, sample in enumerate(record.samples) if _is_real(sample))
    results = leaves(quietly(record.program, *record.samples))
    paths = tuple(path for path, leaf in results if _is_real(leaf) and np.isfinite(leaf).all())
    program = record.program

    def vector(reals, samples):
        arguments = [+reals[active.index(k)] if k in active else x for k, x in enumerate(samples)]
        result = program(*arguments)
        return np.concatenate([functools.reduce(operator.getitem, p, result) for p in paths], None)

    return (vector, tuple(record.samples[k] for k in active)) if active and paths else None


def is_differentiable(record):
    return real_results(record) is not None


def _flattened(nested):
    return np.concatenate([np.ravel(leaf) for _, leaf in leaves(nested)])


def _like(point, make):
    return tuple(tuple(map(make, reals)) for reals in point)


def check_derivatives(records, thorough=False):
    """Both modes match differences and each other, and so does forward over reverse.

    If `thorough`, the two second derivatives that end in reverse mode are checked too.
    """
    parts, point = zip(*map(real_results, records), strict=True)
    samples = tuple(record.samples for record in records)

    def total(reals, samples):
        """A scalar that is not linear in any result, and treats no two alike."""
        y = np.concatenate([f(x, rest) for f, x, rest in zip(parts, reals, samples, strict=True)])
        return np.sum(np.sin(y + np.arange(y.size)))

    def derivatives(reals, direction, samples):
        def loss(reals):
            return total(reals, samples)

        def forward_slope(reals):
            return ad.jvp(loss, (reals,), (direction,))[1]

        def reverse_slope(reals):
            pairs = zip(ad.grad(loss)(reals), direction, strict=True)
            return sum([np.sum(g * v) for pair in pairs for g, v in zip(*pair, strict=True)])

        (_, gradient), (slope, curvature) = ad.jvp(ad.value_and_grad(loss), (reals,), (direction,))
        others = [ad.grad(forward_slope)(reals), ad.grad(reverse_slope)(reals)] if thorough else []
        return slope, gradient, curvature, *others

    def moved(by):
        steps = (v for _, v in leaves(direction))
        return _like(point, lambda x: x + by * next(steps))

    random = np.random.default_rng(1)
    direction = _like(point, lambda x: random.standard_normal(np.shape(x) or None))
    compiled = ad.compile(derivatives)
    slope, *vectors = quietly(compiled, moved(0), direction, samples)
    gradient, curvature, *others = map(_flattened, vectors)
    terms = gradient * _flattened(direction)
    scale = 1 + np.linalg.norm(terms)
    assert abs(terms.sum() - slope) < 1e-11 * scale, "the two modes disagree"

    above, below = (quietly(total, moved(h), samples) for h in (STEP, -STEP))
    assert abs((above - below) / (2 * STEP) - slope) < 1e-6 * scale, "differences disagree"

    above, below = (quietly(compiled, moved(h), direction, samples)[1] for h in (STEP, -STEP))
    differences = (_flattened(above) - _flattened(below)) / (2 * STEP)
    scale = 1 + np.abs(differences).max()
    np.testing.assert_allclose(curvature, differences, 0, 1e-6 * scale, equal_nan=False)
    for other in others:
        np.testing.assert_allclose(other, curvature, 0, 1e-10 * scale, equal_nan=False)
