"""What the rest of a program means for the derivative of each call in it.

Whether a value is active, or may be discarded, depends on code outside its function. So the
analyses run on a copy in which every call is inlined, and each call takes its part of their
verdicts. A gradient is thus the same however a program is divided into functions. Calls that get
equal verdicts have one `Context`, and are differentiated once.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir.builder import Builder, Rewriter
from ad_compiler.ir.flow import Aliases, is_memory, summary
from ad_compiler.ir.nodes import CALL, Block, Function, Node, Operand, Var, defined
from ad_compiler.ir.origin import Origin
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.analysis.discards import Discard, Discards, find_discards
from ad_compiler.transforms.autodiff.saturation import rounding_nodes, use_rounded
from ad_compiler.transforms.autodiff.usage import is_length, traced_values
from ad_compiler.transforms.cleanup.inline import Inliner


class Verdict(NamedTuple):
    """About one active variable. The fields are those of `Discards`, and its choice of slope."""

    level: Discard
    is_absorbed: bool
    is_saturated: bool
    is_length: bool
    is_traced: bool
    is_rounded: bool


def _variables(body: Block) -> list[Var]:
    return [var for block in body.blocks() for var in defined(block)]


class Judged:
    """A copy of a block with its verdicts, in which each call has its `context` as an attribute."""

    def __init__(
        self, body: Block, verdicts: Sequence[Verdict | None], calls: Sequence[Context | None]
    ) -> None:
        self.copier = Rewriter()
        self.body = self.copier.region(body)
        pairs = zip(_variables(self.body), verdicts, strict=True)
        self.verdicts = {var: verdict for var, verdict in pairs if verdict}
        for node, context in zip(_calls(self.body), calls, strict=True):
            node.attrs["context"] = context
        use_rounded(x.node for x, verdict in self.verdicts.items() if verdict.is_rounded and x.node)

    def discards(self, activity: Activity, mapping: dict[Var, Operand]) -> Discards:
        """For the copy of `body` that `mapping` leads to."""
        verdicts: dict[Any, Verdict] = {mapping[x]: verdict for x, verdict in self.verdicts.items()}
        return Discards(
            activity,
            {var: verdict.level for var, verdict in verdicts.items() if verdict.level},
            *({var for var, verdict in verdicts.items() if verdict[k]} for k in (1, 2, 3, 4)),
        )


class Context(Judged):
    """`inputs` are the positions of the active parameters, and `outputs` of the active results.

    An active reference is an input, and is also among `changed` if the function writes to it.
    """

    def __init__(self, function: Function, *judgement: Any) -> None:
        super().__init__(function.body, *judgement)
        self.function = function
        body = self.body
        self.outputs = tuple(k for k, result in enumerate(body.results) if result in self.verdicts)
        self.sources = [param for param in body.params if param in self.verdicts]
        self.sinks = [*(body.results[k] for k in self.outputs), *filter(is_memory, self.sources)]
        self.activity = Activity(body, Aliases(body), self.sources, self.sinks)
        self.inputs = tuple(k for k, param in enumerate(body.params) if param in self.activity)
        self.changed = tuple(k for k in summary(function).changes if k in self.inputs)
        self.pairs: dict[Hashable, Any] = {}


def _calls(body: Block) -> list[Node]:
    return [node for node in body.walk() if node.op is CALL]


class _Instance(Inliner):
    """Inlines a block, and keeps what became of the variables of each call."""

    def __init__(self, builder: Builder | None = None, site: Origin | None = None) -> None:
        super().__init__(lambda node: node.op is CALL, builder, site)
        self.calls: list[tuple[Function, _Instance]] = []

    def entered(self, call: Node, site: Origin | None) -> Inliner:
        self.calls.append((call.attrs["function"], inner := _Instance(self.builder, site)))
        return inner

    def judgement(self, body: Block, verdicts: dict[Any, Verdict]) -> tuple[Any, Any]:
        own = tuple([verdicts.get(self.mapping[var]) for var in _variables(body)])
        return own, tuple([inner.context(function, verdicts) for function, inner in self.calls])

    def context(self, function: Function, verdicts: dict[Any, Verdict]) -> Context | None:
        judgement = self.judgement(function.body, verdicts)
        if judgement not in function.derived:
            context = Context(function, *judgement) if any(judgement[0]) else None
            is_active = context and (context.outputs or context.changed)
            function.derived[judgement] = context if is_active else None
        return function.derived[judgement]


def judged(
    body: Block,
    classes: Sequence[Hashable],
    inputs: Sequence[Operand],
    attrs: dict[str, Any],
    is_open: bool,
) -> Judged:
    """For the region of a `vjp` node with these `attrs`. `is_open` is as for `rounding_nodes`."""
    flat = (instance := _Instance()).region(body)
    aliases = Aliases(flat, dict(zip(flat.params, classes, strict=True)).__getitem__)
    outputs = [flat.results[k] for k in attrs["outputs"]]
    activity = Activity(flat, aliases, instance.operands(inputs), outputs)
    discards = find_discards(activity, attrs.get("selective", False))
    traced = traced_values(discards)
    rounded = {node.result for node in rounding_nodes(activity, is_open)}
    verdicts = {
        var: Verdict(
            discards.levels.get(var, Discard.NOTHING),
            var in discards.absorbed,
            var in discards.saturated,
            var.node is not None and is_length(var.node),
            var in traced,
            var in rounded,
        )
        for var in _variables(flat)
        if var in activity
    }
    return Judged(body, *instance.judgement(body, verdicts))
