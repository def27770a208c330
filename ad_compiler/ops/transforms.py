"""The transforms that MindSpore also offers in `ops`."""

from __future__ import annotations

from ad_compiler.ops.table import export
from ad_compiler.runtime.api.gradients import GradOperation, get_grad, grad, value_and_grad
from ad_compiler.runtime.api.jvp_vjp import jvp, vjp
from ad_compiler.runtime.api.vmap_jacobians import jacfwd, jacrev, vmap

for _transform in (GradOperation, get_grad, grad, value_and_grad, jacfwd, jacrev, vmap, jvp, vjp):
    export(_transform)
