"""The order of the passes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

from ad_compiler.ir import switches
from ad_compiler.ir.nodes import CALL, CHECKPOINT, CUSTOM, LOOP, Block, Function
from ad_compiler.ir.verify import verify
from ad_compiler.transforms.autodiff.expand import expand
from ad_compiler.transforms.autodiff.kinks import complete_kinks
from ad_compiler.transforms.autodiff.markers import remove_markers
from ad_compiler.transforms.autodiff.saturation import choose_slopes
from ad_compiler.transforms.autodiff.variation import answer_variation
from ad_compiler.transforms.calls.policy import Calls, choose_calls
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.inline import Inliner, is_whole_call
from ad_compiler.transforms.cleanup.names import name_lists, name_values, unname_views
from ad_compiler.transforms.cleanup.simplify import reads_signs, simplify
from ad_compiler.transforms.gpu.products import gather_parts, use_tensor_cores
from ad_compiler.transforms.gpu.recomputation import recompute
from ad_compiler.transforms.gpu.selection import select_routines
from ad_compiler.transforms.memory.lists import lists_to_arrays, tapes_to_arrays
from ad_compiler.transforms.memory.moves import move_arrays
from ad_compiler.transforms.memory.references import resolve_references
from ad_compiler.transforms.optimise.accumulators import accumulate_sums
from ad_compiler.transforms.optimise.chosen_paths import follow_chosen_paths
from ad_compiler.transforms.optimise.constant_arrays import fold_tables
from ad_compiler.transforms.optimise.early_updates import update_early
from ad_compiler.transforms.optimise.factorising import factorise
from ad_compiler.transforms.optimise.first_last_values import free_ends
from ad_compiler.transforms.optimise.flat_tapes import flatten_tapes
from ad_compiler.transforms.optimise.interchange import interchange_loops
from ad_compiler.transforms.optimise.loop_fusion import fuse_loops
from ad_compiler.transforms.optimise.memoise import memoise
from ad_compiler.transforms.optimise.merge_products import batch_products
from ad_compiler.transforms.optimise.parallel_maps import mark_maps
from ad_compiler.transforms.optimise.private_tapes import privatise_tapes
from ad_compiler.transforms.optimise.reciprocals import use_reciprocals
from ad_compiler.transforms.optimise.rematerialise import rematerialise
from ad_compiler.transforms.optimise.scalar_loops import prepare_scalar_loops
from ad_compiler.transforms.optimise.stencils import gather_stencils
from ad_compiler.transforms.optimise.vectorise import vectorise_maps
from ad_compiler.transforms.optimise.wavefronts import mark_wavefronts, wavefronts
from ad_compiler.transforms.pairs.splitting import has_complex, split_complex
from ad_compiler.transforms.sparsity.graphs import record_graph
from ad_compiler.transforms.tuning import CPU, GPU

__all__ = ["Calls", "differentiated", "optimised"]


def _run(body: Block, *passes: Callable[[Block], Block]) -> Block:
    for step in passes:
        body = step(body)
        if switches.verifies():
            verify(body)
    return body


def differentiated(body: Block, calls: Calls, offers: Collection[str] | None = None) -> Block:
    """From the frontend's IR to calls of forward functions and adjoints.

    For a GPU, `offers` names what its libraries can do.
    """
    if calls is Calls.REPEATED and has_complex(body) and any(map(reads_signs, body.walk())):
        calls = Calls.NONE  # a function does not know that its caller reads the sign of a zero
    choose = functools.partial(choose_calls, wanted=calls)
    move, tidy, as_arrays, derive = (
        functools.partial(step, is_for_reader=calls is Calls.ALL)
        for step in (move_arrays, simplify, lists_to_arrays, expand)
    )
    body = name_lists(body) if calls is Calls.ALL else unname_views(body)
    body = _run(body, remove_dead_code, resolve_references, move, answer_variation)
    if offers is not None and switches.optimizes():
        body = _run(body, remove_dead_code, functools.partial(select_routines, offers=offers))
    body = _run(body, choose, tidy, choose_slopes)
    body = _run(body, memoise) if calls is Calls.REPEATED and switches.optimizes() else body
    body = _run(body, as_arrays, complete_kinks, *[name_values] * (calls is Calls.ALL))
    return _run(body, derive, remove_markers, remove_dead_code, record_graph)


def optimised(body: Block, on_gpu: bool = False, offers: Collection[str] = ()) -> Block:
    """From `differentiated` to what native code is made from: a derivative has no call left."""
    if not switches.optimizes():
        return _run(body, _inlined, split_complex, _callees, factorise, remove_dead_code)
    body = _run(body, use_reciprocals, _inlined, split_complex, _callees, factorise)
    body = _run(body, fold_tables, simplify)
    if any(node.op is LOOP for node in body.walk()):
        body = _run(body, accumulate_sums, simplify, free_ends, simplify)
        while fuse_loops(body):
            body = _run(body, simplify)
        body = _run(
            body,
            *([_privatised] if on_gpu else [_interchanged, _vectorised]),
            flatten_tapes,
            tapes_to_arrays,
            functools.partial(batch_products, target=GPU if on_gpu else CPU),
            follow_chosen_paths,
            prepare_scalar_loops if on_gpu else _prepared_unless_skewed,
        )
    body = _run(body, gather_stencils, simplify)
    if on_gpu:
        narrow = functools.partial(use_tensor_cores, offers=offers)
        body = _run(body, narrow, gather_parts, recompute)
    body = _run(body, rematerialise, remove_dead_code, mark_maps)
    return body if on_gpu else _run(body, update_early, mark_wavefronts)


def _vectorised(body: Block) -> Block:
    return simplify(body) if vectorise_maps(body) else body


def _interchanged(body: Block) -> Block:
    return simplify(body) if interchange_loops(body) else body


def _prepared_unless_skewed(body: Block) -> Block:
    return prepare_scalar_loops(body, [wavefront.inner for wavefront in wavefronts(body)])


def _privatised(body: Block) -> Block:
    return simplify(body) if privatise_tapes(body) else body


def _inlined(body: Block) -> Block:
    return Inliner(lambda x: x.op in (CUSTOM, CHECKPOINT) or is_whole_call(x)).region(body)


def _callees(body: Block) -> Block:
    """The calls that stay get optimised functions."""
    for node in (node for node in body.walk() if node.op is CALL):
        function = node.attrs["function"]
        if "optimised" not in function.derived:
            function.derived["optimised"] = Function(function.name, optimised(function.body))
        node.attrs = {"function": function.derived["optimised"]}
    return body
