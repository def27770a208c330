"""Making the class of a layer without weights from the function that it applies."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from ad_compiler.runtime.objects.cell import Cell

Method = TypeVar("Method", bound=Callable[..., Any])


class _Applying(Cell):
    """Keeps its arguments as attributes, and passes them to a function after the inputs."""

    _function: ClassVar[Callable[..., Any]]
    _signature: ClassVar[inspect.Signature]
    _settings: ClassVar[tuple[str, ...]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            settings = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.cls_name}{self._signature}: {error}") from None
        settings.apply_defaults()
        for name, value in settings.arguments.items():
            setattr(self, name, value)

    def construct(self, *inputs: Any, **named_inputs: Any) -> Any:
        settings = {name: getattr(self, name) for name in self._settings}
        return self._function(*inputs, **named_inputs, **settings)

    def extend_repr(self) -> str:
        settings = {name: getattr(self, name) for name in self._signature.parameters}
        return ", ".join(f"{name}={x!r}" for name, x in settings.items() if x is not None)


def layer_classes(
    module: str, functions: dict[str, Callable[..., Any]], inputs: int = 1
) -> dict[str, type[Cell]]:
    """A class for each function, made with the arguments that follow the first `inputs`.

    A function that takes `training` is given the Cell's own.
    """

    def layer_class(name: str, function: Callable[..., Any]) -> type[Cell]:
        settings = list(inspect.signature(function).parameters.values())[inputs:]
        arguments = [
            each.replace(kind=each.POSITIONAL_OR_KEYWORD, annotation=each.empty)
            for each in settings
            if each.name != "training"
        ]
        namespace = {
            "__doc__": function.__doc__,
            "__module__": module,
            "_function": staticmethod(function),
            "_settings": tuple(each.name for each in settings),
            "_signature": inspect.Signature(arguments),
        }
        return type(name, (_Applying,), namespace)

    return {name: layer_class(name, function) for name, function in functions.items()}


def as_operator(method: Method) -> Method:
    """For a method that is an operator in MindSpore's layer, and so may be told how to shard."""
    vars(method).update(dict.fromkeys(("add_prim_attr", "recompute", "shard"), _ignore))
    return method


def _ignore(*hints: Any, **named_hints: Any) -> None:
    pass
