"""Cell: a tree of layers and Parameters with a `construct` method."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from ad_compiler.frontend.protocols import Stageable, Versioned, structural
from ad_compiler.library import indexing
from ad_compiler.runtime import context
from ad_compiler.runtime.tensor import Parameter


class ParameterTuple(tuple[Parameter, ...]):
    """Parameters that register with the Cell that they are assigned to."""

    def __new__(cls, parameters: Iterable[Parameter] = ()) -> Self:
        items = tuple(parameters)
        if not all(isinstance(item, Parameter) for item in items):
            raise TypeError("a ParameterTuple holds only Parameters")
        return super().__new__(cls, items)


class Cell(Versioned, Stageable):
    """The base of layers and models. Subclasses define `construct`."""

    training = False
    # Set by `compile`, on a class or an instance.
    _compile_options: dict[str, Any] | None = None

    def __init__(self, auto_prefix: bool = True, flags: Any = None) -> None:
        self._auto_prefix = auto_prefix

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define `construct`")

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        """What a call does, eagerly and compiled."""
        return self.construct(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compile_options is None and context.settings["mode"] != context.GRAPH_MODE:
            return self._run(*args, **kwargs)
        from ad_compiler.runtime.compiled import compiled_cell

        return compiled_cell(self)(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        held = self.__dict__.get(name)
        if isinstance(held, Parameter) and value is not None and not isinstance(value, Parameter):
            indexing.setitem(held, ..., value)
        elif held is not value or value is None:
            super().__setattr__(name, value)

    def _members(self) -> Iterator[tuple[str, Any]]:
        """The attributes that may hold Parameters or Cells, in the order of assignment."""
        return iter(vars(self).items())

    @structural
    def parameters_and_names(self) -> list[tuple[str, Parameter]]:
        found: dict[int, tuple[str, Parameter]] = {}
        for prefix, cell in self.cells_and_names():
            for name, value in cell._members():
                for item in value if isinstance(value, ParameterTuple) else (value,):
                    if isinstance(item, Parameter):
                        leaf = name if item is value else item.name
                        found.setdefault(id(item), (f"{prefix}.{leaf}" if prefix else leaf, item))
        return list(found.values())

    @structural
    def cells_and_names(self) -> list[tuple[str, Cell]]:
        """This Cell and all below it, depth first, each once."""
        found: dict[int, tuple[str, Cell]] = {}

        def visit(path: str, cell: Cell) -> None:
            if id(cell) not in found:
                found[id(cell)] = (path, cell)
                for name, value in cell._members():
                    if isinstance(value, Cell):
                        visit(f"{path}.{name}" if path else name, value)

        visit("", self)
        return list(found.values())

    @structural
    def get_parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.parameters_and_names()]

    @structural
    def trainable_params(self) -> list[Parameter]:
        return [parameter for parameter in self.get_parameters() if parameter.requires_grad]

    def set_train(self, mode: bool = True) -> Self:
        for _, cell in self.cells_and_names():
            cell.training = mode
        return self
