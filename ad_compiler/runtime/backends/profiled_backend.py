"""Running a program as machine code with probes in it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ad_compiler.codegen.cpu.driver import Lowered
from ad_compiler.codegen.cpu.probes import EMPTY, Site, add_probes
from ad_compiler.codegen.kernels.steps import Kernels
from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.nodes import CALL, Node
from ad_compiler.ir.origin import Origin
from ad_compiler.runtime import native
from ad_compiler.runtime.backends.native_backend import NativeProgram, lowered
from ad_compiler.runtime.backends.protocol import CallSite, Interface, Job
from ad_compiler.runtime.native.layout import PROFILE_HEADER, PROFILE_ROW
from ad_compiler.transforms.pipeline import Calls


class Sample(NamedTuple):
    origin: Origin | None
    seconds: float
    saved_bytes: float


class _AsAdjoint(Rewriter):
    def origin_of(self, node: Node) -> Origin | None:
        return Origin.in_adjoint(node.origin)


class ProfiledProgram(NativeProgram):
    """Every call is inlined, so that each line has its own callers."""

    def prepared(self, job: Job) -> tuple[Lowered, list[int], Interface]:
        job = job.differentiated(Calls.NONE)
        for node in job.body.walk():
            if node.op is CALL and (function := node.attrs["function"]).is_adjoint:
                body = _AsAdjoint().region(function.body)
                node.attrs = {"function": dataclasses.replace(function, body=body, derived={})}
        return lowered(job, self._probed)

    def _probed(self, kernels: Kernels) -> None:
        self.sites: list[Site] = add_probes(kernels)
        self.table = np.zeros(PROFILE_HEADER + PROFILE_ROW * len(self.sites), np.int64)

    def write_call(self, site: CallSite) -> None:
        super().write_call(site)
        call = next(k for k, line in enumerate(site.lines) if line.startswith("status = "))
        site.lines.insert(call, f"{site.constant(self)}.attach(context)")

    def attach(self, context: native.Context) -> None:
        self.table[:] = 0
        context.record_profile(self.table)

    def samples(self) -> Iterator[Sample]:
        """Of the latest call, without the time that the probes took."""
        rows = self.table[PROFILE_HEADER:].reshape(-1, PROFILE_ROW).tolist()
        overhead = rows[EMPTY][0] / max(rows[EMPTY][1], 1)
        for site, (nanoseconds, visits, nbytes) in zip(self.sites, rows, strict=True):
            seconds = 1e-9 * max(nanoseconds - overhead * visits, 0)
            for origin, share in site.shares.items():
                yield Sample(origin, share * seconds, share * nbytes)
