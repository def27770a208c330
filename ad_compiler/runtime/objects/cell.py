"""Cell: a tree of layers and Parameters with a `construct` method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MemberDescriptorType
from typing import Any, ClassVar, Self, TypeVar

from ad_compiler.frontend.state.protocols import Versioned, structural
from ad_compiler.ir.types import DType, is_floating
from ad_compiler.library import indexing
from ad_compiler.runtime.objects import cell_state, context
from ad_compiler.runtime.objects.hooks import Hook, HookHandle, run_hooked
from ad_compiler.runtime.objects.names import Names
from ad_compiler.runtime.objects.pickling import with_sources
from ad_compiler.runtime.objects.precision import cast_floats, float_type, wanted_dtype
from ad_compiler.runtime.objects.printing import arguments_kept, tree
from ad_compiler.runtime.objects.registries import Registry
from ad_compiler.runtime.objects.tensor import UNNAMED, Parameter, Tensor
from ad_compiler.runtime.objects.tuning import Tunable
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import checked_dtype

Item = TypeVar("Item")

# Where `compiled_cell` keeps a Cell's compiled code. It is no part of the Cell's state.
_CACHE = "_compiled"
_PRECISION_FLAGS = {"fp16": "float16", "fp32": "float32", "bf16": "bfloat16"}
_RECOMPUTE_TUNING = {
    *("early_stop", "mp_comm_recompute", "output_recompute", "parallel_optimizer_comm_recompute"),
    *("recompute_slice_activation", "use_reentrant"),
}


class ParameterTuple(tuple[Parameter, ...]):
    """Parameters that register with the Cell that they are assigned to."""

    def __new__(cls, parameters: Iterable[Parameter] = ()) -> Self:
        items = tuple(parameters)
        if not all(isinstance(item, Parameter) for item in items):
            raise TypeError("a ParameterTuple holds only Parameters")
        return super().__new__(cls, items)

    def clone(self, prefix: str, init: Any = "same") -> ParameterTuple:
        """New Parameters of the same shapes, named `prefix.name`: an optimizer's state."""
        clones = ParameterTuple(parameter.clone(init) for parameter in self)
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return clones


class Listing(list[Item]):
    """Where MindSpore gives a generator: a list, from whose front `next` takes items."""

    @parsed
    def __next__(self) -> Item:
        if not self:
            raise StopIteration
        return self.pop(0)


