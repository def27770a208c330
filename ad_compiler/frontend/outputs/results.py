"""Python text that rebuilds a call's result, and its changes to objects, from the outputs."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import types
from collections.abc import Callable, MappingView
from typing import Any, ClassVar

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration, lists, sequences
from ad_compiler.frontend.datamodel.attributes import exported
from ad_compiler.frontend.datamodel.dynamic_dicts import View
from ad_compiler.frontend.datamodel.instances import keep_inside
from ad_compiler.frontend.guards.containers import contents_of
from ad_compiler.frontend.outputs import finding, updates
from ad_compiler.frontend.outputs.ordering import Layout
from ad_compiler.frontend.outputs.sharing import Sharing
from ad_compiler.frontend.state import layouts, payloads, records
from ad_compiler.frontend.state.abstract_values import Group, Leaf, Listing, Same, Union
from ad_compiler.frontend.state.assumptions import Reconsider
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.merging import hollow
from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.frontend.state.values import (
    UNBOUND,
    Choice,
    Closure,
    Counted,
    Deque,
    Grown,
    Lookup,
    Model,
    OneShot,
    Range,
    Subarray,
    Text,
    as_choice,
    grown,
    hides_entry,
    identical,
    python_type,
    rebuild_tuple,
    store_in_dict,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.frontend.stdlib import iterators
from ad_compiler.ir.nodes import Node, Operand, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives import views
from ad_compiler.primitives.messages import render
from ad_compiler.tracer.array import Concrete, Kind
from ad_compiler.tracer.staging import Staged, extent_of, integer

_READ_ONLY_VIEWS = (views.broadcast, views.unfold)


def _make_object(cls: type, fields: dict[str, Any]) -> Any:
    instance: Any = hollow(cls)
    for name, value in fields.items():
        if value is not UNBOUND:
            store_in_dict(instance, name, value)
    return instance


def _fill(empty: Any, model: Any) -> None:
    if isinstance(model, collections.deque):
        collections.deque.__init__(empty, model, model.maxlen)
    elif isinstance(model, list | dict):
        empty.extend(model) if isinstance(model, list) else empty.update(model)
    slots = (name for cls in type(model).__mro__ for name in vars(cls).get("__slots__", ()))
    for name in (*getattr(model, "__dict__", ()), *slots, "default_factory"):
        if hasattr(model, name):
            object.__setattr__(empty, name, getattr(model, name))


def _maker_of(container: Any) -> Any:
    if isinstance(container, Deque):
        return functools.partial(collections.deque, maxlen=container.maxlen)
    if isinstance(container, collections.defaultdict):
        return functools.partial(collections.defaultdict, container.default_factory)
    return python_type(container)


def _record(cls: type, keys: tuple[Any, ...], *values: Any) -> Any:
    if issubclass(cls, tuple | list):
        return rebuild_tuple(cls, values) if issubclass(cls, tuple) else list(values)
    fields = dict(zip(keys, values, strict=True))
    return fields if issubclass(cls, dict) else _make_object(cls, fields)


def _from_lists(keys: Any, values: Any = None, factory: Any = None) -> Any:
    """The set or the dict that a `Lookup` with these attributes stands for."""
    if values is None:
        return set(keys)
    entries = dict(zip(keys, values, strict=True))
    return entries if factory is None else collections.defaultdict(factory, entries)


def _lists(flat: Any, lengths: Any) -> list[Any]:
    ends = itertools.accumulate(lengths)
    return [flat[end - length : end] for end, length in zip(ends, lengths, strict=True)]


def _arrays(flat: Any, shapes: Any) -> list[Any]:
    return list(map(np.reshape, _lists(flat, list(map(math.prod, shapes))), shapes))


def _setter_of(owner: Any, name: str) -> Any:
    """Compiled code has run a user's `__setattr__` already. A Cell must hear of the change."""
    if isinstance(owner, Subarray) or hides_entry(type(owner), name):
        return store_in_dict
    is_users = isinstance(type(owner).__setattr__, types.FunctionType)
    return object.__setattr__ if is_users and not isinstance(owner, Versioned) else setattr


