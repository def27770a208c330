"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable

from ad_compiler.ir import switches
from ad_compiler.ir.nodes import CALL, CHECKPOINT, CUSTOM, LOOP, Block
from ad_compiler.ir.verify import verify
from ad_compiler.transforms.autodiff.expand import expand
from ad_compiler.transforms.autodiff.kinks import complete_kinks
from ad_compiler.transforms.autodiff.markers import remove_markers
from ad_compiler.transforms.autodiff.saturation import choose_slopes
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.inline import inline
from ad_compiler.transforms.cleanup.simplify import simplify
from ad_compiler.transforms.memory.lists import lists_to_arrays, tapes_to_arrays
from ad_compiler.transforms.memory.references import resolve_references
from ad_compiler.transforms.optimise.accumulators import accumulate_sums
from ad_compiler.transforms.optimise.constant_arrays import fold_tables
from ad_compiler.transforms.optimise.factorising import factorise
from ad_compiler.transforms.optimise.first_last_values import free_ends
from ad_compiler.transforms.optimise.loop_fusion import fuse_loops
from ad_compiler.transforms.optimise.merge_products import batch_products
from ad_compiler.transforms.optimise.reciprocals import use_reciprocals
from ad_compiler.transforms.optimise.scalar_loops import prepare_scalar_loops
from ad_compiler.transforms.optimise.stencils import gather_stencils


def _run(body: Block, *passes: Callable[[Block], Block]) -> Block:
    for step in passes:
        body = step(body)
        if switches.verifies():
            verify(body)
    return body


def differentiated(body: Block) -> Block:
    """From the frontend's IR to what readable source shows: calls of forwards and adjoints."""
    body = _run(body, remove_dead_code, resolve_references, simplify, choose_slopes)
    return _run(body, lists_to_arrays, complete_kinks, expand, remove_markers, remove_dead_code)


def flattened(body: Block) -> Block:
    """From `differentiated` to one block that native code is made from."""
    if not switches.optimizes():
        return _run(body, _inlined, factorise, remove_dead_code)
    body = _run(body, use_reciprocals, _inlined, factorise, fold_tables, simplify)
    if any(node.op is LOOP for node in body.walk()):
        body = _run(body, accumulate_sums, simplify, free_ends, simplify)
        while fuse_loops(body):
            body = _run(body, simplify)
        body = _run(body, tapes_to_arrays, batch_products, prepare_scalar_loops)
    return _run(body, gather_stencils, simplify)


def _inlined(body: Block) -> Block:
    return inline(body, CALL, CUSTOM, CHECKPOINT)
