"""Evaluating expressions, and reading and writing names."""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
import re
import sys
from collections.abc import Sequence
from typing import Any

import gast

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel import (
    attributes,
    iteration,
    lists,
    methods,
    operators,
    subscripts,
    text,
)
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.datamodel.identity import is_same
from ad_compiler.frontend.guards.inputs import is_package_object
from ad_compiler.frontend.source import scoping
from ad_compiler.frontend.source.elif_chains import RUN
from ad_compiler.frontend.source.sources import Definition
from ad_compiler.frontend.state.values import (
    UNBOUND,
    AttributeView,
    Closure,
    KeptAttributes,
    Scope,
    grown,
    is_numpys,
)
from ad_compiler.frontend.stdlib import iterators
from ad_compiler.frontend.syntax import activations
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import WITH, Var
from ad_compiler.ir.origin import Activation, CompileError, Origin
from ad_compiler.ir.types import BOOL, is_floating
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

OPERATOR_NAMES = {
    **{gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv"},
    **{gast.FloorDiv: "floordiv", gast.Mod: "mod", gast.Pow: "pow", gast.MatMult: "matmul"},
    **{gast.BitAnd: "and_", gast.BitOr: "or_", gast.BitXor: "xor"},
    **{gast.LShift: "lshift", gast.RShift: "rshift"},
    **{gast.Lt: "lt", gast.LtE: "le", gast.Gt: "gt", gast.GtE: "ge"},
    **{gast.Eq: "eq", gast.NotEq: "ne", gast.USub: "neg", gast.UAdd: "pos", gast.Invert: "invert"},
}

# What to write in place of syntax that is not compiled.
_VAGUE_NAMES = ("x", "y", "input", "value", "item", "result", "gradient")
_UNSUPPORTED = {
    gast.TryStar: ("`except*`", "Use `except`."),
    gast.ClassDef: ("a class definition", "Define the class outside the compiled function."),
    gast.AsyncFunctionDef: ("`async def`", "Use a plain function."),
    gast.Await: ("`await`", "Await the value outside and pass it in."),
    gast.Yield: ("the value of a `yield`", "Use `yield` as a statement."),
    gast.YieldFrom: ("the value of a `yield from`", "Use `yield from` as a statement."),
}
_VISITORS = {x: f"visit_{name}" for name, x in vars(gast).items() if isinstance(x, type)}
_MAKE_LISTS = frozenset([gast.List, gast.ListComp, gast.BinOp, gast.Call, gast.Subscript])


class Evaluator:
    """One call of one function."""

    def __init__(
        self, machine: Machine, definition: Definition, scope: Scope, caller: Origin | None
    ) -> None:
        self.machine, self.definition, self.scope, self.caller = machine, definition, scope, caller
        self.variables = scope.variables
        self.analysis = scoping.analyse(definition.node)
        self.is_internal = is_package_object(scope.function)
        self.activation: Activation | None = None
        self.indices: dict[str, None] = {}  # the targets of its `for` loops so far
        self._origins: dict[int, Origin] = {}

    def at(self, node: Any) -> None:
        """Attribute what is emitted from here on to the line of `node`."""
        if node.lineno not in self._origins:
            origin = self.definition.origin(node.lineno, self.caller, self.activation)
            self._origins[node.lineno] = origin
        self.machine.builder.origin = self._origins[node.lineno]

    def visit(self, node: Any) -> Any:
        method = getattr(self, _VISITORS.get(type(node), ""), None)
        if method is None:
            what, remedy = _UNSUPPORTED.get(
                type(node), (f"`{type(node).__name__}`", "Move it outside.")
            )
            raise CompileError(f"{what} cannot be compiled", remedy)
        start, value = sizes.now(), method(node)
        machine = self.machine
        if not self.is_internal:
            self._note(value, node, start)
        if (
            type(value) is list
            and type(node) in _MAKE_LISTS
            and (machine.heap.birth(value) or 0) > start
            and id(value) not in machine.makers
        ):
            lists.made_by(machine, value, (node, self.caller))
        return value

    def _note(self, value: Any, node: Any, start: int) -> None:
        """What an expression of the user's tells about its value."""
        machine, var = self.machine, value.operand if isinstance(value, Staged) else None
        if type(var) is Var and var.serial > start and type(node) is not gast.Name:
            var.meaning = self._meaning(node)  # a caller's words replace its callee's
        if isinstance(value, float) and type(node) is not gast.Constant:
            self._name_constant(value, node)
        if machine.numpy_used_at is None and is_numpys(value):
            origin = machine.builder.origin
            machine.numpy_used_at = origin if origin and not origin.internal else None

    def _meaning(self, node: Any) -> str:
        """Its text, with the indices of the unrolled loops that it mentions."""
        text = self.definition.excerpt(node)
        words = set(re.findall(r"\w+", text)) if self.indices else ()
        known = ((name, self.variables.get(name)) for name in self.indices if name in words)
        values = " and ".join(f"{name} = {value}" for name, value in known if type(value) is int)
        return f"{text}{WITH}{values}" if values else text

    def _name_constant(self, value: float, node: Any) -> None:
        """A name says more than the expression that it was assigned."""
        is_literal = isinstance(node, gast.UnaryOp) and isinstance(node.operand, gast.Constant)
        is_name = isinstance(node, gast.Name | gast.Attribute)
        known = self.machine.constant_names.get(value, "")
        if not is_literal and (not known or (is_name and not known.isidentifier())):
            self.machine.constant_names[float(value)] = self.definition.excerpt(node)

    def _scope_of(self, name: str) -> Scope | None:
        scope: Scope | None = None if name in self.analysis.global_names else self.scope
        while scope is not None and name not in scope.local_names:
            scope = scope.parent
        return scope

    def _cell(self, name: str) -> Any:
        return self.machine.inputs.cell_of(self.scope.function, name)

    def load(self, name: str) -> Any:
        machine, function = self.machine, self.scope.function
        if scope := self._scope_of(name):
            message = (
                f"cannot access local variable {name!r} where it is not associated with a value"
            )
            held = scope.variables.get(name, UNBOUND)
            return attributes.looked_at(
                machine, machine.without(held, UNBOUND, UnboundLocalError, message)
            )
        if name in function.__code__.co_freevars:
            return attributes.get_attribute(machine, self._cell(name), "cell_contents")
        namespace, inputs = function.__globals__, machine.inputs
        if name in attributes.assigned_globals(machine, namespace):
            return attributes.get_attribute(
                machine, attributes.globals_of(machine, namespace), name
            )
        if name in namespace and self.is_internal:
            return attributes.adopt(machine, namespace[name])
        if name in namespace:
            return inputs.take(namespace[name], inputs.root(namespace).then(f"[{name!r}]", name))
        if not self.is_internal:
            inputs.require(f"{name!r} not in {inputs.constant(namespace)}")
        if not hasattr(builtins, name):
            raise NameError(f"name {name!r} is not defined")
        if self.is_internal:
            return getattr(builtins, name)
        return attributes.from_library(machine, builtins, name)

    def store(self, name: str, value: Any) -> None:
        self.suggest_name(value, name)
        if scope := self._scope_of(name):
            kept = KeptAttributes(value.owner) if type(value) is AttributeView else value
            self.machine.heap.set(scope.variables, name, kept)
        elif name in self.scope.function.__code__.co_freevars:
            store_attribute(self.machine, self._cell(name), "cell_contents", value)
        else:
            holder = attributes.globals_of(self.machine, self.scope.function.__globals__)
            store_attribute(self.machine, holder, name, value)

    def suggest_name(self, value: Any, name: str) -> None:
        """The first name that the user gives a value stays; the package's own names give way."""
        var = value.operand if isinstance(value, Staged) else None
        if isinstance(var, Var) and var not in self.machine.named_by_user and name != "_":
            if not self.is_internal:
                self.machine.named_by_user.add(var)
                var.name = name
            elif not var.name and name not in _VAGUE_NAMES:
                var.name = name

    def name_after_key(self, value: Any, key: Any) -> None:
        """What is stored under a key that could be a variable's name is known by that name."""
        text = key.value if isinstance(key, gast.Constant) else None
        is_unnamed = isinstance(value, Staged) and not getattr(value.operand, "name", "")
        if is_unnamed and isinstance(text, str) and text.isidentifier():
            self.suggest_name(value, text)

    def test(self, node: Any) -> Any:
        """The truth of an expression: a bool, or a staged one."""
        if isinstance(node, gast.BoolOp):
            return self._short_circuit(node, node.values, self.test)
        return operators.truth(self.machine, self.visit(node))

    def _short_circuit(self, node: Any, operands: Sequence[Any], evaluate: Any) -> Any:
        if len(operands) == 1:
            return evaluate(operands[0])
        cut = len(operands) // 2 if len(operands) > RUN else 1  # so that branches nest less deeply
        first = self._short_circuit(node, operands[:cut], evaluate)
        rest = functools.partial(self._short_circuit, node, operands[cut:], evaluate)
        return self._unless(first, isinstance(node.op, gast.Or), rest)

    def _unless(self, first: Any, deciding: bool, rest: Any) -> Any:
        """`first` if its truth is `deciding`, and otherwise `rest()`."""
        is_flag = isinstance(first, Staged) and first.kind is Kind.PYTHON and first.dtype == BOOL
        then, otherwise = (lambda: deciding if is_flag else first, rest)[:: 1 if deciding else -1]
        return self.machine.branch(operators.truth(self.machine, first), then, otherwise)

    def _items(self, nodes: Sequence[Any]) -> list[Any]:
        items = []
        for node in nodes:
            if isinstance(node, gast.Starred):
                items += iteration.unpacked(self.machine, self.visit(node.value))
            else:
                items.append(self.visit(node))
        return items

    def closure(self, node: Any) -> Closure:
        spec = node.args
        named = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
        return Closure(
            self.definition._replace(node=node),
            self.scope,
            tuple(map(self.visit, spec.defaults)),
            {name.id: self.visit(default) for name, default in named if default is not None},
        )

    visit_Lambda = closure

    def visit_Constant(self, node: Any) -> Any:
        # As in CPython, a literal that looks like a name is one object, which `is` can tell.
        is_name = type(node.value) is str and re.fullmatch(r"\w*", node.value, re.ASCII)
        return sys.intern(node.value) if is_name else node.value

    def visit_Name(self, node: Any) -> Any:
        value = self.load(node.id)
        if type(value) is list and not self.is_internal and (state := grown(value)):
            for part in (x.operand for x in state.storage if isinstance(x.operand, Var)):
                part.name = node.id if part.name == "items" else part.name
        return value

    def visit_NamedExpr(self, node: Any) -> Any:
        self.store(node.target.id, value := self.visit(node.value))
        return value

    def visit_Attribute(self, node: Any) -> Any:
        owner = self.visit(node.value)
        return attributes.get_attribute(
            self.machine, owner, self.mangled(node.attr), self.is_internal
        )

    def mangled(self, name: str) -> str:
        if not name.startswith("__") or name.endswith("__"):
            return name
        owners = self.scope.function.__code__.co_qualname.split(".")
        pairs = itertools.pairwise(owners)
        classes = [owner for owner, inner in pairs if "<locals>" not in (owner, inner)]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def visit_Subscript(self, node: Any) -> Any:
        container = self.visit(node.value)
        item = subscripts.get_item(self.machine, container, self.visit(node.slice))
        if type(container) in (list, tuple) and type(node.value) is gast.Name:
            activations.name_storage(item, node.value.id)
        return item

    def visit_Slice(self, node: Any) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Tuple(self, node: Any) -> Any:
        return tuple(self._items(node.elts))

    def visit_List(self, node: Any) -> Any:
        return self.machine.heap.fresh(self._items(node.elts))

    def visit_Set(self, node: Any) -> Any:
        return self.machine.call(set, (self._items(node.elts),))

    def visit_Dict(self, node: Any) -> Any:
        pairs: list[Any] = []
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                pairs += methods.as_dict(self.machine, self.visit(value)).items()
            else:
                pairs.append((self.visit(key), self.visit(value)))
                self.name_after_key(pairs[-1][1], key)
        return methods.new_dict(self.machine, tuple(pairs))

    def visit_UnaryOp(self, node: Any) -> Any:
        if isinstance(node.op, gast.Not):
            return negated(self.test(node.operand))
        return operators.unary(
            self.machine, OPERATOR_NAMES[type(node.op)], self.visit(node.operand)
        )

    def visit_BinOp(self, node: Any) -> Any:
        left, right = self.visit(node.left), self.visit(node.right)
        for zero, other in ((node.right, left), (node.left, right)):
            is_float = isinstance(other, Staged) and is_floating(other.dtype)
            is_zero = isinstance(zero, gast.Constant) and repr(zero.value) in ("0", "0.0")
            if is_float and is_zero and isinstance(node.op, gast.Add):
                # It makes 0.0 of -0.0, and the optimiser would drop it as the start of a sum.
                return operators.binary(self.machine, "sub", other, -0.0)
        return operators.binary(self.machine, OPERATOR_NAMES[type(node.op)], left, right)

    def visit_BoolOp(self, node: Any) -> Any:
        return self._short_circuit(node, node.values, self.visit)

    def visit_IfExp(self, node: Any) -> Any:
        arms = (functools.partial(self.visit, arm) for arm in (node.body, node.orelse))
        return self.machine.branch(self.test(node.test), *arms)

    def visit_Compare(self, node: Any) -> Any:
        def chain(left: Any, position: int) -> Any:
            right = self.visit(node.comparators[position])
            result = self._compare(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return result
            return self._unless(result, False, lambda: chain(right, position + 1))

        return chain(self.visit(node.left), 0)

    def _compare(self, op: Any, a: Any, b: Any) -> Any:
        if type(op) in OPERATOR_NAMES:
            return operators.binary(self.machine, OPERATOR_NAMES[type(op)], a, b)
        relation = is_same if isinstance(op, gast.Is | gast.IsNot) else operators.contains
        holds = relation(self.machine, a, b)
        return negated(holds) if isinstance(op, gast.IsNot | gast.NotIn) else holds

    def visit_Call(self, node: Any) -> Any:
        callee = self.visit(node.func)
        if callee is zip and list(map(type, node.args)) == [gast.Starred]:
            callee, args = iterators.zip_starred, [self.visit(node.args[0].value)]
        else:
            args = self._items(node.args)
        if callee is super and not args:
            args = self._arguments_of_super()
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            entries = {keyword.arg: value} if keyword.arg else methods.as_dict(self.machine, value)
            if repeated := kwargs.keys() & entries.keys():
                raise TypeError(f"got multiple values for keyword argument {repeated.pop()!r}")
            kwargs.update(entries)
        return self.machine.call(callee, args, kwargs)

    def _arguments_of_super(self) -> list[Any]:
        code = self.scope.function.__code__
        if "__class__" not in code.co_freevars or not code.co_argcount:
            raise CompileError("`super()` has no class here", "Give it its two arguments.")
        cell = self.scope.function.__closure__[code.co_freevars.index("__class__")]
        return [cell.cell_contents, self.load(code.co_varnames[0])]

    def visit_JoinedStr(self, node: Any) -> Any:
        return self.machine.dispatch(
            lambda *parts: text.joined(parts), *map(self.visit, node.values)
        )

    def visit_FormattedValue(self, node: Any) -> Any:
        value = self.visit(node.value)
        spec = text.constant(self.visit(node.format_spec)) if node.format_spec else ""
        return text.formatted(
            self.machine, value, spec, chr(node.conversion) if node.conversion > 0 else None
        )

    def visit_GeneratorExp(self, node: Any) -> Any:
        machine, source = self.machine, self.visit(node.generators[0].iter)
        # A few items are simply listed, so that they may differ in type.
        if isinstance(source, range) and operator.length_hint(source) <= 4:
            source = tuple(source)
        each = scoping.as_function(node) if isinstance(node, gast.GeneratorExp) else None
        function = Closure(
            self.definition._replace(node=each or scoping.as_generator(node)), self.scope
        )
        if each is None:
            return machine.invoke(function, (source,), {})
        return iterators.mapped(
            machine, lambda item: machine.invoke(function, (item,), {}), source, function
        )

    def visit_ListComp(self, node: Any) -> Any:
        return iteration.to_list(self.machine, self.visit_GeneratorExp(node))

    def visit_SetComp(self, node: Any) -> Any:
        return self.machine.call(set, (self.visit_GeneratorExp(node),))

    def visit_DictComp(self, node: Any) -> Any:
        return self.machine.call(dict, (self.visit_GeneratorExp(node),))
