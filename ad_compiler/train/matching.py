"""Which entry of a checkpoint belongs to which Parameter."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.names import Names
from ad_compiler.runtime.objects.tensor import Parameter

Keys = dict[Parameter, str]

# How a file names its entries -> the spellings that it may use. See `_spellings`.
NAMINGS = {
    "names": ("own",),
    "places": ("places",),
    "0.1.0": ("released",),
    "mindspore": ("mindspore", "sliced", "wrapped"),
    "unknown": ("mindspore", "sliced", "wrapped", "released"),
    "edited": ("own", "released"),
}
# One of these serves instead if it finds more.
_FALLBACKS = ("own", "places")


def names_by_place(net: Cell) -> Keys:
    """The names of the Parameters, but for any that a Cell outside `net` has since renamed."""
    places: dict[Parameter, list[str]] = collections.defaultdict(list)

    def visit(cell: Cell, prefix: str, above: tuple[Cell, ...]) -> None:
        for key, value in vars(cell).items():
            if isinstance(value, Parameter):
                places[value].append(prefix + key)
        for key, child in cell.name_cells().items():
            if child not in above:
                own = f"{prefix}{key}." if cell._names_children else child._prefixes.own
                visit(child, own, (*above, child))

    visit(net, net._prefixes.own, (net,))
    moved = {
        each: paths[0]
        for each, paths in places.items()
        if each._names and each._names.own == each.name and each.name not in paths
    }

    def name_of(each: Parameter) -> str:
        if each in moved or each._namesake not in moved or not each._names:
            return moved.get(each, each.name)
        return each._names._replace(released=moved[each._namesake]).within(each.name).released

    return {each: name_of(each) for each in net.get_parameters()}


def _spellings(net: Cell) -> dict[str, Keys]:
    names = {p: (p._names or Names.alike(p.name)).within(p.name) for p in net.get_parameters()}
    found = {field: {p: getattr(n, field) for p, n in names.items()} for field in Names._fields}
    # A wrapper renames all below it by their paths, in MindSpore too.
    return found | {"places": names_by_place(net), "wrapped": found["own"]}


def _best_prefixes(wanted: set[str], keys: Iterable[str]) -> list[str]:
    """What a wrapper put before the names: the shallowest prefixes under which most are found."""
    hits: collections.Counter[str] = collections.Counter()
    for key in keys:
        starts = [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")]
        hits.update(key[:start] for start in starts if key[start:] in wanted)
    merit = {prefix: (count, -prefix.count(".")) for prefix, count in hits.items()}
    highest = max(merit.values(), default=None)
    return sorted(prefix for prefix in merit if merit[prefix] == highest) or [""]


class _Reading(NamedTuple):
    keys: Keys
    prefixes: list[str]
    merit: int


def matched(
    net: Cell,
    values: Mapping[str, Any],
    naming: str,
    strict: bool,
    fits: Callable[[Parameter, Any], bool],
    source: str,
) -> Keys:
    """The key in `values` of each Parameter that has one. It raises rather than guess."""
    spellings = _spellings(net)

    def reading(spelling: str) -> _Reading:
        names, is_bare = spellings[spelling], strict or spelling in ("mindspore", "sliced")
        prefixes = [""] if is_bare else _best_prefixes(set(names.values()), values)
        keys: Keys = {}
        for parameter, name in names.items() if spelling != "wrapped" or prefixes[0] else ():
            if key := next((k for k in (prefixes[0] + name, name) if k in values), None):
                keys[parameter] = key
        fitting = {key for parameter, key in keys.items() if fits(parameter, values[key])}
        return _Reading(keys, prefixes, len(fitting) + len(set(keys.values())))

    likely = list(map(reading, NAMINGS[naming]))
    best = max([*likely, *map(reading, _FALLBACKS)], key=lambda each: each.merit)
    if len(best.prefixes) > 1:
        raise RuntimeError(
            f"{source} has the net's names under each of {best.prefixes}; choose one"
        )
    for rival in likely:
        if rival.merit == best.merit and rival.keys != best.keys:
            _refuse_to_choose(best.keys, rival.keys, source)
    owners: dict[str, Parameter] = {}
    for parameter, key in best.keys.items():
        if (first := owners.setdefault(key, parameter)).name != parameter.name:
            raise RuntimeError(
                f"{source} does not tell whether {key!r} is {first.name!r} or {parameter.name!r}, "
                "which MindSpore gives the same name; rename the entry to one of them"
            )
    return best.keys


def _refuse_to_choose(one: Keys, other: Keys, source: str) -> None:
    parameter = next(each for each in (*one, *other) if one.get(each) != other.get(each))
    first, second = (repr(x[parameter]) if parameter in x else "missing" for x in (one, other))
    raise RuntimeError(
        f"{source} does not tell whether {parameter.name!r} is {first} or {second}: MindSpore and "
        "release 0.1.0 number the Cells of a slice differently. Give load_checkpoint "
        "naming='mindspore' or naming='0.1.0', or naming='names' to go by the net's own names"
    )
