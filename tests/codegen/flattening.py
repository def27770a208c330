"""Runs the IR that native code is made from as NumPy source, and shows that IR."""

from unittest import mock

import numpy as np

import ad_compiler as ad
from ad_compiler.ir.nodes import LOOP
from ad_compiler.runtime.backends.python_backend import PythonProgram
from ad_compiler.transforms.pipeline import Calls, optimised


def optimised_program(job):
    job = job.differentiated(Calls.REPEATED)
    program = PythonProgram(job._replace(body=(body := optimised(job.body))))
    program.body = body
    return program


def run_flattened(function, *args):
    """The result, and the IR."""
    seen = []

    def program(job):
        seen.append(optimised_program(job))
        return seen[-1]

    with mock.patch("ad_compiler.runtime.jit.compiled.PythonProgram", program):
        return ad.compile(lambda *given: function(*given), backend="python")(*args), seen[-1].body


def loops_in(block):
    return [node for node in block.walk() if node.op is LOOP]


def assert_right(function, *args):
    """The value is Python's, and the gradient by the first argument that of finite differences."""
    (value, gradient), body = run_flattened(ad.value_and_grad(function), *args)
    first, *others = args
    direction, step = np.cos(np.arange(first.size)).reshape(first.shape), 1e-6
    above, below = (function(first + sign * step * direction, *others) for sign in (1, -1))
    np.testing.assert_allclose(value, function(*args), rtol=1e-12)
    np.testing.assert_allclose(np.sum(gradient * direction), (above - below) / (2 * step), 1e-6)
    return body
