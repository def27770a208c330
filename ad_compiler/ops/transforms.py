"""The transforms that MindSpore also offers in `ops`."""

from __future__ import annotations

from ad_compiler.ops.table import export
from ad_compiler.runtime.gradients import GradOperation, get_grad, grad, value_and_grad
from ad_compiler.runtime.mapping import jacfwd, jacrev, vmap
from ad_compiler.runtime.products import jvp, vjp

for _transform in (GradOperation, get_grad, grad, value_and_grad, jacfwd, jacrev, vmap, jvp, vjp):
    export(_transform)
