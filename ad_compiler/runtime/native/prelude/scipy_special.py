"""The kernels of `scipy.special`, which a module calls by names such as `scipy_jv_dd`.

The last word has a letter for each parameter: `d` is a double, `l` an integer, and `p` a place for
a result. In place of those, a call gives the number of the result that it wants.
"""

import re

from ..compiler.builder import Builder, literal
from ..compiler.functions import Builtin, External
from ..compiler.types import I64, Overload, Ptr, Type, Value, f64, i64

_NAME = re.compile(r"\bscipy_(\w+)_([dl]+)(p*)\b")


def _kernel(name: str, inputs: str, outputs: str) -> Builtin:
    # Cython adds a flag and a pointer to the options, or only the flag. Both may be zero.
    hidden = [Ptr[f64]] * len(outputs) or [i64] * (1 + name.startswith("spherical"))
    parameters = [f64 if code == "d" else i64 for code in inputs]
    symbol = f"scipy:cython_special:{name}.{inputs}{outputs}"
    external = External(symbol, None if outputs else f64, *parameters, *hidden)

    def emit(builder: Builder, *values: Value) -> Value:
        if not outputs:
            return external.emit(builder, *values, *[I64(0)] * len(hidden))
        places = [builder.slot(f64.storage) for _ in outputs]
        external.emit(builder, *values[:-1], *places)
        return builder.load(places[literal(values[-1])], typ=f64.storage)

    def rule(*arguments: Type) -> Overload | None:
        wanted = tuple(each.register for each in parameters + [i64] * bool(outputs))
        return Overload(f64.register, emit) if arguments == wanted else None

    return Builtin(name, rule)


def kernels_called_in(source: str) -> dict[str, Builtin]:
    return {found[0]: _kernel(*found.groups()) for found in _NAME.finditer(source)}
