"""Python bytecode to numba IR."""

import itertools
from typing import Any

from numba.core import bytecode, errors, interpreter, ir


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, func_ir: Any) -> Any:
        # numba's peepholes are for `with`, lists and dicts, and double the cost of this stage.
        if any(each.opname == "CALL_FUNCTION_EX" for each in self.bytecode):
            _flatten_long_calls(func_ir)
        return func_ir

    def op_UNPACK_SEQUENCE(self, inst: Any, iterable: str, stores: list[str], **_: Any) -> None:
        """There are no tuples, but Python builds one for `a, b = 0, 1` or for many targets."""
        packed = self.definitions[self.get(iterable).name][-1]
        items = packed.items if getattr(packed, "op", None) == "build_tuple" else []
        if len(items) != len(stores) or self.current_block.body.pop().value is not packed:
            raise errors.UnsupportedError("expected one value for each target", self.loc)
        for item, name in zip(items, stores, strict=True):
            self.store(item, name)


def translate(python: Any) -> Any:
    """The numba IR of a Python function."""
    identity = bytecode.FunctionIdentity.from_function(python)
    code = bytecode.ByteCode(identity)
    # Python 3.11 lists its inline caches as instructions: more of them than real ones.
    real = [each for each in code.table.values() if each.opname != "CACHE"]
    for instruction, following in itertools.pairwise(real):
        if not instruction.is_jump:
            instruction.next = following.offset
    code.labels = frozenset(code.labels)  # searched at every instruction
    return _Interpreter(identity).interpret(code)


def _flatten_long_calls(func_ir: Any) -> None:
    """Undo CPython's translation of a call with over 30 arguments: append each to a list."""
    lists: dict[str, str] = {}  # a list, its `append` method or its tuple -> the list

    def builds_arguments(statement: Any, items: dict[str, tuple[Any, ...]]) -> bool:
        value: Any = statement.value if isinstance(statement, ir.Assign) else None
        match value.op if isinstance(value, ir.Expr) else value:
            case "build_list":
                name = statement.target.name
                items[name] = tuple(value.items)
            case "getattr" if value.value.name in lists:
                name = lists[value.value.name]
            case "call" if value.func.name in lists:
                name = lists[value.func.name]
                items[name] += tuple(value.args)
            case "list_to_tuple":
                name = lists[func_ir.blocks[0].scope.get(value.info[0]).name]
            case ir.Var(name=alias) if alias in lists:
                name = lists[alias]
            case "call" if value.vararg and value.vararg.name in lists:
                arguments = list(items.pop(lists[value.vararg.name]))
                statement.value = ir.Expr.call(value.func, arguments, (), value.loc)
                return False
            case _:
                return False
        lists[statement.target.name] = name
        return True

    # From Python 3.12, each side of a conditional argument may have its own copy of the call.
    unfinished: dict[int, dict[str, tuple[Any, ...]]] = {}
    for label, block in sorted(func_ir.blocks.items()):
        items = dict(unfinished.get(label, {}))
        block.body = [each for each in block.body if not builds_arguments(each, items)]
        unfinished |= dict.fromkeys(block.terminator.get_targets(), items)
