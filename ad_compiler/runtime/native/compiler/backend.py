"""Optimise LLVM IR and emit an object file."""

import functools
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from ..host import processor


def emit_object(text: str, late_definitions: Mapping[str, str], vectorise: bool) -> bytes:
    """Compile a module.

    `late_definitions` holds the IR of functions that the module only declares. They are inlined
    after optimisation, so the vectoriser sees a pure call where the result has a branch.
    """
    module = _parse(text)
    module.verify()
    _run_passes(module, lambda builder: builder.getModulePassManager(), vectorise)
    if late_definitions:
        optimised = str(module)
        for symbol, definition in late_definitions.items():
            if optimised.count(f"@{symbol}(") > 1:  # called, and not just declared
                module.link_in(_parse(definition))
        _run_passes(module, _inliner, False)
    return _target_machine().emit_object(module)


def _parse(text: str) -> Any:
    module = llvm.parse_assembly(text)
    module.triple = processor().triple
    module.data_layout = str(_target_machine().target_data)
    return module


def _run_passes(module: Any, make_manager: Any, vectorise: bool) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=3 if vectorise else 1)
    options.loop_vectorization = options.slp_vectorization = vectorise
    options.loop_unrolling = options.loop_interleaving = vectorise
    builder = llvm.create_pass_builder(_target_machine(), options)
    make_manager(builder).run(module, builder)


def _inliner(builder: Any) -> Any:
    manager = llvm.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    return manager


@functools.cache
def _target_machine() -> Any:
    host = processor()
    # LLVM keeps to 256 bits on Intel unless told otherwise.
    features = host.features + (",-prefer-256-bit" if host.has("avx512f") else "")
    return llvm.Target.from_triple(host.triple).create_target_machine(
        cpu=host.name, features=features, opt=2, reloc="pic", codemodel="small"
    )
