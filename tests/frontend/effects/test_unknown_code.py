"""Compiled functions and caches that are given numbers, which plain Python calls at run time."""

import _random
import _statistics
import functools
import sys
import time

import numpy as np
import pytest

import ad_compiler as ad

quantile = _statistics._normal_dist_inv_cdf


def on_python(function):
    return ad.compile(function, backend="python")


def calls_of(function, action):
    seen = []
    sys.setprofile(lambda _, event, callee: event == "c_call" and seen.append(callee))
    try:
        action()
    finally:
        sys.setprofile(None)
    return sum(each is function for each in seen)


def test_a_c_function_is_called_as_often_as_in_plain_python():
    def f(x, count):
        total = 0.0
        for k in range(count):
            if x > k:
                total += x * quantile(0.6 + 0.1 * k, 0.0, 1.0)
        return total

    gradient = ad.grad(on_python(f))
    assert calls_of(quantile, lambda: gradient(1.5, 3)) == 2
    assert calls_of(quantile, lambda: gradient(-1.0, 3)) == 0
    assert gradient(1.5, 3) == pytest.approx(f(1.5, 3) / 1.5)


def test_a_gradient_through_a_c_function_is_refused():
    compiled = on_python(lambda x: x * quantile(x, 0.0, 1.0))
    assert compiled(0.7) == 0.7 * quantile(0.7, 0.0, 1.0)
    with pytest.raises(ad.CompileError, match=r"a gradient reaches `_statistics\._normal_dist"):
        ad.grad(compiled)(0.7)


def test_a_c_function_that_gives_no_float_is_refused():
    with pytest.raises(ad.CompileError, match="gives a str for a float"):
        on_python(lambda x: time.ctime(x))(0.5)


def test_a_c_function_is_refused_if_it_could_miss_a_change():
    def f(x, log):
        log.append(1)
        return x * quantile(0.7, 0.0, 1.0)

    with pytest.raises(ad.CompileError, match="not known to be free of effects"):
        on_python(f)(0.5, [])


def test_a_method_written_in_c_is_refused():
    source = _random.Random()
    with pytest.raises(ad.CompileError):
        on_python(lambda x: source.seed(x))(0.5)


def cached_rotation():
    scale = [1.0]

    @functools.cache
    def rotation(angle):
        return scale[0] * np.array([np.cos(angle), np.sin(angle)])

    return rotation, scale


def test_a_cache_is_asked_for_a_float_at_run_time():
    rotation, scale = cached_rotation()
    gradient = ad.grad(on_python(lambda x, angle: np.sum(x * rotation(angle))))
    np.testing.assert_array_equal(gradient(np.ones(2), 0.0), [1.0, 0.0])
    scale[0] = 2.0
    np.testing.assert_array_equal(gradient(np.ones(2), 0.0), [1.0, 0.0])  # as the cache has it
    np.testing.assert_allclose(gradient(np.ones(2), 0.5), [2 * np.cos(0.5), 2 * np.sin(0.5)])
    assert rotation.cache_info()[:2] == (1, 2)


def test_a_gradient_through_a_cache_is_refused():
    rotation, _ = cached_rotation()
    with pytest.raises(ad.CompileError, match="without its cache"):
        ad.grad(on_python(lambda angle: rotation(angle)[0]))(0.5)


def test_a_write_to_a_cached_array_is_refused():
    rotation, _ = cached_rotation()

    def f(angle):
        rotation(angle)[0] = 5.0
        return rotation(angle)[0]

    with pytest.raises(ad.CompileError, match="an array in the cache"):
        on_python(f)(0.5)


def test_a_cached_function_that_reads_an_array_from_outside_is_refused():
    table = np.ones(2)
    weighted = functools.cache(lambda x: x * table[0])

    def f(x):
        table[0] = 3.0
        return weighted(x)

    with pytest.raises(ad.CompileError, match="keeps a cache"):
        on_python(f)(0.5)
