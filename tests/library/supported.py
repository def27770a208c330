"""Run this file to write docs/supported.md from the compiler's own tables."""

import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

from ad_compiler.library.numpy.registry import IMPLEMENTATIONS

PAGE = Path(__file__).parents[2] / "docs" / "supported.md"

INTRODUCTION = """\
# Supported NumPy, SciPy and math

<!-- Generated: edit and run tests/library/supported.py. -->

Compiled code may call the functions on this page. Each gives NumPy's value, dtype and aliasing,
raises NumPy's errors, and has derivatives of every order. An argument that is not listed raises
`CompileError` with its name. Another function of NumPy, SciPy or `math` works if all its arguments
are constants or sizes: it then runs once, at compile time. Otherwise it is compiled from
its source, if it has any.
[language.md](language.md) covers statements, built-in functions and iterators.

## Arrays

| Topic | What works |
|---|---|
| Dtypes | `bool`, `int8` to `int64`, `uint8` to `uint64`, `float16`, `float32`, `float64`, [`complex64`, `complex128`](complex.md). Comparing, dividing or converting a `uint64` of 2**63 or more is refused. |
| Layouts | Strided, transposed, Fortran-ordered, read-only, other byte order, 0-d, empty, NumPy scalars. |
| Operators | All of them, also in place. `shape`, `ndim`, `size` and `dtype`. |
| Indexing | Integers, slices, `None`, `...`, integer arrays and boolean masks, to read and to write. |
| Sizes | May depend on data, as in `x[x > 0]`, `np.unique` and `np.arange(n)`. The rank may not. |

## Where NumPy leaves the result open

| Function | In compiled code |
|---|---|
| `empty`, `empty_like` | Filled with zeros. |
| `sort`, `argsort`, `partition` | Always a full, stable sort. |
| `reshape`, `ravel`, `diagonal`, `ascontiguousarray` of a view with gaps | Refused if a later write would tell a view from a copy. |

## Derivatives at special points

| Function | Derivative |
|---|---|
| `abs`, `linalg.norm`, `hypot`, `std` at zero | Zero. |
| `max`, `maximum`, `clip`, `maximum.accumulate` at a tie | Shared equally. |
| `sort`, `median`, `quantile` at a tie | Goes to the element that a stable sort puts there. |
| `where`, and `where=` of a ufunc | The side that is not selected contributes zero, even if it is NaN. |
| `cumprod` with zeros | Exact. |
| `linalg.cholesky`, `linalg.eigh` | Zero for the triangle that is not read. |
| `linalg.det` of a singular matrix | Exact at every order. |
| `linalg.pinv`, `linalg.lstsq`, `polyfit` | That of the solution without the singular values that the cutoff drops. A second derivative raises `LinAlgError` unless those are negligible. |

Where `linalg.eigh` or `linalg.svd` finds values that are equal to rounding, their vectors are not
unique. What can be differentiated there depends on how they are used:

| Use | Example | Exact | Beyond that |
|---|---|---|---|
| Values alone | `sum(log(w) ** 2)`, the nuclear norm | Gradient and `hessian` | `LinAlgError` |
| Vectors alone, all those of a value alike | `V[:, :k] @ V[:, :k].T`, `U @ Vt` | First order | `LinAlgError` |
| Vectors scaled by a function of the values | `(V * f(w)) @ V.T`, `U @ diag(f(s)) @ Vt`, `(x @ V) ** 2 / w` | First order | `LinAlgError` |
| A repeated value and its vector in another way | `f(w[k]) * V[:, k]` in a loop | | `LinAlgError` |

A result that depends on which vectors were chosen has no derivative: reverse mode raises
`LinAlgError`, and forward mode holds the choice fixed. Take the values from the decomposition: those
recomputed from the vectors, as `diag(V.T @ A @ V)`, are not recognised as repeated. A second
derivative divides by the squares of the gaps, so for it values count as equal within a relative
6e-6, or 3e-4 in float32.

In the tables, names are NumPy's unless they name another module; `.sum` is a member of arrays.
"""  # noqa: E501


def _short(name):
    return name.removeprefix("numpy.").removeprefix("ndarray").replace(".__getitem__", "[...]")


def _arguments(function):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    names = [
        stars.get(p.kind, "") + p.name for p in inspect.signature(function).parameters.values()
    ]
    if (out := getattr(function, "out", None)) is not None:
        names.insert(out, "out")
    return ", ".join(names)


def _listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))


def _library_sections():
    sections = defaultdict(lambda: defaultdict(list))
    for name, function in IMPLEMENTATIONS.items():
        if re.search(r"\._[a-z]", name):  # one of SciPy's private steps
            continue
        module = inspect.unwrap(function).__module__
        module = "ad_compiler.library.numpy.special" if "scipy.special" in name else module
        module = module.replace("basics", "reshaping")
        sections[sys.modules[module].__doc__.rstrip(".")][_arguments(function)].append(_short(name))
    for title, rows in sorted(sections.items()):
        yield f"\n## {title}\n\n| Functions | Arguments |\n|---|---|\n"
        yield from sorted(f"| {_listed(names)} | `{given}` |\n" for given, names in rows.items())


def page():
    return "".join([INTRODUCTION, *_library_sections()])


if __name__ == "__main__":
    PAGE.write_text(page())
