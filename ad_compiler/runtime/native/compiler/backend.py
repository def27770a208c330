"""Optimise LLVM IR and emit an object file, on any thread."""

import contextlib
import ctypes
import threading
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ..host import processor

# llvmlite holds one lock around every call. These two take nearly all the time, and LLVM lets them
# run at once on modules that share no context and no target machine.
_run_unlocked = ffi.lib.LLVMPY_RunNewModulePassManager._cfn
_emit_unlocked = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn

# This part of the SLP vectoriser, new in LLVM 22, aborts the process on some blocks with branches.
if llvm.llvm_version_info >= (22,):
    llvm.set_option("", "-slp-copyable-elements=false")


class Backend:
    """Compiles one module. Setting up takes many short calls, which must each wait for the GIL.

    `late_definitions` holds the IR of functions that the module only declares. They are inlined
    after optimisation, so the vectoriser sees a pure call where the result has a branch.
    `level` is LLVM's, from 0 to 3. Only the last vectorises.
    """

    def __init__(self, text: str, late_definitions: Mapping[str, str], level: int) -> None:
        self._late_definitions = late_definitions
        self._lock = threading.Lock()
        self._image: bytes | None = None
        with contextlib.ExitStack() as resources:  # disposes of each before what it depends on
            self._own = resources.enter_context
            self._context = self._own(llvm.create_context())
            self._machine = self._own(_target_machine(2 if level else 0))
            self._module = self._parse(text)
            self._module.verify()
            builder = self._pass_builder(level)
            self._optimiser = self._own(builder.getModulePassManager()), self._module, builder
            self._resources = resources.pop_all()
        self._own = self._resources.enter_context

    def emit_object(self) -> bytes:
        """The work is done once, by whichever thread asks first."""
        with self._lock:
            if self._image is None:
                self._image = self._compile()
            return self._image

    def close(self) -> None:
        """Wait for the work if it has begun, and otherwise cancel it."""
        with self._lock:
            self._image = self._image or b""
            self._resources.close()

    def _compile(self) -> bytes:
        with self._resources:
            _run_unlocked(*self._optimiser)
            if self._late_definitions:
                self._link_late_definitions()
            with ffi.OutputString() as error:
                buffer = _emit_unlocked(self._machine, self._module, 1, error)
                if not buffer:
                    raise RuntimeError(str(error))
            start, size = ffi.lib.LLVMPY_GetBufferStart, ffi.lib.LLVMPY_GetBufferSize
            self._resources.callback(ffi.lib.LLVMPY_DisposeMemoryBuffer, buffer)
            return ctypes.string_at(start(buffer), size(buffer))

    def _link_late_definitions(self) -> None:
        optimised = str(self._module)
        called = [
            definition
            for symbol, definition in self._late_definitions.items()
            if optimised.count(f"@{symbol}(") > 1  # and not just declared
        ]
        self._module.link_in(self._parse("\n".join(called)))
        builder = self._pass_builder(1)
        inliner = self._own(llvm.create_new_module_pass_manager())
        inliner.add_always_inliner_pass()
        _run_unlocked(inliner, self._module, builder)

    def _parse(self, text: str) -> Any:
        module = self._own(llvm.parse_assembly(text, self._context))
        module.triple = processor().triple
        module.data_layout = str(self._machine.target_data)
        return module

    def _pass_builder(self, level: int) -> Any:
        options = self._own(llvm.create_pipeline_tuning_options(level))
        options.loop_vectorization = options.slp_vectorization = level == 3
        options.loop_unrolling = options.loop_interleaving = level == 3
        return self._own(llvm.create_pass_builder(self._machine, options))


def _target_machine(level: int) -> Any:
    host = processor()
    # LLVM keeps to 256 bits on Intel unless told otherwise.
    features = host.features + (",-prefer-256-bit" if host.has("avx512f") else "")
    # The older linker may put a module's code and its constants more than 2 GiB apart.
    reloc, model = ("pic", "small") if host.has_jit_link else ("static", "large")
    return llvm.Target.from_triple(host.triple).create_target_machine(
        cpu=host.name, features=features, opt=level, reloc=reloc, codemodel=model
    )
