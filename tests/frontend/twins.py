"""Running a function plainly and compiled on equal arguments, and comparing all that is left."""

import contextlib
import copy

import numpy as np

import ad_compiler as ad

WAYS = {"python": {"backend": "python"}, "native": {}, "cuda": {"device": "cuda"}}


def picture(value):
    """The contents of `value`, and which of its objects are one or share memory."""
    numbers, arrays = {}, []

    def draw(x):
        if isinstance(x, float | np.floating):
            return round(float(x), 5)
        if isinstance(x, tuple):
            return tuple(map(draw, x))
        if not isinstance(x, np.ndarray | ad.Tensor | list | dict) and not hasattr(x, "__dict__"):
            return x
        if id(x) in numbers:
            return "the same as", numbers[id(x)][0]
        numbers[id(x)] = len(numbers), x
        if isinstance(x, np.ndarray):
            shared = [k for k, other in enumerate(arrays) if np.shares_memory(x, other)]
            arrays.append(x)
            return x.dtype.str, np.round(x, 5).tolist(), "shares with", shared
        if isinstance(x, ad.Tensor):
            return "tensor", np.round(x.asnumpy().astype(float), 4).tolist()
        if isinstance(x, list):
            return list(map(draw, x))
        entries = x.items() if isinstance(x, dict) else sorted(vars(x).items())
        return type(x).__name__, [(key, draw(item)) for key, item in entries]

    return draw(value)


def outcome(function, args):
    """The arguments as the call leaves them, and its result or the class of its error."""
    held = parts(args)
    try:
        result = function(*args)
    except Exception as error:
        result = type(error).__name__
    return picture((held, args, result))


def parts(value):
    """Every object in `value`, so that one which is replaced by a copy shows."""
    inner = getattr(value, "__dict__", None) if not isinstance(value, ad.Tensor) else None
    with contextlib.suppress(AttributeError):
        inner = value.values() if isinstance(value, dict) else inner.values()
    inner = value if isinstance(value, list | tuple) else inner or ()
    return [value, *(part for item in inner for part in parts(item))]


def check_twins(function, *args, way="python", transform=None):
    compiled = ad.compile(function, **WAYS[way])
    expected = outcome(function, copy.deepcopy(args))
    if transform is not None:
        compiled = transform(compiled)
    assert outcome(compiled, copy.deepcopy(args)) == expected
