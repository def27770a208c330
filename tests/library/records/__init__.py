"""One table of records drives every check of the library.

A table maps names of functions to one call or several. A call gets each function as its first
argument, and the samples that its other parameters name. Plain NumPy says what it must give.
"""

import cmath
import functools
import inspect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from ad_compiler.library.numpy.registry import IMPLEMENTATIONS

from . import (
    arranging,
    complex_numbers,
    distributions,
    elementwise,
    filters,
    indexing,
    interpolators,
    linear,
    reducing,
    solvers,
    sparse,
    special_functions,
)
from .samples import SAMPLES


class Record(NamedTuple):
    name: str  # as in the registry
    label: str
    call: Callable
    program: Callable  # the call, as a function of the samples alone
    samples: tuple


def _method(name):
    return lambda a, *args, **kwargs: getattr(a, name)(*args, **kwargs)


def _original(name):
    root, *path = name.split(".")
    if root == "ndarray":
        (member,) = path
        is_method = callable(getattr(np.ndarray, member))
        return _method(member) if is_method else lambda a: getattr(a, member)
    modules = {"numpy": np, "math": math, "cmath": cmath, "scipy": scipy}
    return functools.reduce(lambda owner, part: getattr(owner, part, None), path, modules[root])


def _full_name(name):
    if name.startswith(("math.", "cmath.", "scipy.")):
        return name
    return f"ndarray{name}" if name.startswith(".") else f"numpy.{name}"


def _samples(call, skipped):
    return tuple(SAMPLES[name] for name in list(inspect.signature(call).parameters)[skipped:])


def _bound(call, function):
    return lambda *samples: call(function, *samples)


def _records(*modules):
    for module in modules:
        for names, calls in module.TABLE.items():
            for name in map(_full_name, names.split()):
                if (function := _original(name)) is None:  # this release of NumPy lacks it
                    continue
                for number, call in enumerate(calls if isinstance(calls, list) else [calls]):
                    label = f"{name}-{number}" if number else name
                    yield Record(name, label, call, _bound(call, function), _samples(call, 1))


def _syntax():
    for label, call in indexing.SYNTAX.items():
        yield Record("syntax", label, call, call, _samples(call, 0))


def _code_run_by(record):
    return record.call, inspect.unwrap(IMPLEMENTATIONS.get(record.name, record.call))


_TABLES = (elementwise, arranging, indexing, reducing, linear, sparse)
RECORDS = {record.label: record for record in (*_records(*_TABLES), *_syntax())}
# Without the records that only spell another's function differently, such as `.sum` for `sum`.
DISTINCT = list({_code_run_by(record): label for label, record in RECORDS.items()}.values())
# These are checked with `-m thorough`.
_SCIPY = (special_functions, distributions, filters, interpolators)
THOROUGH = {record.label: record for record in _records(complex_numbers, solvers, *_SCIPY)}


def has_record(name):
    return name in RECORDS or name in THOROUGH or _original(name) is None
