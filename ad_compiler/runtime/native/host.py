"""The processor that code is generated for, and how many threads may run it."""

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm

_THREAD_SETTINGS = ("AD_COMPILER_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_jit_link(self) -> bool:
        """llvmlite offers only LLVM's older linker on Windows."""
        return "windows" not in self.triple

    @property
    def converts_half(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return self.has("f16c") or self.is_arm

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32


@functools.cache
def processor() -> Processor:
    """This machine's processor, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES says otherwise."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name.lower() == "generic" else _host_features()
    # As in numba, Windows gets ELF objects, which LLVM can link with no runtime support.
    return Processor(llvm.get_process_triple() + "-elf" * (os.name == "nt"), name, features)


def _host_features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system; the name then implies them
        return ""


def default_thread_count() -> int:
    """The first thread setting in the environment, at most the processors this process may use."""
    has_affinity = hasattr(os, "sched_getaffinity")
    available = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for name in _THREAD_SETTINGS:
        setting = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP allows a list
        if setting.isdecimal() and int(setting) > 0:
            return min(int(setting), available)
    return available
