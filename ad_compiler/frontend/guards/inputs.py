"""Bringing what exists outside the call into it, and guarding what was assumed about it.

Arguments, globals, closure cells and attributes are all reached by a `Source`: an expression that
the guard function evaluates on each call. Arrays and varying numbers become parameters of the
program; everything else becomes a constant and a guard.
"""

from __future__ import annotations

import enum
import functools
import math
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.guards.access_paths import Input, Source
from ad_compiler.frontend.guards.batches import batch_sizes, token_counts
from ad_compiler.frontend.guards.containers import (
    contents_of,
    has_own_lookup,
    same_structure,
    stores_of,
    twin_of,
)
from ad_compiler.frontend.guards.watching import Watchlist
from ad_compiler.frontend.source.sources import is_internal
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.assumptions import Assumptions, History, Reconsider
from ad_compiler.frontend.state.heap import EXTERNAL, Heap
from ad_compiler.frontend.state.known_arrays import KnownArrays
from ad_compiler.frontend.state.limits import LARGEST_KNOWN
from ad_compiler.frontend.state.merging import hollow
from ad_compiler.frontend.state.protocols import MODELS, Versioned
from ad_compiler.frontend.state.values import (
    IMMUTABLE,
    LABEL_KINDS,
    NUMBERS,
    Labelled,
    StagedParameter,
    as_labels,
    entries_of,
    is_special_number,
    is_tuple,
    rebuild_tuple,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.facts import ENTRY_LIMIT, Facts
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX, TINY, Type, category
from ad_compiler.library.promotion import dtype_of
from ad_compiler.tracer.array import OPERATORS, Concrete, Kind
from ad_compiler.tracer.staging import Staged, checked_dtype, integer, kind_of

# Until a second size is seen, every extent but an argument's first is a constant of the program.
# So is a first extent up to this, like the 3 of a point in space, unless it is a batch size.
SMALL_EXTENT = 16

# Parameters of the program must look older than all else, whenever they are discovered.
_FIRST_SERIAL = -(2**40)

_BY_VALUE = (*IMMUTABLE, slice, frozenset)
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
_DICT_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
_BY_IDENTITY = (type, types.ModuleType, enum.Enum, bool, np.bool_)


def is_package_object(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_internal(value.__code__.co_filename)
    return type(value).__module__.partition(".")[0] == __name__.partition(".")[0]


class Inputs:
    def __init__(
        self, heap: Heap, facts: Facts, history: History, assumed: Assumptions, arrays: KnownArrays
    ) -> None:
        self.arrays = arrays
        self.tables: dict[Var, Any] = {}  # the small captured arrays, with their sources' keys
        self.heap, self.facts, self.history, self.assumed = heap, facts, history, assumed
        self.parameters: dict[Any, Input] = {}
        self.constants: dict[str, Any] = {}
        # Statements, and conditions that start with "?". The stable ones run once an epoch.
        self.guards: dict[bool, dict[str, None]] = {False: {}, True: {}}
        self.watched = Watchlist(self.constant, self.require)
        self.sources: dict[int, Source] = {}  # of outside objects, by id
        self.copies: dict[int, tuple[Any, Source]] = {}  # what outside containers held
        self.symbol_keys: dict[Var, list[Any]] = {}
        self.made_floats_vary = False
        # Long lists of floats arrive as arrays. By id: the list that stands for one, and its array.
        self.columns: dict[int, tuple[list[Any], Staged]] = {}
        self.labelled: dict[str, tuple[Any, Source]] = {}  # by the text of the source
        self._extents: dict[Any, Extent] = {}
        self._shared: dict[Any, Var] = {}
        self._by_text: dict[str, Any] = {}
        self._by_id: dict[int, tuple[Any, Any, Source]] = {}
        self._stable_bindings: dict[str, str] = {}
        self._tuples: dict[int, tuple[Any, Source, Any]] = {}  # each with the caller's own
        self._equals: dict[int, list[Source]] = defaultdict(list)  # of what is guarded by value
        self._batch_sizes: set[int] = set()
        self._token_counts: dict[int, int] = {}
        self._names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        """The name of `value` in the guard function."""
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self.constants[name] = value
        return name

    def root(self, value: Any, name: str = "") -> Source:
        """The source of an object whose identity is certain."""
        if isinstance(value, Versioned):
            self.watched.add_object(value)
        return Source(self.constant(value), (id(value),), name, isinstance(value, Versioned))

    def require(self, condition: str, stable: bool = False) -> None:
        self.guards[stable][f"?{condition}"] = None

    def _bind(self, source: Source) -> Source:
        """Evaluate a source once, into a variable."""
        if source.text.isidentifier():
            return source
        name = f"{'s' if source.stable else 'v'}{len(self.guards[source.stable])}"
        self.guards[source.stable][f"{name} = {source.text}"] = None
        if source.stable:
            self._stable_bindings[name] = source.text
        return source._replace(text=name)

    def _pin(self, value: Any, source: Source) -> None:
        if source.text != (name := self.constant(value)):
            self.require(f"{source.text} is {name}", source.stable)

    def arguments(self, args: Sequence[Any]) -> list[Any]:
        """What stands for the positional arguments, which the guards call `a0`, `a1`, ..."""
        self._batch_sizes, self._token_counts = batch_sizes(args), token_counts(args)
        return [self.argument(value, f"a{position}") for position, value in enumerate(args)]

    def argument(self, value: Any, text: str) -> Any:
        return self.take(value, Source(text, (text,), is_argument=True))

    def take(self, value: Any, source: Source) -> Any:
        """What stands for `value` inside the call."""
        if source.text not in self._by_text:
            self._by_text[source.text] = self._convert(value, source)
        return self._by_text[source.text]

    def _convert(self, value: Any, source: Source) -> Any:
        self.watched.add_class(value if isinstance(value, type) else type(value))
        if value is None or value is Ellipsis or isinstance(value, _BY_IDENTITY):
            self._pin(value, source)
            return value
        if isinstance(value, NUMBERS):
            return self._number(value, source)
        if isinstance(value, _BY_VALUE) or (isinstance(value, tuple) and not is_tuple(value)):
            self._equal(value, source)
            self._take_keys(value if isinstance(value, frozenset) else ())
            return value
        if type(value) is np.ndarray and value.dtype.kind in LABEL_KINDS:
            text, labels = self._typed(value, self._unstable(source)).text, as_labels(value)
            self.require(
                f"{text}.dtype == {self.constant(value.dtype)} and {text}.shape == {value.shape}"
            )
            self.require(f"{text}.tolist() == {self.constant(value.tolist())}")
            return labels
        if isinstance(value, np.ndarray) and not source.is_argument and (model := _model_of(value)):
            return self._modelled(value, source, *model)
        if isinstance(value, Concrete | np.ndarray):
            return self._array(value, source)
        if isinstance(value, tuple):
            taken = rebuild_tuple(value, self._items(value, source).values())
            if self._has_attributes(value, source):
                taken.__dict__ = value.__dict__
            self._tuples[id(taken)] = taken, source, value
            return taken
        if isinstance(value, types.MethodType):
            source = self._typed(value, source)
            function = self.take(value.__func__, source.then(".__func__"))
            return types.MethodType(function, self.take(value.__self__, source.then(".__self__")))
        if isinstance(value, _BOUND) and isinstance(value.__self__, list | dict | set):
            source = self._typed(value, source)
            self._equal(value.__name__, source.then(".__name__"))
            return getattr(self.take(value.__self__, source.then(".__self__")), value.__name__)
        if isinstance(value, _BOUND) and _model_of(value.__self__):
            source = self._typed(value, source)
            self._equal(value.__name__, source.then(".__name__"))
            owner = self.take(value.__self__, source.then(".__self__"))
            return types.MethodType(getattr(type(owner), value.__name__), owner)
        if model := _model_of(value):
            return self._modelled(value, source, *model)
        if Labelled.suits(type(value)):
            return self.take_labelled(value, source)
        if type(value) in _DICT_VIEWS:
            entries = self.take(
                value.mapping.copy(), self._typed(value, source).then(".mapping.copy()")
            )
            return getattr(dict, _DICT_VIEWS[type(value)])(entries)
        return self._object(value, source)

    def pass_on(self, taken: Any, slot: Any, is_pinned: bool) -> None:
        """Have each call put the object that `taken` stands for into `slot.value`."""
        source = self._unstable(self.sources[id(taken)])
        if is_pinned:
            originals = (value for value, each, _ in self._by_id.values() if each is taken)
            self._pin(next(originals, taken), source)
        self.guards[False][f"{self.constant(slot)}.value = {source.text}"] = None

    def cell_of(self, function: types.FunctionType, name: str) -> Any:
        """The cell of a real closure, as an object whose attribute can be read and set."""
        position = function.__code__.co_freevars.index(name)
        source = self.sources.get(id(function)) or self.root(function)
        assert function.__closure__ is not None
        return self.take(
            function.__closure__[position], source.then(f".__closure__[{position}]", name)
        )

    def holder_of(self, taken: tuple[Any, ...]) -> str | None:
        """The variable that has the caller's own tuple, if this one stands for such."""
        found = self._tuples.get(id(taken))
        return found and self._bind(self._unstable(found[1])).text

    def are_one_tuple(self, a: Any, b: Any) -> bool | None:
        """`is` for two tuples, if both stand for the caller's."""
        if id(a) not in self._tuples or id(b) not in self._tuples:
            return None
        is_one = self._tuples[id(a)][2] is self._tuples[id(b)][2]
        self.require(f"({self.holder_of(a)} is {self.holder_of(b)}) is {is_one}")
        return is_one

    def require_itself(self, value: Any) -> None:
        """Guard that no equal value has taken the place of this one."""
        for source in self._equals.get(id(value), ()):
            self._pin(value, source)

    def _equal(self, value: Any, source: Source) -> None:
        source = self._typed(value, source)
        self._equals[id(value)].append(source)
        self.require(f"{source.text} == {self.constant(value)}", source.stable)
        self._has_attributes(value, source)
        if isinstance(value, set | frozenset):
            self._exact_numbers(value, source)

    def _has_attributes(self, value: Any, source: Source) -> bool:
        """For what is taken by value. Its attributes are read from this very object."""
        if (fields := getattr(value, "__dict__", None)) is not None:
            text = f"{self._unstable(source).text}.__dict__"
            self.require(f"{text} is {self.constant(fields)}" if fields else f"not {text}")
        return bool(fields)

    def _exact_numbers(self, keys: Any, source: Source) -> None:
        """1, 1.0 and True are equal keys."""
        if any(isinstance(key, NUMBERS) for key in keys):
            kinds = self.constant(set(map(type, keys)))
            self.require(f"set(map(type, {source.text})) == {kinds}", source.stable)

    def _typed(self, value: Any, source: Source) -> Source:
        source = self._bind(source)
        self.require(f"type({source.text}) is {self.constant(type(value))}", source.stable)
        return source

    def _unstable(self, source: Source) -> Source:
        """The same place, as the guards that run on every call can reach it."""
        text = source.text
        while (head := text.split(".")[0].split("[")[0]) in self._stable_bindings:
            text = self._stable_bindings[head] + text.removeprefix(head)
        return source._replace(text=text, stable=False)

    def _items(self, container: Any, source: Source) -> dict[Any, Any]:
        source = self._typed(container, source)
        if isinstance(container, dict) and has_own_lookup(container):
            text = f"{self.constant(entries_of)}({source.text})"
            return self._items(entries_of(container), source._replace(text=text))
        if isinstance(container, dict):
            self.require(f"list({source.text}) == {self.constant(list(container))}")
            self._exact_numbers(container, source)
            self._take_keys(container)
            texts = {k: repr(k) if type(k) in (str, int) else self.constant(k) for k in container}
        else:
            self.require(f"len({source.text}) == {len(container)}", source.stable)
            texts = {k: str(k) for k in range(len(container))}
        names = dict(enumerate(getattr(type(container), "_fields", ())))
        return {
            key: self.take(container[key], source.then(f"[{text}]", names.get(key, _name_of(key))))
            for key, text in texts.items()
        }

    def _take_keys(self, keys: Iterable[Any]) -> None:
        """An object may change while it stays the same key."""
        for key in keys:
            if isinstance(key, tuple | frozenset):
                self._take_keys(key)
            elif _is_mutable_key(key):
                self.take(key, self.root(key))

    def _object(self, value: Any, source: Source) -> Any:
        if isinstance(value, list) and has_own_lookup(value) and not list.__len__(value):
            source = self._typed(value, self._unstable(source))  # it has no items to look up
            self.require(f"not list.__len__({source.text})")
            return value
        has_attributes = hasattr(value, "__dict__") or hasattr(type(value), "__slots__")
        is_container = isinstance(value, list | dict | set) or type(value) is deque
        is_foreign = type(value).__module__.partition(".")[0] in ("numpy", "scipy", "numba")
        by_path = (
            is_container or (has_attributes and not is_foreign) or type(value) is types.CellType
        )
        by_path |= isinstance(value, np.random.Generator | np.random.RandomState)
        if not by_path or isinstance(value, Versioned) or is_package_object(value):
            self._pin(value, source)
            self.sources[id(value)] = self.root(value, source.name)
            if isinstance(value, np.void):  # a record is a view of its array
                self.require(
                    f"{self.constant(value)}.tobytes() == {self.constant(value.tobytes())}"
                )
            if id(value) not in self.heap.fields:
                self.heap.fresh_object(value, EXTERNAL)
            return value
        source = self._bind(self._unstable(source))
        if id(value) in self._by_id:
            _, taken, first = self._by_id[id(value)]
            self.require(f"{source.text} is {first.text}")
            return taken
        taken = self.heap.fresh(twin_of(value), EXTERNAL) if is_container else value
        self._by_id[id(value)] = value, taken, source
        self.sources[id(taken)] = source
        if isinstance(value, set):
            self._equal(set(value), source)
            self.copies[id(taken)] = frozenset(value), source
            self._take_keys(value)
        elif self._is_column(value, source):
            self._typed(value, source)
            self.require(f"set(map(type, {source.text})) == {{float}}")
            column = self._bind(source._replace(text=f"np.array({source.text})"))
            self.columns[id(taken)] = taken, self._array(np.array(value), column)
        elif is_container:
            if type(value) is deque:
                self.require(f"{source.text}.maxlen == {value.maxlen}")
            if isinstance(value, defaultdict):
                taken.default_factory = self.take(
                    value.default_factory, source.then(".default_factory")
                )
            base: Any = dict if isinstance(value, dict) else list
            for key, item in self._items(value, source).items():
                base.__setitem__(taken, key, item)
            self.copies[id(taken)] = contents_of(taken), source
            if hasattr(value, "__dict__"):
                self.heap.fresh_object(taken, EXTERNAL)
                is_own = value.__dict__ is value  # its items are its attributes
                self.require(f"({source.text}.__dict__ is {source.text}) is {is_own}")
                if is_own:
                    self.heap.fields[id(taken)] = taken
        elif isinstance(value, types.FunctionType):
            # By its code, so that a closure made afresh for each call is compiled only once.
            self.require(f"{source.text}.__code__ is {self.constant(value.__code__)}")
            self.require(f"{source.text}.__globals__ is {self.constant(value.__globals__)}")
            self.heap.fresh_object(value, EXTERNAL)
        else:
            self._typed(value, source)
            self.heap.fresh_object(value, EXTERNAL)
        return taken

    def _modelled(self, value: Any, source: Source, cls: type, fields_of: Any) -> Any:
        source = self._typed(value, self._unstable(source))
        if id(value) in self._by_id:
            _, taken, first = self._by_id[id(value)]
            self.require(f"{source.text} is {first.text}")
            return taken
        taken = self.heap.fresh_object(hollow(cls), EXTERNAL)
        self._by_id[id(value)], self.sources[id(taken)] = (value, taken, source), source
        fields = self._bind(source._replace(text=f"{self.constant(fields_of)}({source.text})"))
        found = fields_of(value)
        if isinstance(value, np.ndarray):  # whose attributes may come and go
            self.require(f"list({fields.text}) == {list(found)}")
        for name, field in found.items():
            place = fields.then(f"[{name!r}]", f"{source.name or 'matrix'}{name}")
            self.heap.fields[id(taken)][name] = self.take(field, place)
        return taken

    def take_labelled(self, value: Any, source: Source) -> Any:
        """A stand-in for an object that only the guards look into."""
        if (text := source.text) in self._by_text:
            return self._by_text[text]
        source = self._typed(value, self._unstable(source))
        if id(value) in self._by_id:
            _, taken, first = self._by_id[id(value)]
            self.require(f"{source.text} is {first.text}")
            return taken
        real: Any = type(value)
        taken = self.heap.fresh_object(hollow(Labelled.standing_for(real)), EXTERNAL)
        self.heap.fields[id(taken)].update(_place=source.text, _values=None)
        self._by_id[id(value)], self.sources[id(taken)] = (value, taken, source), source
        self.labelled[source.text], self._by_text[text] = (value, source), taken
        return taken

    def _is_column(self, value: Any, source: Source) -> bool:
        is_long = type(value) is list and len(value) > TINY and not self.assumed.separate_floats
        is_direct = source.is_argument and len(source.key) == 1
        return is_long and is_direct and set(map(type, value)) == {float}

    def require_items(self, taken: Any) -> None:
        """Start over if this list arrived as one array, since its own items are needed."""
        if id(taken) in self.columns:
            self.assumed.separate_floats = True
            raise Reconsider

    def require_distinct(self, taken: Any) -> None:
        """Guard that no other path leads to an object that the call changes."""
        entries = self._by_id.values()
        own = {id(part) for value, each, _ in entries if each is taken for part in stores_of(value)}
        for value, other, source in entries:
            if other is not taken:
                self.require_apart(taken, other)
                if own.intersection(map(id, stores_of(value))):
                    raise CompileError(
                        f"a {type(taken).__name__} is changed, and shares a `__dict__` with "
                        f"`{source.name or 'an argument'}`",
                        "Reach those attributes through one of the two.",
                    )

    def require_separate(self, values: Iterable[Any]) -> None:
        """Guard that the objects and arrays from outside among these stay as many as they are."""
        wanted = {id(x.operand if isinstance(x, Staged) else x) for x in values}
        places = (place for _, taken, place in self._by_id.values() if id(taken) in wanted)
        if len(texts := [self._unstable(place).text for place in places]) > 1:
            self.require(f"len(set(map(id, ({', '.join(texts)})))) == {len(texts)}")

    def require_apart(self, a: Any, b: Any) -> None:
        """Guard that two objects from outside, which are not one now, never are."""
        if type(a) is type(b) and id(a) in self.sources and id(b) in self.sources:
            texts = sorted(self.sources[id(each)].text for each in (a, b))
            if not all(text in self.constants for text in texts):
                self.require(" is not ".join(texts))

    def _parameter(self, type: Type, name: str, entry: Input) -> Var:
        var = Var(type, name)
        var.serial = var.ancestor = _FIRST_SERIAL + len(self.parameters)
        self.parameters[var] = entry
        return var

    def _number(self, value: Any, source: Source) -> Any:
        methods = (getattr(type(value), f"__{name.rstrip('_')}__", None) for name in OPERATORS)
        has_operators = any(isinstance(method, types.FunctionType) for method in methods)
        # No guard can compare these by value.
        if boxes.is_subclassed(value) and (
            has_operators or boxes.overrides(value) or value != value
        ):
            self._pin(value, source)
            return value
        if has_operators:
            raise CompileError(
                f"`{source.name or 'a number'}` is a {type(value).__name__}, which has operators "
                "of its own",
                "Convert it with `float` or `int` first.",
            )
        is_float = isinstance(value, float | complex | np.inexact)
        varies = source.is_argument or self.history.varies(source.key, value, source.name)
        if is_float and self.assumed.constant_floats and not source.is_argument:
            varies = False
        varies = varies or value != value if is_float else varies and abs(int(value)) < 2**63
        if not varies or (is_special_number(value) and value == value):
            self._equal(value, source)
            if isinstance(value, complex | np.complexfloating) and not (value.real and value.imag):
                self.require(
                    f"repr(complex({source.text})) == {repr(complex(value))!r}", source.stable
                )
            elif is_float and value == 0:
                sign = f"{self.constant(math.copysign)}(1, {source.text})"
                self.require(f"{sign} == {math.copysign(1, value)}", source.stable)
            return value
        self.made_floats_vary |= is_float and not source.is_argument and not math.isnan(value)
        source = self._typed(value, self._unstable(source))
        if not is_float and abs(int(value)) < ENTRY_LIMIT:
            self.require(f"-{ENTRY_LIMIT} < {source.text} < {ENTRY_LIMIT}")
            if type(value) is int:
                return integer(self._symbol(value, source, is_extent=False))
        elif not is_float:
            self.require(f"-2 ** 63 <= {source.text} < 2 ** 63")
        entry = Input(source.text, source.text, False, value)
        if dtype_of(value).kind == "c":  # a back end takes a pair only as an array
            array = self._bind(source._replace(text=f"np.array({source.text})"))
            entry = Input(array.text, array.text, False, np.array(value))
        return Staged(self._parameter(Type(dtype_of(value)), source.name, entry), kind_of(value))

    def _symbol(self, value: int, source: Source, is_extent: bool) -> Extent:
        """An integer of the signature, or what an earlier attempt found it to be."""
        extent: Extent | None = None
        # Extents that have always been equal are taken to be one.
        course = self.history.first_seen.get(source.key), value
        if source.key in self.assumed.bindings:
            extent = self.assumed.bindings[source.key](self._extents)
        elif is_extent and course in self._shared and value not in self.assumed.unshared:
            extent = sizes.of(self._shared[course])
            self.symbol_keys[self._shared[course]].append(source.key)
        if extent is not None:
            self.require(f"{source.text} == {self.spell(extent)}")
        else:
            text = self._bind(source).text
            var = self._parameter(INDEX, source.name, Input(text, text, False, value))
            self.facts.examples[var], self.symbol_keys[var] = value, [source.key]
            if is_extent:
                self.facts.bounds[var] = (0, None)
                self._shared.setdefault(course, var)
            extent = sizes.of(var)
        self._extents[source.key] = extent
        return extent

    def spell(self, extent: Extent) -> str:
        return sizes.spell(extent, lambda var: self.parameters[var].text)

    def _array(self, value: Any, source: Source) -> Staged:
        is_tensor = isinstance(value, Concrete)
        if not is_tensor and type(value) not in (np.ndarray, np.memmap):
            raise CompileError(
                f"`{source.name or 'an argument'}` is a {type(value).__name__}, whose rules differ "
                "from ndarray's",
                "Convert it with np.asarray first.",
            )
        data = value._data if is_tensor else value
        if not isinstance(data, np.ndarray):
            np.asarray(data)  # a Tensor without data says so
        if is_tensor and value.is_parameter:
            self._pin(value, source)
            holder = self.root(value, value.name.replace(".", "_"))
        else:
            holder = self._typed(value, self._unstable(source))
        array = self._bind(holder.then("._data")) if is_tensor else holder
        if id(data) in self._by_id:
            _, var, first = self._by_id[id(data)]
            if self._unstable(first).text != self._unstable(array).text:
                self.require(f"{self._unstable(array).text} is {self._unstable(first).text}")
        else:
            array_type = Type(checked_dtype(data.dtype), self._shape(data, array, is_tensor))
            self.require(f"{array.text}.dtype == {self.constant(data.dtype)}", array.stable)
            entry = Input(array.text, holder.text, array.stable, value)
            var = self._parameter(array_type, holder.name, entry)
            self._by_id[id(data)] = value, var, array
            if not (is_tensor or source.is_argument) and array_type.shape == data.shape:
                self._note_table(var, data, array)
        if is_tensor and value.is_parameter:
            self.sources[id(value)] = holder
            return StagedParameter(var, value)
        taken = Staged(var, Kind.TENSOR if is_tensor else Kind.NDARRAY)
        if is_tensor:
            self.heap.on_tensors.outside[id(taken)] = taken, value, holder
        return taken

    def _note_table(self, var: Var, data: np.ndarray[Any, Any], array: Source) -> None:
        """A small captured array often describes a model, so it may be needed as a constant."""
        if data.size <= LARGEST_KNOWN and array.key not in self.assumed.written_tables:
            self.tables[var] = array.key
            if category(data.dtype) in self.assumed.constant_tables:
                self.require(f"{array.text}.tobytes() == {self.constant(data.tobytes())}")
                self.arrays.enter(var, data)

    def _shape(
        self, data: np.ndarray[Any, Any], array: Source, is_tensor: bool
    ) -> tuple[Extent, ...]:
        # A constant number of labels would make the batch size a constant too, through the loss.
        are_flat = is_tensor and data.ndim == 1 and data.dtype.kind in "iu"
        is_batch = data.ndim > 0 and any(
            len(data) % size == 0 if are_flat else len(data) == size
            for size in self._batch_sizes - {0}
        )
        is_batch |= is_tensor and data.ndim > 1

        def is_constant(axis: int, extent: int) -> bool:
            if self.history.varies((*array.key, data.ndim, axis), extent, f"{array.name}.shape"):
                return False
            is_small = extent == 1 or (extent <= SMALL_EXTENT and not is_batch)
            is_small |= are_flat and self._batch_sizes == {1}  # the labels of a constant batch
            return axis > 0 or is_small or not array.is_argument

        constants = [array.stable or is_constant(*each) for each in enumerate(data.shape)]
        if all(constants):
            self.require(f"{array.text}.shape == {data.shape}", array.stable)
            return data.shape
        names = [f"{array.text}_{axis}" for axis in range(data.ndim)]
        self.guards[False][f"{', '.join(names)}, = {array.text}.shape"] = None
        shape: list[Extent] = []
        for axis, (text, extent) in enumerate(zip(names, data.shape, strict=True)):
            if constants[axis]:
                self.require(f"{text} == {extent}")
                shape.append(extent)
            else:
                place = Source(text, (*array.key, data.ndim, axis), "")
                labels = self._one_for_each_token(extent, place) if are_flat else None
                shape.append(labels or self._symbol(extent, place, is_extent=True))
        return tuple(shape)

    def _one_for_each_token(self, count: int, source: Source) -> Extent | None:
        """A first guess for flat labels. The loss would find it only after the whole model."""
        batch = self._token_counts.get(count)
        symbol = self._shared.get((batch, batch))
        if batch is None or symbol is None or source.key in self.history.varying:
            return None
        self._extents[source.key] = extent = sizes.of(symbol) * (count // batch)
        self.require(f"{source.text} == {self.spell(extent)}")
        return extent

    def capture(self, tensor: Concrete) -> Staged:
        """Stage a Tensor that the package's own code holds."""
        return self.take(tensor, self.root(tensor, "table"))

    def call_result(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The result of a call that depends on `Versioned` objects alone."""
        call = functools.partial(function, *args, **kwargs)
        result = call()
        self.watched.add_tree(args)
        unchanged = f"{self.constant(same_structure)}({self.constant(call)}(), "
        self.require(f"{unchanged}{self.constant(result)})", stable=True)
        return self._rooted(result)

    def _rooted(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return rebuild_tuple(value, map(self._rooted, value))
        if isinstance(value, list):
            return self.heap.fresh(type(value)(map(self._rooted, value)))
        if isinstance(value, dict):
            return self.heap.fresh({key: self._rooted(item) for key, item in value.items()})
        return self.take(value, self.root(value)) if isinstance(value, Versioned) else value


def _model_of(value: Any) -> Any:
    return next(filter(None, (find(value) for find in MODELS)), None)


def _is_mutable_key(key: Any) -> bool:
    is_frozen = getattr(getattr(key, "__dataclass_params__", None), "frozen", False)
    is_open = hasattr(key, "__dict__") and not (is_frozen or isinstance(key, _BY_VALUE + NUMBERS))
    return (is_open or type(key).__hash__ is object.__hash__) and not isinstance(key, Concrete)


def _name_of(key: Any) -> str:
    return key if isinstance(key, str) else ""
