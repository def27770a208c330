"""The one table behind `ops.add`, `ops.Add()` and `Tensor.add`.

An entry is a function. Its annotations say which arguments are turned into Tensors first, so it
may be given ndarrays, lists and numbers, and still returns Tensors.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from ad_compiler.frontend.state.protocols import form
from ad_compiler.library.conversion import asarray
from ad_compiler.library.shapes import reshape
from ad_compiler.ops.lists import RunTimeList, pass_run_time_lists
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Array, Kind, member
from ad_compiler.tracer.staging import kind_of, require

Function = Callable[..., Any]
Variable = Any  # a Parameter or Tensor that is written in place
Scalar = Any  # a number, or a Tensor of one element
Exported = TypeVar("Exported")

EXPORTS: dict[str, Any] = {}  # all that `ops` offers, by name


def tensor(value: Any) -> Any:
    return asarray(value, Kind.TENSOR)


def operand(value: Any) -> Any:
    """A number stays one, so that it takes the dtype of the Tensor that it meets."""
    return value if kind_of(value) <= Kind.SCALAR else tensor(value)


def operands(*values: Any) -> list[Any]:
    """Arguments of an element-wise function, at least one of them a Tensor."""
    only_numbers = all(kind_of(value) <= Kind.SCALAR for value in values)
    return list(map(tensor if only_numbers else operand, values))


def rebuilt(sequence: Any, items: list[Any]) -> Any:
    """A list, a tuple or a named tuple like `sequence`, of `items`."""
    return getattr(sequence, "_make", type(sequence))(items)


def _variable(value: Any) -> Any:
    if not isinstance(value, Array) or value.kind is not Kind.TENSOR:
        raise TypeError("only a Parameter or a Tensor can be written in place")
    return value


def _scalar(value: Any) -> Any:
    return value if value is None or kind_of(value) <= Kind.SCALAR else reshape(tensor(value), ())


def _tensors(values: Any) -> Any:
    if isinstance(values, RunTimeList):
        return values
    if not isinstance(values, list | tuple):
        raise TypeError("expected a tuple or a list of Tensors")
    return list(map(tensor, values))


def _optional(convert: Function) -> Function:
    return lambda value: None if value is None else convert(value)


_CONVERSIONS: dict[str, Function] = {
    "Tensor": tensor,
    "Tensor | None": _optional(tensor),
    "Tensor | float": operand,
    "Tensor | float | None": _optional(operand),
    "Sequence[Tensor]": _tensors,
    "Variable": _variable,
    "Scalar": _scalar,
}

# MindSpore spells these keywords differently from one function or release to the next.
_SYNONYMS = (
    {"axis", "dim", "dims"},
    {"keepdims", "keep_dims", "keepdim"},
    {"input", "x", "input_x", "dividend"},
    {"other", "y", "divisor"},
    {"shape", "size"},
    {"shift", "shifts"},
    {"tensors", "inputs"},
    {"axis0", "dim0"},
    {"axis1", "dim1"},
    {"axis2", "dim2"},
    {"split_size", "split_size_or_sections"},
)


# The topics whose formulas would mean nothing for complex numbers.
_ONLY_REAL = """activations attention collectives counting division extremes losses margins
    normalization ordering random recurrent resizing special updates volumes windows boxes"""


def _is_complex(value: Any) -> bool:
    return isinstance(value, Array) and value.dtype.kind == "c"


def converting(definition: Function) -> Function:
    parameters = inspect.signature(definition).parameters
    conversions = {
        name: _CONVERSIONS.get(getattr(p.annotation, "__name__", p.annotation))
        for name, p in parameters.items()
    }
    positional = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_position = [
        (k, convert) for k, name in enumerate(positional) if (convert := conversions[name])
    ]
    spellings = {
        other: name
        for group in _SYNONYMS
        for name in group & parameters.keys()
        for other in group - parameters.keys()
    }

    takes_complex = definition.__module__.rpartition(".")[2] not in _ONLY_REAL.split()

    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        values, keywords = list(args), {}
        for position, convert in by_position:
            if position < len(values):
                values[position] = convert(values[position])
        for spelling, value in kwargs.items():
            name = spellings.get(spelling, spelling)
            if name in keywords:
                raise TypeError(f"{definition.__name__}() got multiple values for {name!r}")
            conversion = conversions.get(name)
            keywords[name] = conversion(value) if conversion else value
        if not takes_complex and any(_is_complex(x) for x in (*values, *keywords.values())):
            raise TypeError(f"`{definition.__name__}` does not take complex numbers")
        return definition(*values, **keywords)

    if _tensors in conversions.values():
        pass_run_time_lists(call)
    return call


class Primitive:
    """An operator: made with its attributes, then called with its inputs. It never changes."""

    _function: ClassVar[Function]
    _signature: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            attributes = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            remedy = "an operator is made with its attributes, then called with its inputs"
            raise TypeError(f"{self.name}{self._signature}: {error}; {remedy}") from None
        attributes.apply_defaults()
        vars(self).update(attributes.arguments)

    def __call__(self, *inputs: Any, **named_inputs: Any) -> Any:
        return self._function(*inputs, **named_inputs, **vars(self))

    @property
    def name(self) -> str:
        return type(self).__name__

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """A hint for MindSpore's compiler, unless it names one of the operator's attributes."""
        if name in vars(self) and vars(self)[name] != value:
            setattr(self, name, value)
        return self

    def shard(self, *strategies: Any, **named_strategies: Any) -> Self:
        """How to spread or to place an operator, or when to run it again, changes no result."""
        return self

    set_device = recompute = set_prim_instance_name = set_stage = place = shard

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"an operator cannot be changed; make a new {self.name}")

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


@form(Primitive.__call__)
def _call_operator(machine: Any, operator: Primitive, /, *inputs: Any, **named: Any) -> Any:
    """By way of the frontend, since the function may have a form of its own."""
    return machine.call(operator._function, inputs, dict(**named, **vars(operator)))


def export(value: Exported, *names: str) -> Exported:
    """Offer `value` in `ops` under `names`, or else under its own name."""
    for name in names or (getattr(value, "__name__", ""),):
        assert name not in EXPORTS, f"ops.{name} is defined twice"
        EXPORTS[name] = value
    return value


def operator_class(name: str, function: Function) -> type[Primitive]:
    attributes = [
        p.replace(kind=p.POSITIONAL_OR_KEYWORD, annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.kind is p.KEYWORD_ONLY
    ]
    namespace = {
        "__doc__": function.__doc__,
        "__module__": "ad_compiler.ops",
        "_function": staticmethod(function),
        "_signature": inspect.Signature(attributes),
    }
    return type(name, (Primitive,), namespace)


def define(names: str, definition: Function) -> Function:
    """Enter a function under each of `names`, and return it.

    `add` is a function of `ops`, `.add` a Tensor method, and `[.]add` both. `Add` is an operator
    class, whose attributes are the function's keyword-only parameters.
    """
    definition.__name__ = definition.__qualname__ = names.split()[0].lstrip("[.]")
    function = converting(definition)
    for name in names.split():
        bare = name.lstrip("[.]")
        if bare != name:
            member(bare, tensor=True)(function)
            if not hasattr(Tensor, bare):
                setattr(Tensor, bare, function)
        if not name.startswith("."):
            export(operator_class(bare, function) if bare[0].isupper() else function, bare)
    if homes := [name for name in names.replace("[.]", "").split() if name[0].islower()]:
        # Pickle finds a function by these, and a Cell may hold one as its activation.
        function.__module__, function.__qualname__ = "ad_compiler.ops", homes[0]
    return function


def operation(names: str) -> Callable[[Function], Function]:
    """`define`, as a decorator."""
    return functools.partial(define, names)


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse an option by name."""
    if value not in choices:
        *allowed, given = (repr(x) if isinstance(x, str) else str(x) for x in (*choices, value))
        raise ValueError(f"{name} must be {' or '.join(allowed)}, not {given}")


def require_positive(name: str, value: Any) -> None:
    require(value > 0, ValueError, f"{name} must be positive", implicit=False)


def require_fraction(name: str, value: Any) -> None:
    inside = (value >= 0) & (value <= 1)
    require(inside, ValueError, f"{name} must lie between 0 and 1", implicit=False)


export(Primitive)
