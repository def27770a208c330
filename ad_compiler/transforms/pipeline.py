"""The order of the passes. `AD_COMPILER_VERIFY=1` checks the IR after each."""

from __future__ import annotations

import os
from collections.abc import Callable

from ad_compiler.ir.nodes import CALL, CHECKPOINT, CUSTOM, Block
from ad_compiler.ir.verify import verify
from ad_compiler.transforms.dead_code import remove_dead_code
from ad_compiler.transforms.expand import expand
from ad_compiler.transforms.inline import inline
from ad_compiler.transforms.references import resolve_references
from ad_compiler.transforms.simplify import simplify


def _run(body: Block, *passes: Callable[[Block], Block]) -> Block:
    for step in passes:
        body = step(body)
        if os.environ.get("AD_COMPILER_VERIFY"):
            verify(body)
    return body


def differentiated(body: Block) -> Block:
    """From the frontend's IR to what readable source shows: calls of forwards and adjoints."""
    return _run(body, remove_dead_code, resolve_references, simplify, expand, remove_dead_code)


def flattened(body: Block) -> Block:
    """From `differentiated` to one block that native code is made from."""
    return _run(body, lambda block: inline(block, CALL, CUSTOM, CHECKPOINT), simplify, simplify)
