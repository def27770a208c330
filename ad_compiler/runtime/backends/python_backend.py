"""Running the readable source itself, from a real file, so that `pdb` can step through it."""

from __future__ import annotations

import functools
import hashlib
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler.codegen.readable.module import readable
from ad_compiler.ir.nodes import Block, Function, type_of
from ad_compiler.ir.origin import CompileError, explained
from ad_compiler.runtime import reports
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ad_compiler-", ignore_cleanup_errors=True)


class PythonProgram:
    def __init__(self, body: Block, name: str) -> None:
        self.source = source = readable(body, name, remove_dead_code)
        self.positions = source.main.positions
        digest = hashlib.sha256(source.text.encode()).hexdigest()[:12]
        self.path = Path(_folder().name, f"{source.main.name}_{digest}.py")
        self.path.parent.mkdir(0o700, exist_ok=True)  # a forked child may have removed it
        self.path.write_text(source.text, encoding="utf-8")
        self.namespace: dict[str, Any] = {"__name__": self.path.stem, "__file__": str(self.path)}
        exec(compile(source.text, self.path, "exec", dont_inherit=True), self.namespace)
        self.namespace["report_state"] = reports.receive
        for own, cls in source.exceptions.items():  # a class may want more than a message
            make = functools.partial(explained, cls, origin=None)
            self.namespace[own] = cls if issubclass(cls, Warning | CompileError) else make

    def pull(self, adjoint: Function, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        name, positions, _ = self.source.signatures[adjoint]
        results = self.run(name, saved, *(cotangents[k - adjoint.saved][()] for k in positions))
        dtypes = [type_of(result).dtype for result in adjoint.body.results]
        return list(map(np.array, [results] if len(dtypes) == 1 else results, dtypes))

    def run(self, function: str, *arguments: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self.namespace[function](*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = [frame.lineno for frame in frames if frame.filename == str(self.path)][-1]
            captions = map(str.strip, self.source.text.splitlines()[:line][::-1])
            origin = next(filter(None, map(self.source.captions.get, captions)), None)
            is_text = len(error.args) == 1 and isinstance(error.args[0], str)
            cause = str(error.args[0] if is_text else error)  # a KeyError would add quotes
            raise explained(type(error), cause, origin).with_traceback(
                error.__traceback__
            ) from None
