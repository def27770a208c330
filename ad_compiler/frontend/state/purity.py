"""The callables that may run while compiling, because they have no effect and no hidden input.

Whatever else has source is compiled from it. The rest is refused.
"""

from __future__ import annotations

import datetime
import functools
import inspect
import pathlib
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]

# The pure members of each module. "*" is all that it exports, and "-name" takes one out again.
_PURE = {
    "builtins": """abs all any ascii bin bool bytearray bytes callable chr complex dict divmod
        enumerate filter float format frozenset hex int isinstance issubclass iter len list map max
        min object oct ord pow range repr reversed round set slice sorted str sum tuple zip""",
    "bisect": "bisect_left bisect_right",
    "cmath": "*",
    "collections": "* -ChainMap -UserDict -UserList -UserString",
    "dataclasses": "field",
    "datetime": "date datetime timedelta",
    "fnmatch": "fnmatchcase translate",
    "fractions": "Fraction",
    "inspect": "Parameter Signature cleandoc",
    "json": "dumps loads",
    "keyword": "iskeyword",
    "os.path": "basename dirname isabs join normpath split splitext",
    "pathlib": "PurePath PurePosixPath PureWindowsPath",
    "re": "* -purge",
    "string": "capwords",
    "struct": "calcsize pack unpack",
    "textwrap": "dedent fill indent shorten wrap",
    "functools": "cmp_to_key reduce",
    "itertools": "*",
    "math": "*",
    "operator": "*",
    "types": "GenericAlias MappingProxyType",
    "typing": "NewType TypeVar get_args get_origin is_typeddict",
    "unicodedata": "*",
    # Beside these, the ufuncs, the scalar types and all that the library implements.
    "numpy": """angle apply_over_axes array_equiv asarray_chkfinite base_repr binary_repr broadcast
        can_cast common_type dtype einsum_path finfo format_float_positional format_float_scientific
        frombuffer fromstring histogram2d histogram_bin_edges histogramdd i0 iinfo iscomplex isdtype
        isreal issubdtype kaiser mask_indices min_scalar_type mintypecode packbits poly poly1d
        polyadd polydiv polymul polysub promote_types real_if_close require roots row_stack setxor1d
        sort_complex typename unpackbits""",
    **{f"numpy.{name}": "*" for name in ("char", "dtypes", "fft", "linalg", "strings")},
    **{f"numpy.lib.{name}": "*" for name in ("array_utils", "scimath", "stride_tricks")},
    "numpy.polynomial": "* -set_default_printstyle",
    **{
        f"numpy.polynomial.{name}": "*"
        for name in ("chebyshev", "hermite", "hermite_e", "laguerre", "legendre", "polynomial")
    },
    **{
        f"scipy.{name}": "*"
        for name in ("constants", "integrate", "interpolate", "linalg", "ndimage", "signal")
    },
    **{f"scipy.{name}": "*" for name in ("fftpack", "signal.windows", "spatial.distance")},
    "scipy.fft": """* -get_workers -register_backend -set_backend -set_global_backend -set_workers
        -skip_backend""",
    "scipy.optimize": "* -linprog_verbose_callback -show_options",
    "scipy.cluster.hierarchy": """average centroid complete cophenet cut_tree fcluster fclusterdata
        leaves_list linkage median single ward weighted""",
    "scipy.cluster.vq": "vq whiten",
    "scipy.sparse.csgraph": "*",
    "scipy.spatial": """ConvexHull Delaunay Voronoi distance_matrix geometric_slerp
        minkowski_distance procrustes""",
    "scipy.special": "* -errstate -geterr -seterr",
}
_WITH_SOURCE = {"fnmatch", "fractions", "inspect", "json", "pathlib", "re", "string", "textwrap"}
_WITH_SOURCE |= {"genericpath", "ntpath", "posixpath"}
# A function with one of these parameters draws random numbers.
_SEEDS = {"random_state", "rng", "seed"}

_DATES = """ctime date fromisocalendar fromisoformat fromordinal isocalendar isoformat isoweekday
    replace toordinal weekday"""
# The pure methods that are written in C, by the class of the receiver. The first match counts.
_METHODS = {
    np.generic: """__getitem__ all any argmax argmin as_integer_ratio astype bit_count clip conj
        conjugate copy cumprod cumsum flatten fromhex hex is_integer item max mean min nonzero prod
        ravel repeat reshape round squeeze std sum take tobytes tolist transpose var view""",
    np.ndarray: """__getitem__ astype copy flatten item ravel reshape squeeze tobytes tolist
        transpose""",
    datetime.date: _DATES + " strftime",
    np.ufunc: "accumulate outer reduce reduceat resolve_dtypes",
    type: "mro",
    BaseException: "add_note",
    **dict.fromkeys((re.Pattern, re.Match), "*"),
    **dict.fromkeys(
        (int, float, complex, str, bytes, range, slice, np.dtype, datetime.timedelta), "*"
    ),
}

