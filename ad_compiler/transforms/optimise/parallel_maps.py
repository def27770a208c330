"""Turns each loop whose iterations are independent into a parallel map."""

from __future__ import annotations

from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import LOOP, Block
from ad_compiler.transforms.analysis.independence import summed_arrays


def mark_maps(body: Block) -> Block:
    """In place. It runs last, so no pass has to keep a map's promise."""
    aliases = Aliases(body)
    for loop in (node for node in body.walk() if node.op is LOOP):
        if (summed := summed_arrays(loop, aliases)) is not None:
            loop.attrs = loop.attrs | {"summed": tuple(summed)}
    return body
