"""One record states a call and its result. `test_records.py` derives every check from it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ad_compiler import Tensor, ops

_generator = np.random.default_rng(7)


def normal(*shape):
    return _generator.normal(size=shape)


def fractions(*shape):
    return _generator.uniform(0.1, 0.9, shape)


def int32(values):
    return np.array(values, np.int32)


X, Y, CUBE, VECTOR = normal(2, 3), normal(2, 3), normal(2, 3, 4), normal(3)
P, Q = fractions(2, 3), fractions(2, 3)
INTEGERS = int32([[3, -7, 2], [0, 5, -4]])


@dataclass(frozen=True)
class Slot:
    """Stands for one of the inputs among the arguments of a call."""

    position: int


def _filled(template, inputs):
    if isinstance(template, Slot):
        return inputs[template.position]
    if isinstance(template, list):
        return [_filled(item, inputs) for item in template]
    return template


def _spelling(name, options):
    if name.startswith("."):
        member = name[1:]
        if not hasattr(Tensor, member):
            return lambda x: getattr(x, member)
        return lambda x, *args: getattr(x, member)(*args, **options)
    found = getattr(ops, name)
    return found(**options) if name[0].isupper() else lambda *args: found(*args, **options)


@dataclass(frozen=True)
class Record:
    names: list[str]
    expected: Any
    template: list[Any]
    options: dict[str, Any]
    inputs: list[np.ndarray]
    changes: tuple[np.ndarray, ...] = ()
    follows_dtype: bool = True
    smooth: bool = True

    def changing(self, *contents):
        """The call leaves these contents in its first inputs."""
        return replace(self, changes=contents, smooth=False)

    def with_own_dtype(self):
        """Float results do not simply have the dtype of the float inputs."""
        return replace(self, follows_dtype=False, smooth=False)

    def without_gradient(self):
        """The gradient is by design not that of the value, so another test states it."""
        return replace(self, smooth=False)

    def tensors(self, dtype=np.float64):
        return [Tensor(x, dtype if x.dtype == np.float64 else None) for x in self.inputs]

    def function(self, spellings=None):
        """From the inputs to a list of results, one for each of the first `spellings`."""
        functions = [_spelling(name, self.options) for name in self.names[:spellings]]
        template = self.template

        def call(*inputs):
            arguments = _filled(template, inputs)
            return [function(*arguments) for function in functions]

        return call


def row(names, expected, /, *arguments, **options):
    """`add` is a function, `.add` a member, and `Add` an operator, which takes the options.

    Arrays among the arguments, also inside lists, become Tensor inputs. The rest are constants.
    """
    inputs = []

    def template(argument):
        if isinstance(argument, list):
            return list(map(template, argument))
        if not isinstance(argument, np.ndarray):
            return argument
        inputs.append(argument)
        return Slot(len(inputs) - 1)

    return Record(names.split(), expected, template(list(arguments)), options, inputs)