# This package's code that only emits IR, or makes objects without state.
_STAGING = {
    **dict.fromkeys(("frontend", "ir", "library", "ops", "primitives", "tracer"), "*"),
    **{f"nn.{name}": "*" for name in ("checks", "distributed", "dynamic_lr", "layer", "loss")},
    **{f"nn.{name}": "*" for name in ("learning_rate_schedule", "optim", "wrap")},
    **{f"runtime.objects.{name}": "*" for name in ("dtypes", "precision", "printing")},
    **{f"runtime.api.{name}": "*" for name in ("gradients", "jvp_vjp", "rules", "vmap_jacobians")},
    "amp.scalers": "StaticLossScaler",
    "compat.extras": "_Executor.sync jit_class",
    **dict.fromkeys(("compat.hints", "compat.tensor_numpy", "mint"), "*"),
    **dict.fromkeys(("compat.distributed", "compat.inner_ops", "compat.scipy_linalg"), "*"),
    **dict.fromkeys(("compat.inner_attention", "compat.inner_layers"), "*"),
    "initializer": "Constant Identity One Zero",
    "runtime.objects.cell": "Cell",
    "runtime.jit.compiled": "compile jit",
    "runtime.objects.random": """
        Stream.bits Stream.integers Stream.normal Stream.uniform stream _checked_seed _start
    """,
    "compat.grad_function": "_is_float _summed_to _Function.set_materialize_grads",
}
# This package's functions that only report a setting.
_READING = {
    "communication": "get_group_size get_rank",
    "runtime.objects.context": "get_context",
    "runtime.objects.random": "get_seed",
}
# This package's functions that compiled code calls as plain Python, for their effect.
_OUTSIDE = {"train": "save_checkpoint"}


def is_pure(callee: Any) -> bool:
    """Whether a call with constant arguments depends on them alone, and changes nothing else."""
    if isinstance(callee, types.MethodDescriptorType | types.WrapperDescriptorType):
        return _is_pure_method(callee.__objclass__, callee.__name__)
    if isinstance(callee, types.BuiltinMethodType | types.MethodWrapperType):
        owner, name = callee.__self__, callee.__name__
        if isinstance(owner, type) and name not in vars(type):  # a class method
            return _is_pure_method(owner, name)
        if owner is not None and not isinstance(owner, types.ModuleType):
            is_known = not isinstance(owner, np.ufunc) or is_pure(owner)
            return is_known and _is_pure_method(type(owner), name)
    if any(callee is each for each in (str.maketrans, bytes.maketrans, pathlib.Path)):
        return True
    is_listed = any(id(callee) in _members(module) for module in _PURE if module in sys.modules)
    return is_listed and not _takes_a_seed(callee)


def is_standard(callee: Any) -> bool:
    """Whether it is a function or a class of the standard library that is written in Python."""
    home = callee.__module__ if isinstance(callee, types.FunctionType | type) else None
    return str(home).partition(".")[0] in _WITH_SOURCE


def is_pure_object(callee: Any) -> bool:
    """Whether calling an instance depends on nothing but the arguments and its own attributes."""
    is_builtin = type(callee).__module__ == "builtins"
    return not is_builtin and is_pure(type(callee))


def _is_pure_method(cls: type, name: str) -> bool:
    names = next((names for base, names in _METHODS.items() if issubclass(cls, base)), "")
    return names == "*" or name in names.split()


def _takes_a_seed(callee: Any) -> bool:
    if isinstance(callee, np.ufunc | types.BuiltinFunctionType):
        return False
    try:
        return not _SEEDS.isdisjoint(inspect.signature(callee).parameters)
    except (TypeError, ValueError):  # it is written in C
        return False


@functools.cache
def _members(name: str) -> dict[int, Any]:
    """The pure callables of a module that has been imported, by id."""
    return {id(member): member for member in _listed(sys.modules[name], _PURE[name].split())}


def _listed(module: types.ModuleType, words: list[str]) -> Iterator[Any]:
    namespace = vars(module)
    exported = namespace.get("__all__") or [name for name in namespace if name[0] != "_"]
    for name in exported if "*" in words else words:
        if f"-{name}" not in words and callable(member := namespace.get(name)):
            yield member
            for base in member.__mro__ if isinstance(member, type) else ():
                # What `__new__` gives has yet to be filled in, which compiled code must see.
                own = (each for name, each in vars(base).items() if name != "__new__")
                members = (getattr(each, "fget", each) for each in own)
                functions = (getattr(each, "__func__", each) for each in members)
                yield from filter(inspect.isfunction, functions)
    if module is np:
        for member in namespace.values():
            is_scalar_type = isinstance(member, type) and issubclass(member, np.generic)
            # A datetime64 can be "now".
            if isinstance(member, np.ufunc) or (is_scalar_type and member is not np.datetime64):
                yield member


def only_stages(callee: Any) -> bool:
    """Whether a function or a class of this package may be called with staged values."""
    return _is_in(_STAGING, callee)


def runs_outside(callee: Any) -> bool:
    return _is_in(_OUTSIDE, callee)


def reads_a_setting(callee: Any) -> bool:
    return _is_in(_READING, callee)


def _is_in(table: dict[str, str], callee: Any) -> bool:
    package, *path = (getattr(callee, "__module__", None) or "").split(".")
    homes = (".".join(path[:count]) for count in range(len(path), 0, -1))
    names = next((table[home] for home in homes if home in table), "")
    is_named = names == "*" or getattr(callee, "__qualname__", None) in names.split()
    return package == _PACKAGE and is_named
