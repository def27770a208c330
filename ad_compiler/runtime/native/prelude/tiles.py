"""The innermost loops of a matrix product, with a tile of the result held in vector registers.

They are written as LLVM IR that needs no optimising, because there is one for each shape of tile
and a first call has to wait for them all.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..compiler.builder import Builder
from ..compiler.functions import Builtin, Prototype
from ..compiler.types import Element, Overload, PerReal, Type, Value, bool1, f32, f64, int64, void
from ..host import processor

LANES: Any = PerReal(processor().vector_bytes // 4, processor().vector_bytes // 8)
# Six rows of a panel fill three quarters of the registers, which leaves room for the operands.
TILE_ROWS = 6
PANEL_VECTORS = processor().vector_registers // 8
# A tile of few rows spans several panels: it takes eight to twelve sums to hide their latency.
PANELS_OF_ONE_ROW = 8 // PANEL_VECTORS
MOST_ROWS_OF_TWO_PANELS = 6 // PANEL_VECTORS
DOT_ROWS, DOT_COLUMNS = 4, 3

Shape = tuple[int, int]


class _Code:
    """The text of one function, which loops `%repeats` times over a loop of `%depth` steps."""

    def __init__(self, real: Element, lanes: int) -> None:
        self.lanes = lanes
        self.real = str(real.storage)
        self.vector = f"<{lanes} x {self.real}>"
        self.suffix = f"v{lanes}{real.name}"
        self.lines: list[str] = []

    def put(self, *lines: str) -> None:
        self.lines += lines

    def let(self, expression: str) -> str:
        name = f"%t{len(self.lines)}"
        self.put(f"{name} = {expression}")
        return name

    def at(self, pointer: str, stride: str, times: int | str = 1) -> str:
        offset = self.let(f"mul i64 {stride}, {times}")
        return self.let(f"getelementptr {self.real}, ptr {pointer}, i64 {offset}")

    def load(self, pointer: str) -> str:
        return self.let(f"load {self.vector}, ptr {pointer}, align 1")

    def splat(self, scalar: str, type_: str) -> str:
        vector = f"<{self.lanes} x {type_}>"
        first = self.let(f"insertelement {vector} poison, {type_} {scalar}, i32 0")
        mask = f"<{self.lanes} x i32> zeroinitializer"
        return self.let(f"shufflevector {vector} {first}, {vector} poison, {mask}")

    def multiply_add(self, *operands: str) -> str:
        typed = ", ".join(f"{self.vector} {each}" for each in operands)
        return f"call {self.vector} @llvm.fmuladd.{self.suffix}({typed})"

    def begin_repeat(self) -> None:
        self.put("start:", "br label %repeat", "repeat:")
        self.put("%left = phi i64 [%repeats, %start], [%fewer, %next]")
        for name in "abc":
            self.put(f"%{name} = phi ptr [%{name}_first, %start], [%{name}_next, %next]")

    def end_repeat(self) -> None:
        self.put("next:", "%fewer = sub i64 %left, 1", "%done = icmp eq i64 %fewer, 0")
        for name in "abc":
            self.put(f"%{name}_next = getelementptr {self.real}, ptr %{name}, i64 %{name}_step")
        self.put("br i1 %done, label %end, label %repeat", "end:", "ret void")

    def begin_depth(self, cells: Sequence[Shape]) -> None:
        self.put("step:", "%p = phi i64 [0, %repeat], [%p_next, %step]")
        for i, j in cells:
            incoming = f"[zeroinitializer, %repeat], [%sum{i}.{j}, %step]"
            self.put(f"%old{i}.{j} = phi {self.vector} {incoming}")

    def end_depth(self, stride: int, limit: str) -> None:
        self.put(f"%p_next = add i64 %p, {stride}", f"%last = icmp eq i64 %p_next, {limit}")
        self.put("br i1 %last, label %summed, label %step", "summed:")

    def write_back(self, type_: str, sums: dict[Any, str], place: Callable[..., str]) -> None:
        """One cell after another, so that rows of the result may overlap."""
        self.put("br i1 %add, label %adding, label %storing")
        for label in ("adding", "storing"):
            self.put(f"{label}:")
            for cell, value in sums.items():
                pointer = place(*cell)
                if label == "adding":
                    before = self.let(f"load {type_}, ptr {pointer}, align 1")
                    value = self.let(f"fadd {type_} {before}, {value}")
                self.put(f"store {type_} {value}, ptr {pointer}, align 1")
            self.put("br label %next")


def _outer_products(real: Element, rows: int, vectors: int) -> _Code:
    """Each step adds a column of `a` times a row of `b`. Rows of `b` and `c` are contiguous.

    `jump` leads to the next panel of `b` in a wide tile, and to the next six rows in a tall one.
    """
    code = _Code(real, getattr(LANES, real.name))
    cells = [(i, j) for i in range(rows) for j in range(vectors)]
    code.begin_repeat()
    for i in range(rows if vectors > 1 else 0):
        arguments = f"ptr {code.at('%c', '%c_row', i)}, i32 1, i32 3, i32 1"
        code.put(f"call void @llvm.prefetch.p0({arguments})")
    code.put("br label %step")
    code.begin_depth(cells)
    column, row = code.at("%a", "%a_col", "%p"), code.at("%b", "%b_row", "%p")

    def left(i: int) -> str:
        tile, line = divmod(i, TILE_ROWS)
        pointer = code.at(code.at(column, "%jump", tile), "%a_row", line)
        scalar = code.let(f"load {code.real}, ptr {pointer}, align 1")
        return code.splat(scalar, code.real)

    def right(j: int) -> str:
        panel, vector = divmod(j, PANEL_VECTORS)
        return code.load(code.at(code.at(row, "%jump", panel), str(code.lanes), vector))

    for i, j, x, y in _pairs(rows, vectors, left, right):
        code.put(f"%sum{i}.{j} = {code.multiply_add(x, y, f'%old{i}.{j}')}")
    code.end_depth(1, "%depth")
    sums = {(i, j): f"%sum{i}.{j}" for i, j in cells}
    code.write_back(
        code.vector, sums, lambda i, j: code.at(code.at("%c", "%c_row", i), str(code.lanes), j)
    )
    code.end_repeat()
    return code


def _dot_products(real: Element, rows: int, columns: int) -> _Code:
    """Each cell is a vector of partial sums. Rows of `a` and columns of `b` are contiguous."""
    lanes = getattr(LANES, real.name)
    code = _Code(real, lanes * 4 if rows * columns == 1 else lanes)
    cells = [(i, j) for i in range(rows) for j in range(columns)]
    mask_type, indices = f"<{code.lanes} x i1>", [f"i32 {lane}" for lane in range(code.lanes)]
    code.begin_repeat()
    # The last step, whole or not, is taken under a mask.
    whole = code.let(f"and i64 {code.let('sub i64 %depth, 1')}, {-code.lanes}")
    code.put(f"br i1 {code.let(f'icmp eq i64 {whole}, 0')}, label %summed, label %step")
    code.begin_depth(cells)

    def operands(p: str, load: Callable[[str], str]) -> Iterator[tuple[int, int, str, str]]:
        a, b = code.at("%a", p), code.at("%b", p)
        return _pairs(
            rows,
            columns,
            lambda i: load(code.at(a, "%a_row", i)),
            lambda j: load(code.at(b, "%b_col", j)),
        )

    for i, j, x, y in operands("%p", code.load):
        code.put(f"%sum{i}.{j} = {code.multiply_add(x, y, f'%old{i}.{j}')}")
    code.end_depth(code.lanes, whole)
    for i, j in cells:
        incoming = f"[zeroinitializer, %repeat], [%sum{i}.{j}, %step]"
        code.put(f"%most{i}.{j} = phi {code.vector} {incoming}")
    rest = code.splat(code.let(f"trunc i64 {code.let(f'sub i64 %depth, {whole}')} to i32"), "i32")
    mask = code.let(f"icmp sgt <{code.lanes} x i32> {rest}, <{', '.join(indices)}>")

    def load_masked(pointer: str) -> str:
        arguments = f"ptr {pointer}, {mask_type} {mask}, {code.vector} zeroinitializer"
        return code.let(f"call {code.vector} @llvm.masked.load.{code.suffix}.p0({arguments})")

    totals = {
        (i, j): code.let(code.multiply_add(x, y, f"%most{i}.{j}"))
        for i, j, x, y in operands(whole, load_masked)
    }
    reduce = f"call reassoc {code.real} @llvm.vector.reduce.fadd.{code.suffix}({code.real} -0.0"
    sums = {cell: code.let(f"{reduce}, {code.vector} {totals[cell]})") for cell in cells}
    code.write_back(code.real, sums, lambda i, j: code.at(code.at("%c", "%c_row", i), "%c_col", j))
    code.end_repeat()
    return code


def _pairs(
    rows: int, columns: int, left: Callable[[int], str], right: Callable[[int], str]
) -> Iterator[tuple[int, int, str, str]]:
    """Hold the fewer operands in registers, and load each of the others just before its uses."""
    if columns <= rows:
        held = [right(j) for j in range(columns)]
        for i in range(rows):
            x = left(i)
            yield from ((i, j, x, y) for j, y in enumerate(held))
    else:
        yield from ((i, j, x, y) for j, i, y, x in _pairs(columns, rows, right, left))


class _Family(NamedTuple):
    """Kernels with the same parameters, which are called through a table indexed by shape."""

    name: str
    write: Callable[[Element, int, int], _Code]
    shapes: Sequence[Shape]
    parameters: str

    def prototype(self, real: Element) -> Prototype:
        special = {"add": bool1, **{f"{name}_first": real.pointer for name in "abc"}}
        names = ["height", "width", *self.parameters.split()]
        return Prototype(void, tuple(special.get(name, int64) for name in names))

    def definition(self, real: Element) -> str:
        symbol, span = f"{self.name}.{real.name}", 16
        spelling = {real.pointer: "ptr", bool1: "i1", int64: "i64"}
        typed = zip(self.prototype(real).parameters[2:], self.parameters.split(), strict=True)
        parameters = ", ".join(f"{spelling[type_]} %{name}" for type_, name in typed)
        table = ["ptr null"] * (span * span)
        lines = []
        for height, width in self.shapes:
            table[height * span + width] = f"ptr @{symbol}.{height}x{width}"
            header = f"define internal void @{symbol}.{height}x{width}({parameters}) nounwind {{"
            lines += [header, *self.write(real, height, width).lines, "}"]
        lines += [
            f"@{symbol}.table = internal constant [{len(table)} x ptr] [{', '.join(table)}]",
            f"define available_externally void @{symbol}(i64 %height, i64 %width, {parameters})",
            "alwaysinline {",
            f"%entry = getelementptr [{span} x ptr], ptr @{symbol}.table, i64 %height, i64 %width",
            "%kernel = load ptr, ptr %entry",
            f"call void %kernel({parameters})",
            "ret void }",
        ]
        return "\n".join(lines)

    def builtin(self) -> Builtin:
        def resolve(*arguments: Type) -> Overload | None:
            real = next((r for r in (f32, f64) if self.prototype(r).accepts(arguments)), None)
            return real and Overload(void, lambda b, *values: self._call(b, real, values))

        return Builtin(self.name, resolve)

    def _call(self, builder: Builder, real: Element, values: Sequence[Value]) -> Value:
        symbol, unit = f"{self.name}.{real.name}", builder.unit
        if symbol not in unit.late_definitions:
            unit.late_definitions[symbol] = self.definition(real)
        return builder.call(unit.declare(symbol, self.prototype(real)), values)


_TILES = [(i + 1, j + 1) for i in range(TILE_ROWS) for j in range(PANEL_VECTORS)]
_TILES += [(1, PANELS_OF_ONE_ROW * PANEL_VECTORS), (2 * TILE_ROWS, 1)]
_TILES += [(rows, 2 * PANEL_VECTORS) for rows in range(2, MOST_ROWS_OF_TWO_PANELS + 1)]
_DOTS = [(rows, j + 1) for rows in (1, DOT_ROWS) for j in range(DOT_COLUMNS)]
_REPETITION = "add repeats a_step b_step c_step"

# outer_tiles(rows, vectors, depth, ...). Neither `depth` nor `repeats` may be zero.
outer_tiles = _Family(
    "outer_tiles",
    _outer_products,
    _TILES,
    f"depth a_first a_row a_col b_first b_row jump c_first c_row {_REPETITION}",
).builtin()
# dot_tiles(rows, columns, depth, ...)
dot_tiles = _Family(
    "dot_tiles",
    _dot_products,
    _DOTS,
    f"depth a_first a_row b_first b_col c_first c_row c_col {_REPETITION}",
).builtin()
