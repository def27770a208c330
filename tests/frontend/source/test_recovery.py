"""Functions that have no source are read from their bytecode."""

import textwrap

import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad
from ad_compiler.frontend.source import sources

POINTS = [np.array([0.5, -1.5, 2.0]), np.array([-0.7, 1.1, 0.3])]
BODIES = {
    "operators": "return -x[0] ** 2 + (+x[1] - -2.5) / (1e-3 + abs(x[2])) % 7",
    "keywords": "return np.sum(np.clip(x, a_min=-1, a_max=1.5), axis=0)",
    "forwarding": "return g(x, *args, scale=scale, **named)",
    "unpacked arguments": "return g(*[x], scale=3.0) + g(x, **named, scale=1.5)",
    "displays": "d = {'a': x[0], 'b': [1, 2, 3], scale: (x[1],)}\nreturn d['a'] * d[scale][0]",
    "slices": "y = np.outer(x, x)\ny[0, 1:] = x[::2]\ny[1:2] = 0\nreturn y[:2, ...].sum()",
    "unpacking": "a, b, c = x\n[d] = x[:1]\nreturn a * b + c * d",
    "attributes": "s = Space()\ns.a = x\nreturn s.a.dot(x)",
    "conditional": "return 2 * (x[0] if x[0] > 0 else x[1] * x[2]) + np.sum(x)",
    "logic": "y = x[0] > 0 and x[1] < 0\nreturn x[2] * (y or scale not in {1, 5})",
    "branches": """
        if scale is None:
            raise ValueError('no scale')
        if x[0] > 0:
            y = x[1]
        elif not x[1] > 2:
            y = x[2] * x[2]
        else:
            y = 0.0
        return y * x[0]""",
    "loop": "total = 0.0\nfor k, v in enumerate(x):\n    total += k * v * v\nreturn total",
}


class Space:
    pass


def g(x, scale):
    return scale * np.sum(x * x)


def made(body, file="<generated>"):
    namespace = {"np": np, "g": g, "Space": Space}
    text = textwrap.indent(textwrap.dedent(body), "  ")
    exec(compile(f"def f(x, /, *args, scale=2.0, **named):\n{text}", file, "exec"), namespace)
    return namespace["f"]


@pytest.mark.parametrize("name", BODIES)
def test_a_function_made_by_exec(name):
    check_program(made(BODIES[name]), POINTS)


def test_a_lambda_made_by_eval():
    check_program(eval("lambda x: x[0] * x[1] if x[0] > 0 else x[2] ** 2"), POINTS)


def test_a_generated_function_may_name_the_file_of_its_generator():
    check_program(made(BODIES["forwarding"], __file__), POINTS)


def test_an_error_shows_the_recovered_line():
    with pytest.raises(ad.CompileError, match=r"return open\(scale\)"):
        ad.compile(made("return open( scale )"), backend="python")(POINTS[0])


def test_a_wrong_guess_is_never_compiled(monkeypatch):
    text = "def f(x, /, *args, scale, **named):\n    return x * 3\n"
    monkeypatch.setattr(sources, "recovered", lambda _: text)
    with pytest.raises(ad.CompileError, match="source of `f` cannot be found"):
        ad.compile(made("return x * 2"), backend="python")(POINTS[0])
