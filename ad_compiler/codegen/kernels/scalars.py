"""Scalar expressions as lines of the pointer language, which converts nothing implicitly."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    INDICES,
    Address,
    Buffer,
    Compute,
    Element,
    Inside,
)
from ad_compiler.codegen.kernels.tuning import FEWEST_VECTOR_POWERS, LARGEST_UNROLLED_POWER
from ad_compiler.ir import sizes, switches
from ad_compiler.ir.nodes import Const, Var
from ad_compiler.ir.sizes import Extent, Shape, Size
from ad_compiler.ir.types import BFLOAT16, BOOL, FLOAT32, FORMATS, INT64, UINT64, DType, is_floating
from ad_compiler.primitives import elementwise as ew

_SIZE_FUNCTIONS = {
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "floor_divide": "floordiv({0}, {1})",
    "modulo": "mod({0}, {1})",
    "wrap": "select({0} < 0, {0} + {1}, {0})",
    "stretch": "select({0} == 1, {1}, {0})",
}
_PLACEHOLDER = re.compile(r"\b(a|b|c|d|zero|one)\b")
# A longer expression gets a line of its own, since parsers limit how deeply one may nest.
_MOST_PARENTHESES = 48
# As for `pow`, the roots of -0.0 and -inf are positive.
_ROOT = "sqrt(select(a == a + a, absolute(a), a))"

# In the checking mode, an access outside its buffer goes to the first element and sets this word.
FAULT_WORD = 63
CHECKED = f"""
def checked(ctx: Ptr[i64], offset: i64, size: i64) -> i64:
    if offset < 0 or offset >= size:
        ctx[{FAULT_WORD}] = 1
        return 0
    return offset"""


def type_name(dtype: DType) -> str:
    return {BOOL: "boolean", BFLOAT16: "bf16"}.get(dtype, f"{dtype.kind}{8 * dtype.itemsize}")


def literal(value: Any, dtype: DType) -> str:
    value = Const(Const(value, dtype).value, INT64 if dtype == UINT64 else dtype).value
    text = "nan" if is_floating(dtype) and math.isnan(value) else repr(value)
    return f"f32({text})" if FORMATS[dtype].register == FLOAT32 else f"({text})"


def filled(template: str, texts: dict[str, str]) -> str:
    return f"({_PLACEHOLDER.sub(lambda match: texts[match[0]], template)})"


def rounded(text: str, dtype: DType) -> str:
    """Registers are wider than the 16-bit floats and than the small integers."""
    return text if FORMATS[dtype].register == dtype else f"{type_name(dtype)}({text})"


def _product(count: int) -> str:
    half = count > 1 and _product(count // 2)
    return f"({half} * {half}{' * a' * (count % 2)})" if half else "a"


def _power(compute: Compute) -> str:
    """A small multiple of a half takes products and a root, which vectorise."""
    exponent = compute.operands[1]
    if not is_floating(compute.dtype):
        return "ipow(a, b)"
    size = abs(exponent.value) if isinstance(exponent, Const) else math.inf
    if not (0 < size <= LARGEST_UNROLLED_POWER and (2 * size).is_integer()):
        return ew.power.native
    text = _product(int(size))
    if not size.is_integer():
        text = f"(absolute({text}) * {_ROOT})" if size > 1 else _ROOT
    return text if exponent.value > 0 else f"one / {text}"


class Lines:
    """The body of one function. Names are given in order of use, so equal code is equal text."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.indent = 1
        self.names: dict[Any, str] = {}
        self.count = 0
        self.known: dict[Any, str] = {}  # scalars that are in a variable, and still valid
        # Buffers that shrank to one iteration's share: how many loops they ignore.
        self.shrunk: dict[Buffer, Any] = {}
        self.names_bounds = False  # worth it only in a long function
        self.bounds: dict[sizes.Apply, str] = {}  # those that have a variable in this scope
        self.shrunk_sizes: dict[Buffer, int] = {}
        self.checks_memory = switches.checks_memory()
        self.registers: set[Buffer] = set()
        self.extents: dict[Var, Extent] = {}  # of the nests around the next line, by counter

    def add(self, line: str) -> None:
        self.text.append("    " * self.indent + line)

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.add(header)
        outer, self.bounds = self.bounds, dict(self.bounds)
        self.indent += 1
        yield
        self.indent -= 1
        self.bounds = outer

    def declaration(self, part: Var | Buffer, pointer: str = "Ptr") -> str:
        if isinstance(part, Var):
            return f"{self.name(part)}: {type_name(part.type.dtype)}"
        return f"{self.name(part)}: {pointer}[{type_name(part.dtype)}]"

    def declarations(self, parameters: Sequence[Any]) -> list[str]:
        """LLVM is told which pointers are the only way to their memory."""
        sharing = Counter(getattr(part, "memory", None) for part in parameters)
        unique = (sharing[getattr(part, "memory", None)] == 1 for part in parameters)
        return [
            self.declaration(p, "Unique" if u else "Ptr")
            for p, u in zip(parameters, unique, strict=True)
        ]

    def function(self, parameters: Sequence[str], result: str) -> str:
        """The text of a definition, from after its name."""
        return "\n".join([f"({', '.join(parameters)}) -> {result}:", *self.text])

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def name(self, thing: Var | Buffer) -> str:
        if thing not in self.names:
            self.names[thing] = self.fresh("v" if isinstance(thing, Var) else "p")
        return self.names[thing]

    def extent(self, extent: Extent) -> str:
        return sizes.spell(extent, self.name, _SIZE_FUNCTIONS, self._bound)

    def _bound(self, atom: sizes.Apply) -> str:
        """A variable for the likes of a slice's clamped end, which many extents repeat."""
        inner = (a for x in atom.arguments for atoms, _ in sizes.terms_of(x) for a in atoms)
        if not self.names_bounds or not any(isinstance(a, sizes.Apply) for a in inner):
            return ""
        if atom not in self.bounds:
            text = _SIZE_FUNCTIONS[atom.function].format(*map(self.extent, atom.arguments))
            self.bounds[atom] = self.fresh("bound")
            self.add(f"{self.bounds[atom]} = {text}")
        return self.bounds[atom]

    def address(self, address: Address) -> str:
        name = self.name(address.buffer)
        return f"{name} + ({self.extent(address.offset)})" if address.offset != 0 else name

    def place(self, element: Element) -> str:
        buffer, offset = element.buffer, element.offset
        if buffer in self.registers:
            return self.name(buffer)
        terms = [self.extent(sizes.substitute(offset, self.shrunk.get(buffer, {}).get))]
        for index, extent, stride in element.picks:
            wrapped = _SIZE_FUNCTIONS["wrap"].format(self.atom(index), self.extent(extent))
            terms.append(f"{wrapped} * ({self.extent(stride)})")
        text = f"{self.name(buffer)}[{self.checked(' + '.join(terms), buffer)}]"
        return self.confined(text, element)

    def confined(self, load: str, element: Element) -> str:
        if (test := self.inside(element.margins)) == "True":
            return load
        return f"({load} if {test} else {self.scalar(Const(0, element.buffer.dtype))})"

    def inside(self, margins: Shape) -> str:
        tests = [f"({self.extent(x)} >= 0)" for x in margins if not self._is_never_negative(x)]
        return " & ".join(tests) or "True"

    def _is_never_negative(self, margin: Extent) -> bool:
        worst = {}
        for counter, extent in self.extents.items():
            if not isinstance(slope := sizes.coefficient(margin, counter), int):
                return False
            worst[counter] = 0 if slope >= 0 else extent - 1
        return isinstance(least := sizes.substitute(margin, worst.get), int) and least >= 0

    def checked(self, offset: str, buffer: Buffer) -> str:
        # A reference that crossed a border points into a block whose bounds it does not know.
        if not self.checks_memory or buffer.has_gaps or (buffer.owner and not buffer.is_field):
            return offset
        return f"checked(ctx, {offset}, {self.extent(self.shrunk_sizes.get(buffer, buffer.size))})"

    def atom(self, scalar: Any) -> str:
        """Text that is cheap to repeat."""
        if not isinstance(scalar, Compute | Element):
            return self.scalar(scalar)
        if scalar not in self.known:
            text = self.scalar(scalar)
            self.known[scalar] = name = self.fresh("t")
            self.add(f"{name} = {text}")
        return self.known[scalar]

    def scalar(self, scalar: Any) -> str:
        if isinstance(scalar, Var):
            return self.name(scalar)
        if isinstance(scalar, Const):
            return literal(scalar.value, scalar.type.dtype)
        if isinstance(scalar, Size | int):
            return f"({self.extent(scalar)})"
        if isinstance(scalar, Inside):
            return f"({self.inside(scalar.margins)})"
        if scalar in self.known:
            return self.known[scalar]
        text = self.place(scalar) if isinstance(scalar, Element) else self._computed(scalar)
        if text.count("(") > _MOST_PARENTHESES:
            self.add(f"{(name := self.fresh('t'))} = {text}")
            return name
        return text

    def _computed(self, compute: Compute) -> str:
        op, source, dtype, operands, _ = compute
        if op is ew.cast:
            return f"{type_name(dtype)}({self.scalar(operands[0])})"
        assert isinstance(op, ew.Elementwise)
        template = _power(compute) if op is ew.power else op.native
        count = next(reversed(self.extents.values()), 1)
        if not isinstance(count, int) or count >= FEWEST_VECTOR_POWERS:  # else libm's is quicker
            template = re.sub(r"\bpow\(", "vector_pow(", template)
        placeholders = _PLACEHOLDER.findall(template)
        texts = {"zero": literal(0, source), "one": literal(1, source)}
        for key, operand in zip("abcd", operands, strict=False):
            is_repeated = placeholders.count(key) > 1 or operands.count(operand) > 1
            texts[key] = self.atom(operand) if is_repeated else self.scalar(operand)
        return rounded(filled(template, texts), dtype)


@contextmanager
def batches(lines: Lines, batch: Any, matrices: Any) -> Iterator[tuple[Any, list[Any]]]:
    """In loops over all batch axes but the last. Gives that, and where the matrices begin."""
    *outer, inner = batch or [(1, 0, 0, 0)]
    with ExitStack() as enclosing:
        for counter, (count, *_) in zip(COUNTERS, outer, strict=False):
            header = f"for {lines.name(counter)} in range({lines.extent(count)}):"
            enclosing.enter_context(lines.under(header))
        moved = []
        for position, ((buffer, offset), *strides) in enumerate(matrices, 1):
            offset += sum(i * steps[position] for i, steps in zip(INDICES, outer, strict=False))
            moved.append((Address(buffer, offset), *strides))
        yield inner, moved