class Results:
    """Output `k` is the ndarray `o<k>`. `statements` run in order, and then `value` is returned."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.inputs = machine, machine.inputs
        self.outputs: dict[Operand, str] = {}
        self.plain: set[str] = set()  # the outputs that are more than a Tensor's storage
        self.statements: list[str] = []
        self.value, self.has_value = "None", False
        # The arrays that the caller gets, those of NumPy's among them, and the items of lists.
        self.arrays: set[Operand] = set()
        self.ndarrays: set[Operand] = set()
        self.listed: set[Operand] = set()
        self._shared: set[Operand] = set()  # arrays that the caller gets several views of
        self._known: dict[Extent, str] = {}  # the caller's objects that are found by their stamps
        self._families: dict[int, Any] = {}  # a container for each group of merged ones
        self._built: dict[Any, str] = {}
        self.has_lists = False  # of run-time length
        self._begun: set[int] = set()
        self._changed: set[int] = set()

    def collect(self, result: Any) -> None:
        """The statements build `result`, and bring the caller's objects up to date."""
        self._find_shared(result)
        self.value, self.has_value = self._text(result), result is not None
        self._collect_changes()
        if not identical(
            tuple((modes := self.machine.error_modes).values()),
            tuple(self.machine.callers_modes.values()),
        ):
            self.statements.append(f"np.seterr(**{self._text(modes)})")
        if "known" in self._built:
            entries = ", ".join(f"{stamp}: {text}" for stamp, text in self._known.items())
            self.statements.insert(0, f"known = {{{entries}}}")

    def _find_shared(self, result: Any) -> None:
        heap, stamped = self.machine.heap, self.machine.assumed.stamped_arrays
        changed = map(heap.container, {place.container for place in heap.initial})
        held = heap.reachable([result, *changed]).values()
        arrays: Any = {x.operand: x for x in held if type(x) is Staged and x.kind is Kind.NDARRAY}
        roots = collections.Counter(layouts.view_chain(operand)[0] for operand in arrays)
        self._shared = {root for root, count in roots.items() if count > 1}
        for operand, array in arrays.items():  # first, so that a view of one of these finds it
            is_made = operand in roots and operand not in self.inputs.parameters
            if is_made and stamped.get(array.dtype) and operand not in heap.provenance.addresses:
                self._array(array)

    def _collect_changes(self) -> None:
        heap, inputs = self.machine.heap, self.inputs
        changed: dict[int, dict[Any, Any]] = {}
        for place, old in heap.initial.items():
            changed.setdefault(place.container, {})[place.key] = old
        for identity in changed:
            inputs.require_items(inputs.columns.get(identity, [None])[0])
        for identity in filter(inputs.copies.__contains__, changed):
            (before, source), container = inputs.copies[identity], heap.container(identity)
            if not identical(contents_of(container), before):
                update = next(f for kind, f in self._UPDATES.items() if isinstance(container, kind))
                self._change(container, update(self, container, source.text, before))
        for identity, fields in list(heap.fields.items()):
            for name, old in changed.get(id(fields), {}).items():
                if not identical(old, new := fields.get(name, UNBOUND)):
                    owner, text = heap.container(identity), inputs.sources[identity].text
                    key = owner.real_name(name) if isinstance(owner, Model) else name
                    self._change(owner, [self._update(_setter_of(owner, key), text, key, old, new)])

    def _change(self, owner: Any, statements: list[str]) -> None:
        if id(owner) not in self._changed:
            self._changed.add(id(owner))
            self.inputs.require_distinct(owner)
        self.statements += statements

    @property
    def changes_objects(self) -> bool:
        return bool(self._changed)

    def _update(self, store: Any, owner: str, key: Any, old: Any, new: Any) -> str:
        constant = self.inputs.constant
        arguments = constant(store), owner, constant(key), self._found(old), self._text(new)
        return f"{constant(updates.update_place)}({', '.join(arguments)})"

    def _found(self, value: Any) -> str:
        """A value that the call found in one of the caller's objects, as the guards read it."""
        entry = self.inputs.parameters.get(value.operand) if isinstance(value, Staged) else None
        return entry.text if entry and not entry.is_array else self._text(value)

    def _update_list(self, items: Any, owner: str, before: Any) -> list[str]:
        pairs = enumerate(zip(before, items, strict=False))
        start = next((k for k, pair in pairs if not identical(*pair)), min(len(before), len(items)))
        old = "".join(f"{self._found(item)}, " for item in before[start:])
        new = self._contents(items) if grown(items) else self._items(items[start:])
        return [f"{self.inputs.constant(updates.update_list)}({owner}, {start}, ({old}), {new})"]

    def _update_dict(self, entries: Any, owner: str, before: Any) -> list[str]:
        base = collections.OrderedDict if isinstance(entries, collections.OrderedDict) else dict
        constant, old, new = self.inputs.constant, dict(before), dict(dict.items(entries))
        # A key that has lost its place in the order is removed and added again.
        order, kept = iter(old), {}
        for key in itertools.takewhile(lambda key: key in order, new):
            kept[key] = old[key]
        removed = (constant(key) for key in old if key not in kept)
        return [f"{constant(base.pop)}({owner}, {key}, None)" for key in removed] + [
            self._update(base.__setitem__, owner, key, kept.get(key, UNBOUND), value)
            for key, value in new.items()
            if not identical(kept.get(key, UNBOUND), value)
        ]

    def _update_set(self, members: Any, owner: str, before: Any) -> list[str]:
        return [
            f"set.difference_update({owner}, {self._items(before - members)})",
            f"set.update({owner}, {self._items(members - before)})",
        ]

    _UPDATES: ClassVar[dict[type, Any]] = {list: _update_list, dict: _update_dict, set: _update_set}

    def _named(self, key: Any, text: str) -> str:
        """Build a mutable object once, however often it is returned."""
        self._built[key] = f"r{len(self._built)}"
        self.statements.append(f"{self._built[key]} = {text}")
        return self._built[key]

    def _text(self, value: Any) -> str:
        inputs, constant = self.inputs, self.inputs.constant
        if isinstance(value, Variant):
            value = as_choice(value)
        if isinstance(value, Staged):
            return self._array(value)
        if isinstance(value, Choice):
            return f"{self._items(value.options)}[{self._array(value.tag)}]"
        if isinstance(value, tuple) and (holder := inputs.holder_of(value)):
            return holder
        if isinstance(value, tuple):
            self.machine.heap.on_tuples.require_none(value)
            items = self._items(value)
            is_plain = type(value) is tuple
            return (
                items
                if is_plain
                else f"{constant(rebuild_tuple)}({constant(type(value))}, {items})"
            )
        if isinstance(value, Range | slice):
            return (
                f"{python_type(value).__name__}{self._items((value.start, value.stop, value.step))}"
            )
        if isinstance(value, Text):
            return f"{constant(render)}({constant(value.template)}, {self._items(value.values)})"
        if isinstance(value, Closure | OneShot | types.MethodType | MappingView | View) or (
            isinstance(value, functools.partial) and id(value) not in inputs.sources
        ):
            raise CompileError(
                "compiled code cannot return a function or an iterator that it made",
                "Return arrays, numbers and containers of them.",
            )
        if id(value) in inputs.sources:
            return inputs.sources[id(value)].text
        if id(value) in self._built:
            return self._built[id(value)]
        if isinstance(value, BaseException):
            fields = self._contents(payloads.fields_of(value))
            parts = f"{constant(type(value))}, {self._items(value.args)}, dict({fields})"
            return self._named(id(value), f"{constant(payloads.rebuilt)}({parts})")
        if isinstance(value, list | dict | set) or id(value) in self.machine.heap.fields:
            return self._object(value)
        return constant(value)

    def _object(self, value: Any) -> str:
        """For a container or an object that the call made, or that stands for one of several."""
        constant = self.inputs.constant
        if id(value) in self._begun:  # it holds itself, so it is made empty and filled later
            return self._named(id(value), f"{constant(hollow)}({constant(python_type(value))})")
        self._begun.add(id(value))
        copy = self._copy(value)
        if id(value) in self._built:
            self.statements.append(f"{constant(_fill)}({self._built[id(value)]}, {copy})")
            return self._built[id(value)]
        if self._is_stamped(value, is_item=False):
            stamp = self._text(integer(self.machine.heap.stamp(value)))
            copy = f"{self._finder(finding.find_object)}(known, {copy}, {stamp})"
        return self._named(id(value), copy)

    def _copy(self, value: Any) -> str:
        constant = self.inputs.constant
        if isinstance(value, list | dict | set):
            return f"{constant(_maker_of(value))}({self._contents(value)})"
        if isinstance(value, Model):
            function, arguments = exported(self.machine, value)
            return f"{constant(function)}{self._items(arguments)}"
        keep_inside(self.machine, value)
        fields = self.machine.heap.fields[id(value)]
        if isinstance(value, Lookup):
            lists = (field for name, field in fields.items() if name != "chains")
            return f"{constant(_from_lists)}{self._items(lists)}"
        return f"{constant(_make_object)}({constant(type(value))}, {self._contents(fields)})"

    def _is_stamped(self, container: Any, is_item: bool) -> bool:
        """Whether it must be found by its stamp. If so and nothing has stamps, this starts over."""
        heap, assumed = self.machine.heap, self.machine.assumed
        if len(family := heap.relatives(container)) == 1 and not is_item:
            return False
        originals = list(map(heap.container, heap.originals(container)))
        callers = [each for each in originals if heap.birth(each) == EXTERNAL]
        if assumed.stamps_objects:
            self._known |= {heap.stamp(each): self._text(each) for each in callers}
            return True
        is_second = self._families.setdefault(min(family), container) is not container
        births = (heap.birth(each) or EXTERNAL for each in originals if is_item)
        if callers or is_second or not all(map(heap.provenance.iterations_at, births)):
            assumed.stamps_objects = True
            raise Reconsider
        return False

    def _finder(self, function: Any) -> str:
        """The name of a function whose first argument is `known`."""
        self._built["known"] = "known"
        return self.inputs.constant(function)

    def _each_found(self, finder: str, *columns: str) -> str:
        known = f"{self.inputs.constant(itertools.repeat)}(known)"
        return f"list(map({finder}, {known}, {', '.join(columns)}))"

    def _array_finder(self, dtype: Any) -> str:
        provenance = self.machine.heap.provenance
        for var, entry in self.inputs.parameters.items():
            if entry.is_array and var.type.dtype == dtype:
                self._known[provenance.address(var).stamp] = entry.holder
        return self._finder(finding.find_array)

    def _items(self, values: Any) -> str:
        return f"({''.join(self._text(value) + ', ' for value in values)})"

    def _contents(self, container: Any) -> str:
        if isinstance(container, dict):
            entries = (f"{self.inputs.constant(k)}: {self._text(v)}" for k, v in container.items())
            return f"{{{', '.join(entries)}}}"
        if not (state := grown(container)):
            return f"list({self._items(container)})"
        machine, element, copies = self.machine, state.element, self._copies(container, state)
        heap, length, self.has_lists = machine.heap, records.length_of(state), True

        def item(position: Any) -> Any:
            return records.read(machine.merger(), state, extent_of(position))

        def numbers(field: Callable[[Any], Extent]) -> str:
            fields = Counted(0, length, 1, lambda k: integer(field(item(k))))
            return self._contents(iteration.to_list(machine, iteration.one_shot(machine, fields)))

        members = getattr(element, "members", ())
        if members and self._is_stamped(members[0], is_item=True):
            return self._each_found(self._finder(finding.find_object), copies, numbers(heap.stamp))
        if not isinstance(element, Leaf) or element.kind < Kind.NDARRAY:
            return copies
        self._note(sample := item(0))
        self.listed |= self.ndarrays & {sample.operand}
        if (with_views := machine.assumed.stamped_arrays.get(element.dtype)) is None:
            return copies

        def address(array: Staged) -> list[Extent]:
            return heap.provenance.address(array.operand).fields(with_views)

        columns = (numbers(lambda x, k=k: address(x)[k]) for k in range(len(address(sample))))  # type: ignore[misc]
        return self._each_found(self._array_finder(element.dtype), copies, *columns)

    def _copies(self, container: Any, state: Grown) -> str:
        """A list of new objects that are like the items of a run-time list."""
        machine, element, constant = self.machine, state.element, self.inputs.constant

        def column(function: Any) -> str:
            return self._contents(
                iteration.to_list(machine, iterators.mapped(machine, function, container))
            )

        if isinstance(element, Same):
            return f"[{self._text(element.value)}] * {self._text(state.length)}"
        if isinstance(element, Union) and all(isinstance(each, Same) for each in element.options):
            options = self._items(each.value for each in element.options)  # type: ignore[union-attr]
            return f"list(map({options}.__getitem__, {column(lambda x: x.tag)}))"
        if isinstance(element, Leaf) and element.cases:
            columns = (column(lambda x, case=case: x.option(case)) for case in element.cases)
            rows = f"zip({', '.join(columns)})"
            return f"list(map(tuple.__getitem__, {rows}, {column(lambda x: as_choice(x).tag)}))"
        if isinstance(element, Leaf) and not lists.is_ragged(container):
            rows = self._output(iteration.for_library(machine, container))
            return f"{rows}.tolist()" if element.kind is Kind.PYTHON else f"list({rows})"
        if isinstance(element, Leaf) and element.kind is Kind.NDARRAY:
            flat = machine.invoke(sequences.all_elements, (container, element.dtype), {})
            return f"{constant(_arrays)}({self._output(flat)}, {column(lambda x: x.shape)})"
        if isinstance(element, Listing):
            flat = iteration.to_list(
                machine, machine.call(itertools.chain.from_iterable, (container,))
            )
            rows = f"{constant(_lists)}({self._contents(flat)}, {column(lists.length)})"
            return f"list(map({constant(_maker_of(hollow(element.type)))}, {rows}))"
        is_record = isinstance(element, Group) and (
            element.members or issubclass(element.type, tuple)
        )
        if is_record and issubclass(element.type, tuple):
            is_record = all(type(key) is int for key in element.keys)  # and not attributes
        if is_record and element.keys and not issubclass(element.type, Lookup | Model):
            parts: Any = machine.merger().parts
            columns = (column(lambda x, key=key: parts(x)[key]) for key in element.keys)
            maker = constant(functools.partial(_record, element.type, element.keys))
            return f"list(map({maker}, {', '.join(columns)}))"
        raise CompileError(
            "a list of run-time length can be returned only if its items have one type",
            "Give each item the same structure, dtypes and number of dimensions.",
        )

    def _note(self, array: Staged) -> None:
        self.arrays.add(array.operand)
        if array.kind is Kind.NDARRAY:
            self.ndarrays.add(array.operand)

    def _array(self, value: Staged) -> str:
        if value.kind < Kind.NDARRAY or not type_of(value.operand).is_value:
            return self._output(value)
        self._note(value)
        key = value.operand, value.kind
        if key not in self._built:
            text = self._existing(value) or self._laid_out(value)
            self._built[key] = text if text.isidentifier() else self._named(key, text)
        return self._built[key]

    def _existing(self, value: Staged) -> str | None:
        """For an array that is, or may be, another or a view of another."""
        node = getattr(value.operand, "node", None)
        if node and node.op in _READ_ONLY_VIEWS and value.kind is Kind.NDARRAY:
            entry = self.inputs.parameters.get(layouts.view_chain(node.operands[0])[0])
            if entry and isinstance(entry.example, np.ndarray):
                return self._replayed(node.operands[0], [node])
        base, chain = layouts.view_chain(value.operand)
        entry, provenance = self.inputs.parameters.get(base), self.machine.heap.provenance
        is_callers = entry is not None and entry.is_array
        is_alike = is_callers and (value.kind is Kind.TENSOR) == isinstance(entry.example, Concrete)  # type: ignore[union-attr]
        if is_alike and not chain:
            return entry.holder  # type: ignore[union-attr]
        is_seen = is_alike or base in self._shared
        with_views = self.machine.assumed.stamped_arrays.get(value.dtype)
        if chain and is_seen and value.kind is Kind.NDARRAY and type_of(base).shape:
            view = self._replayed(base, chain)
            if not with_views:
                return view
            stamp = self._text(integer(provenance.view_stamp(chain[-1].result)))
            return f"{self._finder(finding.find_object)}(known, {view}, max({stamp}, 0))"
        if with_views is None and not is_callers:
            return None
        fields = provenance.address(value.operand).fields(bool(with_views or chain))
        if chain and not (with_views or is_callers):
            return None
        numbers = ", ".join(self._text(integer(field)) for field in fields)
        return f"{self._array_finder(value.dtype)}(known, {self._laid_out(value)}, {numbers})"

    def _replayed(self, base: Operand, chain: list[Node]) -> str:
        function, integers = layouts.replay(chain)
        arguments = (Staged(base, Kind.NDARRAY), *(Staged(x, Kind.PYTHON) for x in integers))
        return f"{self.inputs.constant(function)}{self._items(arguments)}"

    def _laid_out(self, value: Staged) -> str:
        """An output, with its axes in memory as NumPy would have them."""
        output, parameters = self._output(value), self.inputs.parameters
        if value.kind is not Kind.NDARRAY or value.ndim < 2 or self.machine.depth:
            return output
        given = {var for var, x in parameters.items() if isinstance(x.example, np.ndarray)}
        layout = Layout(value.operand, self._sharing, given.__contains__)  # type: ignore[arg-type]
        texts = [parameters[var].text for var in layout.parameters]
        arranged = f"{self.inputs.constant(layout)}({', '.join([output, *texts])})"
        if not layout.is_usually_c():
            return arranged
        is_usual = " and ".join(f"{text}.flags.c_contiguous" for text in texts)
        return f"({output} if {is_usual} else {arranged})" if texts else output

    @functools.cached_property
    def _sharing(self) -> Sharing:
        return Sharing(self.machine.builder.block)

    def _output(self, value: Staged) -> str:
        is_tensor = value.kind is Kind.TENSOR
        output = self.outputs.setdefault(value.operand, f"o{len(self.outputs)}")
        if not is_tensor:
            self.plain.add(output)
            return (f"{output}.item()", f"{output}[()]", output)[value.kind]
        wrapped = f"{self.inputs.constant(Concrete.wrap)}({output})"
        return self._built.get(output) or self._named(output, wrapped)
