"""Making a primitive of one of SciPy's kernels. They all compute in float64."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.complexes import conjugate
from ad_compiler.primitives.core import LETTERS, Primitive, Term
from ad_compiler.primitives.routines import Tangents, host_routine, plus

# slope(result, *operands) is the derivative by one operand. In its place, a string names an operand
# for which there is no rule, and None stands for a derivative of zero.
Slope = Callable[..., Term] | str | None

_COST = 200


def _partial(name: str, slope: Slope) -> ew.Partial:
    def refuse(d: Term, *_: Term) -> NoReturn:
        raise CompileError(
            f"`scipy.special.{name}` cannot be differentiated by {slope}",
            "Keep that argument out of the gradient, or give a rule with `ad.custom_vjp`.",
            d.builder.origin,
        )

    return (lambda d, *terms: d * slope(*terms)) if callable(slope) else refuse if slope else None


def kernel(
    name: str,
    *slopes: Slope,
    codes: str = "",
    output: int | None = None,
    native: str = "{}",
) -> Primitive:
    """An element-wise primitive, which fuses into loops.

    `codes` has a letter for each parameter of the kernel, as `prelude/scipy_special.py` explains;
    by default they are all doubles. Further operands exist only for their slopes. `output` chooses
    among several results, and `native` is a text around the call in a loop.
    """
    codes = codes or "d" * len(slopes)
    given = [(x, code) for x, code in zip(LETTERS, codes, strict=False) if code != "p"]
    for_numpy = [f"np.int64({x})" if code == "l" else x for x, code in given]
    for_loops = [f"i64({x})" if code == "l" else x for x, code in given]
    chosen = [] if output is None else [str(output)]
    return ew.define(
        ".".join(["scipy.special", name, *chosen, *["whole"] * ("l" in codes)]),
        f"special.{name}({', '.join(for_numpy)}){''.join(f'[{k}]' for k in chosen)}",
        native.format(f"scipy_{name}_{codes}({', '.join(for_loops + chosen)})"),
        *(_partial(name, slope) for slope in slopes),
        cost=_COST,
        noun=name,
    )


def on_host(name: str, python: str, slopes: Sequence[Slope] = (), variant: str = "") -> Primitive:
    """As `kernel`, for a function that native code cannot call. Python runs it on whole arrays.

    The result has the dtype of the last operand. If that is complex, the function is holomorphic.
    """

    def conjugated(slope: Slope) -> Slope:
        return (lambda *terms: conjugate(slope(*terms))) if callable(slope) else slope

    partials = [_partial(name, slope) for slope in slopes]
    adjoints = [_partial(name, conjugated(slope)) for slope in slopes]

    def infer(*types: Type) -> Type:
        return Type(types[-1].dtype, ew.broadcast_shapes(*(each.shape for each in types)))

    def vjp(position: int, d: Term, y: Term, *operands: Term) -> Term | None:
        partial = adjoints[position]
        return partial and partial(d, y, *operands).sum_to(operands[position].shape)

    def jvp(tangents: Tangents, y: Term, *operands: Term) -> Term | None:
        pairs = zip(partials, tangents, strict=True)
        return functools.reduce(plus, [f(t, y, *operands) for f, t in pairs if f and t], None)

    rules: dict[str, Any] = {"vjp": vjp, "jvp": jvp} if slopes else {}
    full_name = f"scipy.special.{name}.{variant}".rstrip(".")
    return host_routine(full_name, python, _COST, infer=infer, noun=name, **rules)
