"""Streams over constant text, and Python's tokenizer, by which libraries parse formulas."""

from __future__ import annotations

import io
import tokenize
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import folding, iteration
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Model
from ad_compiler.ir.origin import CompileError


class _Stream(Model):
    """It can only be read, line by line."""

    _lines: Any  # those that are left, and then an empty one

    def readline(self) -> Any:
        if not self._lines:
            refuse("a stream cannot be read once it has been tokenized", "Make another.")
        line = self._lines[0]
        self._lines = self._lines[1:] or self._lines
        return line


class _Text(_Stream):
    stands_for = io.StringIO


class _Bytes(_Stream):
    stands_for = io.BytesIO


def _register(model: type[_Stream]) -> None:
    @form(model.stands_for)
    def new(machine: Machine, *args: Any, **options: Any) -> Any:
        args, options = folding.as_constant((args, options), model.stands_for)
        real = model.stands_for(*args, **options)
        return machine.merger().new_object(model, {"_lines": (*real, real.read())})


def _register_tokenizer(tokenizer: Any) -> None:
    @form(tokenizer)
    def tokens(machine: Machine, readline: Any) -> Any:
        """All the lines are read at once, so the stream cannot be used afterwards."""
        if getattr(readline, "__func__", None) is not _Stream.readline:
            raise CompileError("only a stream of constant text can be tokenized", "Do it outside.")
        fields = machine.heap.fields[id(stream := readline.__self__)]
        lines = iter(folding.as_constant(fields["_lines"], tokenizer))
        machine.change(fields, "_lines", (), stream)
        try:
            return iteration.drained(machine, tokenizer(lambda: next(lines)))
        except (SyntaxError, tokenize.TokenError) as error:  # the program may stop before it
            raise CompileError(f"this text cannot be tokenized: {error}", "Correct it.") from None


for _model in (_Text, _Bytes):
    _register(_model)
for _tokenizer in (tokenize.tokenize, tokenize.generate_tokens):
    _register_tokenizer(_tokenizer)
