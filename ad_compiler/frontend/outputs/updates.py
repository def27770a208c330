"""What a launcher calls to change the caller's objects.

Each function is given what the call found and what it left, and changes only what differs. So
calls on several threads may write to separate places of one object. No method that a subclass
overrides is used, since compiled code has already done what that method does.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.frontend.state.values import NUMBERS, UNBOUND, identical


def _differ(old: Any, new: Any) -> bool:
    if old is new:
        return False
    if isinstance(old, NUMBERS) and type(old) is type(new) and old and old == old:
        return bool(old != new)  # for speed: only zeros and NaN need more than this
    return not identical(old, new)


def update_place(store: Callable[..., None], owner: Any, key: Any, old: Any, new: Any) -> None:
    """For an attribute or an entry of a dict. `new` is unbound if no path that ran has set it."""
    if new is not UNBOUND and _differ(old, new):
        store(owner, key, new)


def update_list(items: Any, start: int, old: Sequence[Any], new: Sequence[Any]) -> None:
    """`old` and `new` are the items from position `start` on."""
    base: Any = list if isinstance(items, list) else collections.deque
    for position, (before, after) in enumerate(zip(old, new, strict=False), start):
        if _differ(before, after):
            base.__setitem__(items, position, after)
    for position in reversed(range(start + len(new), start + len(old))):
        base.__delitem__(items, position)
    base.extend(items, new[len(old) :])
