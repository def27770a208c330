"""A syntax tree of the pointer language to numba IR.

numba's own way there is through bytecode, which takes several times as long.
"""

import ast
import builtins
import operator
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from numba.core import errors, ir

_OPERATORS: dict[Any, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Is: "is_", ast.IsNot: "is_not", ast.In: "contains", ast.NotIn: "contains"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not_"},
}


def _function_of(op: ast.AST) -> Any:
    return getattr(operator, _OPERATORS[type(op)])


def _literal(node: ast.expr) -> Any:
    """The value of arithmetic on literals, or else None."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(op, operand) if (value := _literal(operand)) is not None:
            return _function_of(op)(value)
        case ast.BinOp(left, op, right) if (b := _literal(right)) and (a := _literal(left)):
            return _function_of(op)(a, b)
    return None


class _Translator:
    """Blocks are numbered in the order of the text, so a jump to a smaller label closes a loop."""

    def __init__(self, tree: ast.FunctionDef, filename: str, names: Mapping[str, Any]) -> None:
        self.filename, self.names = filename, names
        self.loc = ir.Loc(filename, tree.lineno)
        self.scope = ir.Scope(None, self.loc)
        self.parameters = [argument.arg for argument in tree.args.args]
        self.variables = {name: ir.Var(self.scope, name, self.loc) for name in self.parameters}
        self.blocks: dict[int, ir.Block] = {}
        self.count = 0
        self.loops: list[tuple[int, list[ir.Jump]]] = []  # the head and the breaks of each
        self.known: dict[Any, ir.Var] = {}  # the constants and globals of the present block
        self.body: list[Any] | None = None  # None where no path leads
        self.begin([None])
        for index, (name, variable) in enumerate(self.variables.items()):
            self.assign(ir.Arg(name, index, self.loc), variable)
        self.statements(tree.body)
        self.statement(ast.Return(None, lineno=tree.body[-1].lineno))

    def begin(self, jumps: Sequence[Any]) -> int:
        """Start a block, to which these jumps lead. Each is a terminator and one of its fields."""
        self.body, self.known, label = None, {}, len(self.blocks)
        if jumps:
            self.blocks[label] = ir.Block(self.scope, self.loc)
            self.body = self.blocks[label].body
        for terminator, field in filter(None, jumps):
            setattr(terminator, field, label)
        return label

    def end(self, terminator: Any) -> Any:
        assert self.body is not None
        self.body.append(terminator)
        self.body = None
        return terminator

    def jump(self, target: int = -1) -> list[Any]:
        return [] if self.body is None else [(self.end(ir.Jump(target, self.loc)), "target")]

    def assign(self, value: Any, target: ir.Var | None = None) -> ir.Var:
        assert self.body is not None
        self.count += 1
        target = target or ir.Var(self.scope, f"${self.count}", self.loc)
        self.body.append(ir.Assign(value, target, self.loc))
        return target

    def fork(self, flag: ir.Var) -> list[Any]:
        """Go on where the flag holds. Gives the jump that is taken where it does not."""
        branch = self.end(ir.Branch(flag, -1, -1, self.loc))
        self.begin([(branch, "truebr")])
        return [(branch, "falsebr")]

    def test(self, node: ast.expr) -> list[Any]:
        """As `fork`."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [jump for value in node.values for jump in self.test(value)]
        return [] if _literal(node) is True else self.fork(self.truth(self.variable(node)))

    def truth(self, value: ir.Var) -> ir.Var:
        return self.assign(ir.Expr.call(self.constant(bool, "bool"), [value], (), self.loc))

    def constant(self, value: Any, name: str = "") -> ir.Var:
        key = name or (type(value), repr(value))
        if key not in self.known:
            made = ir.Global(name, value, self.loc) if name else ir.Const(value, self.loc)
            self.known[key] = self.assign(made)
        return self.known[key]

    def variable(self, node: ast.expr) -> ir.Var:
        value = self.expression(node)
        return value if isinstance(value, ir.Var) else self.assign(value)

    def expression(self, node: ast.expr) -> Any:
        loc = self.loc
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name):
                default = getattr(builtins, name, ir.UNDEFINED)
                return self.constant(self.names.get(name, default), name)
            case ast.Call(function, arguments, []):
                return ir.Expr.call(
                    self.variable(function), [*map(self.variable, arguments)], (), loc
                )
            case ast.Call():
                raise errors.UnsupportedError("keyword arguments are not supported", loc)
            case _ if isinstance(node, ast.Constant) or _literal(node) is not None:
                return self.constant(_literal(node))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return ir.Expr.binop(
                    _function_of(op), self.variable(left), self.variable(right), loc
                )
            case ast.UnaryOp(op, operand):
                return ir.Expr.unary(_function_of(op), self.variable(operand), loc)
            case ast.Subscript(pointer, index):
                return ir.Expr.getitem(self.variable(pointer), self.variable(index), loc)
            case ast.IfExp(test, then, otherwise):
                failing = self.test(test)
                result, done = self.assign(self.expression(then)), self.jump()
                self.begin(failing)
                if failing:
                    self.assign(self.expression(otherwise), result)
                self.begin(done + self.jump())
                return result
            case ast.BoolOp(op, [first, *others]):
                return self.short_circuit(op, first, others)
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                tests = [ast.Compare(a, [op], [b]) for a, op, b in pairs]
                return self.short_circuit(ast.And(), tests[0], tests[1:])
        raise errors.UnsupportedError(f"unsupported expression: {type(node).__name__}", loc)

    def short_circuit(self, op: ast.boolop, first: ast.expr, others: Sequence[ast.expr]) -> ir.Var:
        result, done = self.assign(self.expression(first)), []
        for value in others:
            flag = self.truth(result)
            if isinstance(op, ast.Or):
                flag = self.assign(ir.Expr.unary(operator.not_, flag, self.loc))
            done += self.fork(flag)
            self.assign(self.expression(value), result)
        self.begin(done + self.jump())
        return result

    def store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            if target.id not in self.variables:
                self.variables[target.id] = ir.Var(self.scope, target.id, self.loc)
            self.assign(value, self.variables[target.id])
        elif isinstance(target, ast.Subscript):
            value = value if isinstance(value, ir.Var) else self.assign(value)
            pointer, index = self.variable(target.value), self.variable(target.slice)
            self.body.append(ir.SetItem(pointer, index, value, self.loc))  # type: ignore[union-attr]
        else:
            raise errors.UnsupportedError("expected one value for each target", self.loc)

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        if self.body is None:
            return
        loc = self.loc = ir.Loc(self.filename, node.lineno)
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                copies = [self.assign(self.expression(value)) for value in values]
                for target, copy in zip(targets, copies, strict=True):
                    self.store(target, copy)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self.store(target, self.expression(value))
            case ast.Assign(targets, value):
                copy = self.assign(self.expression(value))
                for target in targets:
                    self.store(target, copy)
            case ast.AugAssign(target, op, value):
                self.store(target, self.expression(ast.BinOp(target, op, value)))
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.variable(value)
            case ast.Return(returned):
                result = self.variable(returned or ast.Constant(None))
                self.end(ir.Return(self.assign(ir.Expr.cast(result, loc)), loc))
            case ast.If(test, then, otherwise):
                failing = self.test(test)
                self.statements(then)
                done = self.jump()
                if otherwise:
                    self.begin(failing)
                    self.statements(otherwise)
                    failing = self.jump()
                self.begin(done + failing)
            case ast.While(test, body, []):
                head = self.begin(self.jump())
                self.loop(head, self.test(test), body)
            case ast.For(target, space, body, []):
                iterator = self.assign(ir.Expr.getiter(self.variable(space), loc))
                head = self.begin(self.jump())
                step = self.assign(ir.Expr.iternext(iterator, loc))
                index = self.assign(ir.Expr.pair_first(step, loc))
                leaving = self.fork(self.assign(ir.Expr.pair_second(step, loc)))
                self.store(target, index)
                self.loop(head, leaving, body)
            case ast.Break():
                self.loops[-1][1].extend(self.jump())
            case ast.Continue():
                self.jump(self.loops[-1][0])
            case _:
                raise errors.UnsupportedError("unsupported statement", loc)

    def loop(self, head: int, leaving: list[Any], body: Sequence[ast.stmt]) -> None:
        self.loops.append((head, leaving))
        self.statements(body)
        self.jump(head)
        self.begin(self.loops.pop()[1])


def translate(tree: ast.FunctionDef, filename: str, names: Mapping[str, Any]) -> Any:
    """As much of numba's `FunctionIR` as its type inference and its lowering read."""
    done = _Translator(tree, filename, names)
    return SimpleNamespace(
        blocks=done.blocks,
        arg_names=done.parameters,
        loc=ir.Loc(filename, tree.lineno),
        generator_info=None,
        func_id=SimpleNamespace(func_name=tree.name, func_qualname=tree.name, is_generator=False),
    )
