"""Programs that the compiler once got wrong. Plain Python and finite differences say what is right.

Each is the body of a function of the arguments that `programs.py` describes.
"""

import textwrap

import pytest
from fuzz.campaign import report
from fuzz.checks import judge
from fuzz.verdicts import Case, Run

NATIVE_GRADIENT = Run("reverse", "numba")
# k is 3, 1 and 5.
SIZES = ((20, 3, 0), (20, 3, 1), (20, 3, 2))

FOUND = {
    "a sum that starts from a cotangent without axes": (
        Run("reverse", is_optimised=False),
        """
        total = s
        for _ in x:
            total = total + s
        return total + s, y
        """,
        ((3, 2, 193),),
    ),
    "a run-time step of a reversed view": (
        Run("program"),
        "return s, a[::-1][::m][:, 0]",
        ((4, 3, 0), (3, 1, 0), (5, 2, 0)),
    ),
    "a recursion whose branch gives what it captures": (
        Run("reverse"),
        """
        def helper(v, depth):
            if depth <= 0:
                return v
            deeper = helper(v, depth - 1)
            return (v if depth % 2 else deeper) / 1.5
        return s, helper(y, k)
        """,
        SIZES,
    ),
    "a loop index that vanishes at the first size": (
        Run("program"),
        """
        for i in range(2):
            s += a[0, i % m]
        return s, x
        """,
        ((3, 1, 0), (0, 3, 0), (3, 2, 0)),
    ),
    "an index that always fails, in a branch": (
        Run("reverse"),
        """
        if k > 2:
            s = y[n]
        return s, x
        """,
        (*SIZES, (0, 3, 0)),
    ),
    "a bad index in a loop that does not run": (
        NATIVE_GRADIENT,
        """
        j = 1000 if k < 4 else 1
        r = x[x > 2]
        for i in range(k - 3):
            s = np.sin(s * x[j])
        for i in range(len(r)):
            s = np.sin(s * r[0])
        return s, x
        """,
        SIZES,
    ),
    "two names for an inactive array in a checkpointed loop": (
        Run("reverse"),
        """
        u = np.zeros(n)
        v = u if k > 1 else np.ones(n)
        for i in ad.checkpointed(range(4)):
            u[0] += 1
            s = np.sin(s * v[0] + 1)
        return s, x
        """,
        SIZES,
    ),
    "double buffering on two arguments": (
        Run("reverse"),
        """
        for i in range(k + 2):
            x[1:] = np.sin(y[:-1] * s)
            x, y = y, x
        return y.sum(), x
        """,
        SIZES,
    ),
    "an adjoint loop that writes through swapped shadows": (
        NATIVE_GRADIENT,
        """
        u, v = x * 1.5, np.sin(y)
        for i in range(k):
            u, v = v, u
            u[i] = v[i + 1] * 3
        return v.sum(), u
        """,
        SIZES,
    ),
    "an adjoint loop that adds to the shadows in a list": (
        NATIVE_GRADIENT,
        """
        items = [x[i] * s for i in range(n)]
        t = 0.0
        for i in range(n):
            t += np.sin(items[i]) * items[n - 1 - i]
        return t, x
        """,
        SIZES,
    ),
    "products that are merged after their loop": (
        Run("reverse", "numba", checks_memory=False),
        """
        h, w = a[:2].copy(), np.sin(np.outer(a[3], a[4]))
        for i in range(k):
            h = np.tanh(h @ w / 5 + h[::-1] @ w.T / 5)
        return h.sum(), x
        """,
        ((20, 33, 0), (20, 33, 2)),
    ),
    "an unselected NaN in a second derivative": (
        Run("reverse_over_reverse"),
        "return s, np.where(x > 0.1, np.sqrt(x), x)",
        SIZES,
    ),
    "a remainder by an empty array's length, in a branch that is not taken": (
        Run("program"),
        "return (y[k % n] if k > 9 else s), x",
        ((3, 2, 0), (3, 2, 1), (0, 2, 0)),
    ),
    "a run-time index into a slice, from its end or beyond it": (
        Run("program"),
        "return x[:4][int(index[0] * 0) + 2 * k - 3], x",
        SIZES,
    ),
    "a negative index into a slice of a reshape that is written": (
        Run("reverse"),
        """
        for row in range(1, n):
            a += a.ravel()[:n][index[row]]
        return s, y
        """,
        ((3, 2, 565),),
    ),
    "a loop that adds one of several results of a branch": (
        Run("reverse", "flattened"),
        """
        total = 0.0
        for v in x:
            if v > 0:
                continue
            total += np.sin(s)
        return total, y
        """,
        SIZES,
    ),
    "an extent that the adjoint of a call would compute again": (
        Run("reverse", "flattened", keeps_calls=True),
        """
        w = np.sin(np.arange(n * m * m) + s).reshape(n, m, m).sum(axis=0)
        total = 0.0
        for _ in x:
            total += w.max(axis=0) @ x
        return total, n
        """,
        ((0, 2, 825), (0, 2, 236), (3, 3, 776)),
    ),
}


def case_with(run, body, sizes):
    head = "import numpy as np\nimport ad_compiler as ad\ndef program(x, y, a, s, index, k):\n"
    lines = f"n, m = a.shape\n{textwrap.dedent(body).strip()}\n"
    return Case(head + textwrap.indent(lines, "    "), sizes, (run,))


@pytest.mark.parametrize("name", FOUND)
def test_the_result_is_right(name):
    verdict = judge(case := case_with(*FOUND[name]))
    assert verdict.outcome == "clean", report(case, verdict)


def test_a_write_through_a_reshape_that_numpy_copies_is_refused():
    body = """
    b = a.T * 2
    b.reshape(-1)[0] = s
    return b.sum(), x
    """
    verdict = judge(case_with(Run("program"), body, SIZES))
    assert (verdict.outcome, ".copy()" in verdict.detail) == ("refused", True)
