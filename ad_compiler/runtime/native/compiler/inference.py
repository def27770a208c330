"""Give every variable of numba IR its one type, and every operation its overload."""

from typing import Any, NamedTuple

from numba.core import errors, ir, typeinfer, types
from numba.core.typing.templates import Signature

from .frontend import translate
from .functions import Function
from .operators import OPERATORS
from .types import Callee, Element, Overload, Static, Type, bool1, float64, int64, void

_LITERAL_TYPES = {bool: bool1, int: int64, float: float64, type(None): void}


class TypedFunction(NamedTuple):
    func_ir: Any
    typemap: dict[str, Type]
    calltypes: dict[Any, "ResolvedCall"]


class ResolvedCall(Signature):
    """A signature that carries its implementation, so that lowering looks nothing up."""

    def __init__(self, overload: Overload, arguments: tuple[Type, ...]) -> None:
        super().__init__(overload.result, arguments, None)
        self.emit = overload.emit


class TypingContext:
    """The questions that numba's constraints ask. Nothing converts implicitly."""

    def __init__(self) -> None:
        self._statics: dict[int, Static] = {}
        self._calls: dict[tuple[Any, ...], ResolvedCall] = {}

    def resolve_value_type(self, value: Any) -> Type:
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise errors.TypingError(f"{value} does not fit in i64")
        if type(value) in _LITERAL_TYPES:
            return _LITERAL_TYPES[type(value)]
        if id(value) not in self._statics:
            self._statics[id(value)] = Static(value)
        return self._statics[id(value)]

    def resolve_function_type(self, callee: Any, arguments: Any, keywords: Any) -> ResolvedCall:
        key = (callee, *arguments)
        if (call := self._calls.get(key)) is None:
            call = self._calls[key] = _resolve(callee, tuple(arguments))
        return call

    def resolve_setitem(self, *arguments: Type) -> ResolvedCall:
        return self.resolve_function_type("setitem", arguments, None)

    def can_convert(self, source: Type, target: Type) -> None:
        return None

    def unify_pairs(self, first: Type, second: Type) -> Type:
        return first if first is second else None


def _resolve(callee: Any, arguments: tuple[Type, ...]) -> ResolvedCall:
    value = callee.value if isinstance(callee, Static) else callee
    target = value if isinstance(value, Callee) else OPERATORS.get(value)
    overload = target and target.resolve(*arguments)
    if not overload:
        name = target.name if target else getattr(value, "__name__", value)
        raise errors.TypingError(f"no {name}({', '.join(map(str, arguments))})")
    return ResolvedCall(overload, arguments)


class _Inferer(typeinfer.TypeInferer):
    """numba's constraints, each solved once: definitions precede uses and types never widen."""

    def typeof_const(self, inst: Any, target: Any, const: Any) -> None:
        self.add_type(target.name, self.context.resolve_value_type(const), inst.loc)

    def typeof_global(self, inst: Any, target: Any, gvar: Any) -> None:
        if gvar.value is ir.UNDEFINED:
            raise errors.TypingError(f"name {gvar.name!r} is not defined")
        self.typeof_const(inst, target, gvar.value)

    def resolve_call(self, fnty: Any, pos_args: Any, kw_args: Any) -> ResolvedCall:
        return self.context.resolve_function_type(fnty, pos_args, kw_args)

    def solve(self, statement: Any) -> None:
        pending = self.constraints.constraints
        self.constrain_statement(statement)
        while pending:
            pending.pop()(self)


def infer(function: Function, real: Element | None) -> TypedFunction:
    """Translate and type one specialisation of a function."""
    prototype = function.prototype(real)
    statement = None
    try:
        func_ir = translate(
            function.tree, function.python.__code__.co_filename, function.names(real)
        )
        inferer = _Inferer(TypingContext(), func_ir, warnings=None)
        for index, name in enumerate(func_ir.arg_names):
            inferer.seed_argument(name, index, prototype.parameters[index])
        inferer.seed_return(prototype.result)
        for block in inferer.blocks.values():
            for statement in block.body:
                inferer.solve(statement)
    except errors.NumbaError as error:
        location = statement.loc if statement else getattr(error, "loc", None)
        message = str(getattr(error, "msg", error)).partition("\n")[0]
        raise function.error(message, location and location.line) from error
    typemap = {name: variable.type or types.unknown for name, variable in inferer.typevars.items()}
    calltypes = {call: constraint.get_call_signature() for call, constraint in inferer.calls}
    return TypedFunction(func_ir, typemap, calltypes)
