"""Running the readable source itself, from a real file, so that `pdb` can step through it."""

from __future__ import annotations

import functools
import hashlib
import itertools
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler.codegen.readable.module import readable
from ad_compiler.ir.nodes import Function, type_of
from ad_compiler.ir.origin import CompileError, Origin, explained
from ad_compiler.ir.types import INDEX
from ad_compiler.primitives import callouts
from ad_compiler.runtime import reports
from ad_compiler.runtime.backends.protocol import CallSite, Interface, Job, adjoints_of, indented
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.pipeline import Calls


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ad_compiler-", ignore_cleanup_errors=True)


def _result(position: int) -> Any:
    return callouts.external_result(position)[()]


class PythonProgram:
    has_machine_code = from_disk = False

    def __init__(self, job: Job) -> None:
        body = job.differentiated(Calls.ALL).body
        self.interface, self.adjoints = Interface.of(body), adjoints_of(body)
        self.source = source = readable(body, job.name, remove_dead_code, job.constant_names)
        self.positions = source.main.positions
        digest = hashlib.sha256(source.text.encode()).hexdigest()[:12]
        self.path = Path(_folder().name, f"{source.main.name}_{digest}.py")
        self.path.parent.mkdir(0o700, exist_ok=True)  # a forked child may have removed it
        self.path.write_text(source.text, encoding="utf-8")
        self.namespace: dict[str, Any] = {"__name__": self.path.stem, "__file__": str(self.path)}
        exec(compile(source.text, self.path, "exec", dont_inherit=True), self.namespace)
        self.namespace |= {"report_state": reports.receive, "call_external": reports.call_external}
        self.namespace |= {"hand_over": callouts.hand_over, "external_result": _result}
        for own, cls in source.exceptions.items():  # a class may want more than a message
            make = functools.partial(explained, cls, origin=None)
            self.namespace[own] = cls if issubclass(cls, Warning | CompileError) else make

    @classmethod
    def lowered_source(cls, job: Job) -> str:
        return cls(job).source.text

    def hold(self, *parameters: Any) -> None:
        for parameter in parameters:
            np.asarray(parameter._data)  # which brings it over from a GPU

    def _argument(self, site: CallSite, position: int) -> str:
        """A parameter as the readable source takes it."""
        kind, text = self.interface.parameters[position], site.texts[position]
        if position in site.held:
            text = f"np.asarray(current[1][{site.held.index(position)}])"
        elif position not in site.varying:
            return f"int({text})" if kind == INDEX else f"{site.constant(kind.dtype.type)}({text})"
        if kind.is_scalar:
            return f"{text}[()]"
        return f"{text}.copy()" if self.interface.keeps_residuals and kind.is_value else text

    def write_call(self, site: CallSite) -> None:
        site.make_dense()
        arguments = [
            repr(self.source.main.name),
            *(self._argument(site, k) for k in self.positions),
        ]
        call = f"outputs = {site.constant(self)}.run({', '.join(arguments)})"
        site.lines += ["try:", f"    {call}", "finally:", *indented(site.afterwards)]
        for k, result in enumerate(self.interface.results):
            value = f"np.array(outputs[{k}], {site.constant(result.dtype)}, order='C')"
            if not result.is_value:
                value = f"outputs[{k}], {site.constant(self)}, {site.constant(self.adjoints[k])}"
            site.lines.append(f"o{k} = {value}")

    def pull(self, adjoint: Function, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        name, positions, _ = self.source.signatures[adjoint]
        results = self.run(name, saved, *(cotangents[k - adjoint.saved][()] for k in positions))
        dtypes = [type_of(result).dtype for result in adjoint.body.results]
        return list(map(np.array, [results] if len(dtypes) == 1 else results, dtypes))

    def _origin_at(self, line: Any) -> Origin | None:
        """From the last caption before a line, if that is in the same function."""
        above = self.source.text.splitlines()[:line][::-1]
        own = itertools.takewhile(lambda text: not text.startswith("def "), above)
        return next(filter(None, map(self.source.captions.get, map(str.strip, own))), None)

    def run(self, function: str, *arguments: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self.namespace[function](*arguments)
        except Exception as error:
            origin, frames = None, traceback.walk_tb(error.__traceback__)
            if any(frame.f_code is reports.call_external.__code__ for frame, _ in frames):
                raise
            for frame in traceback.extract_tb(error.__traceback__):
                if frame.filename == str(self.path) and (line := self._origin_at(frame.lineno)):
                    origin = line.called_from(origin)
            is_text = len(error.args) == 1 and isinstance(error.args[0], str)
            cause = str(error.args[0] if is_text else error)  # a KeyError would add quotes
            raise explained(type(error), cause, origin).with_traceback(
                error.__traceback__
            ) from None
