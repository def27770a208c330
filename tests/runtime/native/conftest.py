"""Fixtures for running pointer-language source."""

import os
import struct
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from ad_compiler.runtime.native import Context, load


@pytest.fixture(scope="module", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AD_COMPILER_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "native"))
        yield


class Program:
    """A loaded module whose table is packed from ints, floats and arrays."""

    def __init__(self, source):
        self.module = load(textwrap.dedent(source))

    def __call__(self, *arguments, context=None):
        context = context or Context()
        slots = [id(each) if isinstance(each, np.ndarray) else each for each in arguments]
        layout = "".join("d" if isinstance(slot, float) else "q" for slot in slots)
        return self.module.entry(context.address, struct.pack(layout, *slots))


@pytest.fixture(scope="session")
def program():
    return Program


@pytest.fixture(scope="session")
def elementwise():
    """Compile `{name: (element types of x, y, ..., result, expression)}` as one module of loops."""

    def build(cases):
        lines, dispatch = [], []
        for number, (*elements, expression) in enumerate(cases.values()):
            operands = "xyz"[: len(elements) - 1]
            pointers = [f"p{i}: Unique[{element}]" for i, element in enumerate(elements)]
            arrays = [f"array_data(table, {i + 2}, {each})" for i, each in enumerate(elements)]
            lines += [
                f"def loop{number}(n: i64, {', '.join(pointers)}) -> None:",
                "    for i in range(0, n):",
                *(f"        {name} = p{i}[i]" for i, name in enumerate(operands)),
                f"        p{len(operands)}[i] = {expression}",
            ]
            dispatch += [
                f"    if table[0] == {number}:",
                f"        loop{number}(table[1], {', '.join(arrays)})",
            ]
        entry = "def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:"
        compiled = Program("\n".join([*lines, entry, *dispatch, "    return 0"]))

        def run(name, result_dtype, *operands):
            operands = [np.ascontiguousarray(each) for each in operands]
            result = np.empty(operands[0].shape, result_dtype)
            compiled(list(cases).index(name), result.size, *operands, result)
            return result

        return run

    return build


@pytest.fixture(scope="session")
def python():
    """Run a script in a fresh interpreter and return what it prints."""

    def run(script, **environment):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run
