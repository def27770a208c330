"""Typed numba IR to LLVM IR."""

from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import ir, lowering

from .builder import Builder
from .functions import Function
from .inference import TypedFunction
from .loops import loop_metadata
from .types import REGISTERS, Pointer, Type, Value, llvm_type, void

# In numba's statements. LLVM takes quadratic time over a long run of inlined polynomials. They are
# still inlined in the loops of a longer function, which they would keep from being vectorised.
LONGEST_WITH_INLINING = 700


class TargetContext:
    """The questions that numba's lowering asks. Inference has ruled out every conversion."""

    enable_nrt = False

    def cast(self, builder: Builder, value: Value, source: Type, target: Type) -> Value:
        return value

    def get_constant_generic(self, builder: Builder, type_: Type, value: Any) -> Value:
        return llvm_ir.Constant(llvm_type(type_), value) if type_ in REGISTERS else value

    def pair_first(self, builder: Builder, pair: tuple[Value, Value], type_: Type) -> Value:
        return pair[0]

    def pair_second(self, builder: Builder, pair: tuple[Value, Value], type_: Type) -> Value:
        return pair[1]


class Lowering(lowering.Lower):
    """numba's lowering, with C's calling convention and no reference counts or exceptions.

    Within a block, variables are SSA values. Only those that some block reads before it assigns
    them get a stack slot, so no liveness analysis is needed and LLVM has little to clean up.
    """

    def __init__(self, unit: Any, source: Function, typed: TypedFunction, function: Any) -> None:
        # The base initialiser builds an Environment, debug info and a module for each function.
        self.source = source
        self.func_ir, self.typemap, self.calltypes = typed
        self.context = TargetContext()
        self.builder = Builder(unit, function)
        self.fnargs = function.args
        self.blocks = dict(sorted(typed.func_ir.blocks.items()))
        self.blkmap = {label: function.append_basic_block(f"B{label}") for label in self.blocks}
        self._back_edges: list[tuple[int, int, Any]] = []  # from, to, and the branch
        self._slots: dict[str, Value] = {}
        self._compile_time: dict[str, Any] = {}  # functions, types, ranges and their iterators
        self._known: dict[str, Value] = {}
        self._assigned: dict[str, Value] = {}

    def lower(self) -> None:
        builder, block_ends = self.builder, []
        length = sum(len(block.body) for block in self.blocks.values())
        jumps = ((k, to) for k, x in self.blocks.items() for to in x.terminator.get_targets())
        loops = [range(to, label + 1) for label, to in jumps if to <= label]
        for label, block in self.blocks.items():
            builder.is_crowded = length > LONGEST_WITH_INLINING and (
                len(block.body) > LONGEST_WITH_INLINING or not any(label in x for x in loops)
            )
            builder.position_at_end(self.blkmap[label])
            self._known, self._assigned = {}, {}
            self.lower_block(block)
            terminator = block.terminator
            operand = getattr(terminator, "cond", None) or getattr(terminator, "value", None)
            value = operand and self.loadvar(operand.name)
            block_ends.append((builder.block, self._assigned, label, terminator, value))
        for end, assigned, label, terminator, value in block_ends:
            builder.position_at_end(end)
            for name, last in assigned.items():
                if name in self._slots:
                    builder.store(last, self._slots[name])
            self._terminate(label, terminator, value)
        builder.frame.branch(next(iter(self.blkmap.values())))
        self._describe_loops()

    def lower_block(self, block: Any) -> None:
        for statement in block.body[:-1]:
            try:
                self.lower_inst(statement)
            except (TypeError, KeyError, NotImplementedError) as error:
                raise self.source.error(str(error), statement.loc.line) from error

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.SetItem):
            self._emit(inst, inst.target, inst.index, inst.value)
        elif not isinstance(inst, ir.Assign):
            raise NotImplementedError("unsupported statement")
        else:
            name = inst.target.name
            self.storevar(self.lower_assign(self.typemap[name], inst), name)

    def lower_expr(self, resty: Type, expr: Any) -> Value:
        match expr.op:
            case "call":
                return self._emit(expr, *expr.args)
            case "binop":
                return self._emit(expr, expr.lhs, expr.rhs)
            case "getitem":
                return self._emit(expr, expr.value, expr.index)
            case "unary" | "getiter" | "iternext":
                return self._emit(expr, expr.value)
        return super().lower_expr(resty, expr)

    def typeof(self, varname: str) -> Type:
        return self.typemap[varname]

    def loadvar(self, name: str) -> Value:
        if name in self._known:
            return self._known[name]
        if name in self._compile_time:
            return self._compile_time[name]
        type_ = llvm_type(self.typemap[name])
        if name not in self._slots:
            self._slots[name] = self.builder.slot(type_)
        value = self._known[name] = self.builder.load(self._slots[name], typ=type_)
        return value

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        type_ = self.typemap[name]
        if isinstance(type_, Pointer) or type_ in REGISTERS:
            self._known[name] = self._assigned[name] = value
        else:
            self._compile_time[name] = value

    def _emit(self, operation: Any, *operands: Any) -> Value:
        values = [self.loadvar(operand.name) for operand in operands]
        return self.calltypes[operation].emit(self.builder, *values)

    def _terminate(self, label: int, terminator: Any, value: Value) -> None:
        builder, blocks = self.builder, self.blkmap
        match terminator:
            case ir.Return() if self.typemap[terminator.value.name] is void:
                builder.ret_void()
            case ir.Return():
                builder.ret(value)
            case ir.Jump():
                branch = builder.branch(blocks[terminator.target])
            case ir.Branch():
                branch = builder.cbranch(
                    value, blocks[terminator.truebr], blocks[terminator.falsebr]
                )
            case _:
                raise self.source.error("unsupported statement", terminator.loc.line)
        self._back_edges += [(label, to, branch) for to in terminator.get_targets() if to <= label]

    def _describe_loops(self) -> None:
        ends = {first: last for last, first, _ in self._back_edges}
        known = self.builder.trips
        trips = {first: known[self.blkmap[first]] for first in ends if self.blkmap[first] in known}
        nodes = dict(loop_metadata(self.builder.module, self.blkmap, ends, trips))
        for _, first, branch in self._back_edges:
            branch.set_metadata("llvm.loop", nodes[first])