class _Unset:
    """Hides a slot from assignments."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, cell: Any, cls: type) -> Any:
        raise AttributeError(f"{cls.__name__!r} object has no attribute {self.name!r}")


class Cell(Tunable):
    """The base of layers and models. Subclasses define `construct`."""

    training = False
    # As in MindSpore, only the Cell whose `set_train` is called changes it.
    phase = "train"
    param_prefix = ""
    # Set by `compile`, on a class or an instance.
    _compile_options: dict[str, Any] | None = None
    _recompute = False
    # Mixed precision: what floats are cast to on the way in, and on the way out.
    _compute_dtype: DType | None = None
    _result_dtype: DType | None = None
    # Whether a Cell assigned to this one takes the attribute's name before its Parameters' names.
    _auto_prefix = True
    # What the names of this Cell's Parameters have been given to start with.
    _prefixes = Names()
    # For each ParameterTuple, the names that its items had when it was assigned.
    _tuple_keys: Mapping[str, list[str]] = {}
    # The attributes that are buffers, and whether each belongs in `state_dict`.
    _persistence: Mapping[str, bool] = {}
    _hooks: tuple[Hook, ...] = ()
    _flags: Mapping[str, Any] = {}
    # Where a property now has the name that a pickle may hold, the attribute behind it.
    _stored_as: ClassVar[Mapping[str, str]] = {"_buffers": "_persistence"}
    # Gives a Cell's compiled code. `runtime.jit` sets it, since it lies above this module.
    _compiler: ClassVar[Callable[[Cell], Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        """Members are found in `__dict__`, so a weight in a slot would never be trained."""
        super().__init_subclass__(**options)
        for base in cls.__mro__:
            for name, member in list(vars(base).items()):
                if isinstance(member, MemberDescriptorType) and getattr(cls, name, None) is member:
                    setattr(cls, name, _Unset(name))

    def __init__(self, auto_prefix: bool = True, flags: Any = None) -> None:
        self._auto_prefix = auto_prefix
        if flags:
            self.add_flags(**flags)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define `construct`")

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        """What a call does, eagerly and compiled."""
        if self._compute_dtype is None and self._result_dtype is None:
            return self.construct(*args, **kwargs)
        result = self.construct(*self._cast(args), **self._cast(kwargs))
        return cast_floats(result, self._result_dtype)

    def _cast(self, value: Any) -> Any:
        """`value` in the precision that `to_float` chose, if it chose any."""
        return cast_floats(value, self._compute_dtype)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compile_options is None and context.settings["mode"] != context.GRAPH_MODE:
            try:
                if self._hooks:
                    return run_hooked(self, self._run, args, kwargs)
                return self._run(*args, **kwargs)
            except ValueError as error:
                self._note_place(error)
                raise
        if (compiled := self.__dict__.get(_CACHE)) is None or compiled._target is not self:
            compiled = Cell._compiler(self)
        return compiled(*args, **kwargs)

    def _note_place(self, error: Exception) -> None:
        """Have an error name the innermost layer that it arose in."""
        path, start = self._prefixes.own.removesuffix("."), "in the layer "
        if path and not any(note.startswith(start) for note in getattr(error, "__notes__", ())):
            error.add_note(f"{start}{path} ({self.cls_name})")

    def __setattr__(self, name: str, value: Any) -> None:
        held = self.__dict__.get(name)
        if isinstance(held, Parameter) and value is not None and not isinstance(value, Parameter):
            indexing.setitem(held, ..., value)
        elif held is not value or value is None:
            self._adopt(name, value)
            if isinstance(value, Cell | Parameter) and not isinstance(held, Cell | Parameter):
                vars(self).pop(name, None)  # it takes its turn now, and not that of a placeholder
            super().__setattr__(name, value)

    def _adopt(self, name: str, value: Any) -> None:
        """Name the Parameters that `value` brings, as checkpoints will know them."""
        if isinstance(value, Cell) and self._auto_prefix:
            value.update_parameters_name(f"{name}.")
        elif isinstance(value, Parameter) and value.name == UNNAMED:
            value.name = name
        elif isinstance(value, ParameterTuple):
            keys = self._tuple_keys
            taken = sum(key.startswith(f"{UNNAMED}$") for held in keys.values() for key in held)
            for number, item in enumerate([p for p in value if p.name == UNNAMED], taken + 1):
                item.name = f"{UNNAMED}${number}"
            self._tuple_keys = {**keys, name: [item.name for item in value]}

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_sources(super().__reduce_ex__(protocol), self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != _CACHE}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update({self._stored_as.get(name, name): x for name, x in state.items()})

    def _members(self) -> Iterator[tuple[str, Any]]:
        """The values that may be Parameters or Cells, with their keys, in order of assignment."""
        for name, value in vars(self).items():
            if isinstance(value, ParameterTuple):
                yield from zip(self._tuple_keys[name], value, strict=True)
            elif name != _CACHE:
                yield name, value

    @property
    def _cells(self) -> Registry:
        return Registry(self, "cells")

    @_cells.setter
    def _cells(self, entries: Mapping[str, Any]) -> None:
        self._cells.replace(entries)

    @property
    def _params(self) -> Registry:
        return Registry(self, "params")

    @_params.setter
    def _params(self, entries: Mapping[str, Any]) -> None:
        self._params.replace(entries)

    @property
    def _buffers(self) -> Registry:
        return Registry(self, "buffers")

    @_buffers.setter
    def _buffers(self, entries: Mapping[str, Any]) -> None:
        self._buffers.replace(entries)

    @structural
    def _entries(self, sort: str) -> dict[str, Any]:
        cls = Cell if sort == "cells" else Parameter
        return {name: value for name, value in self._members() if isinstance(value, cls)}

    def _enter(self, sort: str, name: str, value: Any) -> None:
        if sort == "buffers":
            return self.register_buffer(name, value, self._persistence.get(name, True))
        if not isinstance(value, (Cell if sort == "cells" else Parameter) | None):
            raise TypeError(f"`_{sort}` cannot hold a {type(value).__name__}")
        self._require_own_attribute(name)
        Versioned.__setattr__(self, name, value)

    def _remove(self, name: str) -> None:
        self._require_own_attribute(name)
        self._persistence = {key: x for key, x in self._persistence.items() if key != name}
        delattr(self, name)

    def _require_own_attribute(self, name: str) -> None:
        if any(name in keys for keys in self._tuple_keys.values()):
            raise TypeError(f"{name} is in a ParameterTuple; assign a new tuple")

    def insert_child_to_cell(self, child_name: str, child_cell: Cell) -> None:
        setattr(self, child_name, child_cell)

    def insert_param_to_cell(
        self, param_name: str, param: Parameter, check_name_contain_dot: bool = True
    ) -> None:
        setattr(self, param_name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a Tensor that is state, but no Parameter."""
        if not name or "." in name or (hasattr(self, name) and name not in self._persistence):
            raise KeyError(f"a buffer needs an unused name without dots, not {name!r}")
        if not isinstance(tensor, Tensor | None):
            raise TypeError(f"a buffer is a Tensor or None, not {type(tensor).__name__}")
        self._persistence = {**self._persistence, name: persistent}
        setattr(self, name, Tensor(tensor) if isinstance(tensor, Parameter) else tensor)

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> list[tuple[str, Tensor]]:
        found: dict[int, tuple[str, Tensor]] = {}
        for path, cell in self.cells_and_names(name_prefix=prefix)[: None if recurse else 1]:
            for name in cell._persistence:
                if (value := vars(cell).get(name)) is not None:
                    found.setdefault(id(value), (f"{path}.{name}" if path else name, value))
        return Listing(found.values())

    def buffers(self, recurse: bool = True) -> list[Tensor]:
        return [value for _, value in self.named_buffers(recurse=recurse)]

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        if name not in (cell := self.get_sub_cell(path))._persistence:
            raise AttributeError(f"{cell.cls_name} has no buffer named {name!r}")
        return getattr(cell, name)

    def get_sub_cell(self, target: str) -> Cell:
        """The Cell at a path such as "blocks.0.norm"."""
        cell = self
        for name in target.split(".") if target else ():
            if name not in cell.name_cells():
                raise AttributeError(f"{cell.cls_name} has no Cell named {name!r}")
            cell = cell.name_cells()[name]
        return cell

    def _register(self, hook: Hook, prepend: bool = False) -> HookHandle:
        if not callable(hook.function):
            raise TypeError(f"a hook is a function, not {type(hook.function).__name__}")
        self._hooks = (hook, *self._hooks) if prepend else (*self._hooks, hook)
        return HookHandle(self, hook)

    def register_forward_pre_hook(
        self, hook_fn: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """`hook_fn(cell, inputs)` runs before `construct`, and may return other inputs."""
        return self._register(Hook("forward_pre", hook_fn, with_kwargs), prepend)

    def register_forward_hook(
        self, hook_fn: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """`hook_fn(cell, inputs, output)` runs after `construct`, and may return another output."""
        return self._register(Hook("forward", hook_fn, with_kwargs), prepend)

    def register_backward_pre_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """`hook_fn(cell, grad_output)` runs before the adjoint, and may return other gradients."""
        return self._register(Hook("backward_pre", hook_fn))

    def register_backward_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """`hook_fn(cell, grad_input, grad_output)` may return another `grad_input`."""
        return self._register(Hook("backward", hook_fn))

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Name each Parameter by `prefix` and its path from this Cell."""
        self._rename(Names.alike(prefix), set(), recurse)

    def _rename(self, prefixes: Names, seen: set[int], recurse: bool = True) -> None:
        seen.add(id(self))
        self._prefixes = prefixes
        for key, value in self._members():
            if isinstance(value, Parameter) and id(value) not in seen:
                seen.add(id(value))
                value.name = prefixes.own + key
                if "." not in key:  # in a ParameterTuple it goes by the name that it had
                    value._names = prefixes.then(key)
        for key, child in self.name_cells().items() if recurse else ():
            if id(child) not in seen:
                child._rename(self._prefixes_below(key), seen)

    def _prefixes_below(self, key: str) -> Names:
        return self._prefixes.then(f"{key}.")

    @property
    def _names_children(self) -> bool:
        return self._auto_prefix

    @structural
    def parameters_and_names(
        self, name_prefix: str = "", expand: bool = True
    ) -> list[tuple[str, Parameter]]:
        """Each Parameter once, with its path: a Cell's own, then its children's."""
        found: dict[int, tuple[str, Parameter]] = {}
        cells = self.cells_and_names(name_prefix=name_prefix)
        for path, cell in cells if expand else cells[:1]:
            for name, value in cell._members():
                if isinstance(value, Parameter):
                    found.setdefault(id(value), (f"{path}.{name}" if path else name, value))
        return Listing(found.values())

    @structural
    def name_cells(self) -> dict[str, Cell]:
        """The Cells directly below this one."""
        return {name: value for name, value in self._members() if isinstance(value, Cell)}

    @structural
    def cells(self) -> list[Cell]:
        return list(self.name_cells().values())

    @structural
    def cells_and_names(self, cells: None = None, name_prefix: str = "") -> list[tuple[str, Cell]]:
        """This Cell and all below it, depth first, each once."""
        if cells is not None:
            raise ValueError("`cells` must be None")
        found: dict[int, tuple[str, Cell]] = {}

        def visit(path: str, cell: Cell) -> None:
            if id(cell) not in found:
                found[id(cell)] = (path, cell)
                for name, child in cell.name_cells().items():
                    visit(f"{path}.{name}" if path else name, child)

        visit(name_prefix, self)
        return Listing(found.values())

    @structural
    def get_parameters(self, expand: bool = True) -> list[Parameter]:
        if expand:
            cell_state.check_registered(self, to_train=False)
        return Listing(parameter for _, parameter in self.parameters_and_names(expand=expand))

    @structural
    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        if recurse:
            cell_state.check_registered(self, to_train=True)
        return [each for each in self.get_parameters(recurse) if each.requires_grad]

    @structural
    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [each for each in self.get_parameters(recurse) if not each.requires_grad]

    @structural
    def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
        """The Parameters by their names."""
        return {parameter.name: parameter for parameter in self.get_parameters(recurse)}

    @structural
    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The Parameters and the persistent buffers, by their paths from this Cell."""
        return dict(cell_state.entries(self, prefix))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> cell_state.IncompatibleKeys:
        """Copy values in by path. With `strict`, the paths must be exactly this Cell's."""
        return cell_state.load(self.state_dict(), state_dict, strict)

    def apply(self, fn: Callable[[Cell], Any]) -> Self:
        """Call `fn` on every Cell below this one, and then on this one."""
        for child in self.cells():
            child.apply(fn)
        fn(self)
        return self

    def set_train(self, mode: bool = True) -> Self:
        self.phase = "train" if mode else "predict"
        for _, cell in self.cells_and_names():
            cell.training = mode
        return self

    def to_float(self, dst_type: Any) -> Self:
        """Compute in `dst_type` in this Cell and all below it. Parameters keep their dtype."""
        dtype = float_type(dst_type)
        for _, cell in self.cells_and_names():
            cell._compute_dtype = dtype
            # A Parameter that `construct` reads without a cast would promote the result.
            cell._result_dtype = dtype if cell.get_parameters(expand=False) else None
        return self

    def to(self, *targets: Any, dtype: Any = None, **placement: Any) -> Self:
        """Convert the floats among the Parameters and buffers. A device is ignored."""
        if (dtype := wanted_dtype(*targets, dtype)) is None:
            return self
        if not is_floating(checked_dtype(dtype)):
            raise TypeError(f"a Cell's floats can only be converted to floats, not to {dtype}")
        for _, cell in self.cells_and_names():
            for name, value in list(cell._members()):
                if isinstance(value, Parameter) and is_floating(value.dtype):
                    value.set_dtype(dtype)
                elif name in cell._persistence:
                    setattr(cell, name, cast_floats(value, checked_dtype(dtype)))
        return self

    def recompute(self, mode: bool = True, **tuning: Any) -> Self:
        """Save memory: keep only this Cell's inputs for the adjoint, which runs it again."""
        if unknown := sorted(tuning.keys() - _RECOMPUTE_TUNING):
            raise ValueError(f"recompute does not support {', '.join(unknown)}")
        self._recompute = mode
        return self

    def add_flags(self, **flags: Any) -> Self:
        """Set attributes. `fp16` and `fp32` choose a precision, and the rest are only hints."""
        self._flags = {**self._flags, **flags}
        for name, value in flags.items():
            if value and name in _PRECISION_FLAGS:
                self.to_float(_PRECISION_FLAGS[name])
            setattr(self, name, value)
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        return self.apply(lambda cell: cell.add_flags(**flags))

    def get_flags(self) -> dict[str, Any]:
        return dict(self._flags)

    def init_parameters_data(self, auto_parallel_mode: bool = False) -> dict[Parameter, Parameter]:
        return {parameter: parameter for parameter in self.get_parameters()}

    def check_names_and_refresh_name(self) -> None:
        if len(self.parameters_dict()) < len(self.get_parameters()):
            self.update_parameters_name()

    def update_cell_prefix(self) -> None:
        for path, cell in self.cells_and_names():
            cell.param_prefix = path

    @property
    def cls_name(self) -> str:
        return type(self).__name__

    def _get_name(self) -> str:
        return self.cls_name

    def extend_repr(self) -> str:
        """What `print` shows of this Cell beside its children."""
        return arguments_kept(self)

    def __repr__(self) -> str:
        return tree(self.cls_name, self.extend_repr(), self.name_cells())
