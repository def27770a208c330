"""The IR as text. Variables are numbered in order of appearance, so equal blocks print alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import OPTIONAL, Block, Const, Node, Var
from ad_compiler.ir.types import Type


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Var, str] = {}
        self.taken: set[str] = set()

    def name(self, var: Var) -> str:
        if var not in self.names:
            own, number = var.name.lstrip(OPTIONAL), len(self.names)
            own = f"{own}.{number}" if own in self.taken else own
            self.taken.update([own] * bool(own))
            self.names[var] = f"%{own or number}"
        return self.names[var]

    def text(self, thing: Any) -> str:
        if isinstance(thing, Var):
            return self.name(thing)
        if isinstance(thing, Const):
            return repr(thing.value)
        if isinstance(thing, sizes.Size):
            return sizes.spell(thing, self.name)
        if isinstance(thing, Type):
            extents = ", ".join(map(self.text, thing.shape))
            return repr(thing.with_shape(())) + f"[{extents}]" * bool(extents)
        if isinstance(thing, tuple | list):
            kind = type(thing).__name__ * hasattr(thing, "_fields")
            return f"{kind}({', '.join(map(self.text, thing))})"
        return str(getattr(thing, "name", thing))

    def declared(self, variables: Sequence[Var]) -> str:
        return ", ".join(f"{self.name(var)}: {self.text(var.type)}" for var in variables)

    def header(self, node: Node) -> str:
        attrs = (f"{key}={self.text(value)}" for key, value in node.attrs.items())
        arguments = ", ".join([*map(self.text, node.operands), *attrs])
        return f"{self.declared(node.results)}{' = ' * bool(node.results)}{node.op}({arguments})"

    def lines(self, block: Block) -> Iterator[str]:
        yield f"block({self.declared(block.params)}):"
        for node in block.nodes:
            yield f"  {self.header(node)}"
            yield from (f"    {line}" for region in node.regions for line in self.lines(region))
        yield f"  yield {', '.join(map(self.text, block.results))}".rstrip()


def header(node: Node) -> str:
    return _Printer().header(node)


def show(block: Block) -> str:
    return "\n".join(_Printer().lines(block))
