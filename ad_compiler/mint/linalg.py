"""Norms and factorisations, as `mint.linalg` spells them."""

from __future__ import annotations

from ad_compiler import ops
from ad_compiler.mint.table import Namespace

entry = Namespace(globals())
entry.share("inv=inverse matrix_norm norm vector_norm")
entry.define("qr", lambda A, mode="reduced": ops.qr(A, mode))
