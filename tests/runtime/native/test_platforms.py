"""Code for other systems cannot run here. It must compile, and need only what they provide."""

import pickle
import re
import struct

import pytest

MODULE = """
def work(piece: i64, begin: i64, end: i64, x: Unique[f16], y: Unique[f64]) -> None:
    for i in range(begin, end):
        x[i] = f16(y[i]) + exp(x[i]) * sin(x[i]) * cos(x[i]) + hypot(x[i], f32(2))
        y[i] = maximum(log(y[i]), rint(y[i])) + f64(mul_overflows(i, floordiv(end, begin)))

def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
    parallel(ctx, work, table[2], 2, array_data(table, 0, f16), array_data(table, 1, f64))
    return i64(interrupted(ctx))
"""

CROSS_COMPILE = """
import pickle, sys
import llvmlite.binding as llvm, numba.core.lowering, numba.core.interpreter
from ad_compiler.runtime.native import host

llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
sys.platform, host.processor = {platform!r}, lambda: host.Processor(*{processor!r})
from ad_compiler.runtime.native.build import Build

with Build() as build:
    pending = [build.source({module!r}), *map(build.library, {libraries!r})]
    images = [image for code in pending for image in code.result().images]
open({path!r}, "wb").write(pickle.dumps(images))
"""

STANDARD_C = {"cosf", "free", "malloc", "memcpy", "memmove", "memset", "rint", "sinf"}


def undefined_in_elf(image):
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + 64 * k) for k in range(count)]
    ((_, start, size, strings),) = (section for section in sections if section[0] == 2)
    symbols = struct.iter_unpack("<I2xH16x", image[start : start + size])
    return [sections[strings][1] + name for name, section in symbols if name and not section]


def undefined_in_mach_o(image):
    command = 32
    while (header := struct.unpack_from("<6I", image, command))[0] != 2:
        command += header[1]
    *_, start, count, strings, _ = header
    symbols = struct.iter_unpack("<IB11x", image[start : start + 16 * count])
    return [strings + name + len("_") for name, kind in symbols if not kind & 0x0E]


def needed(image):
    starts = (undefined_in_elf if image.startswith(b"\x7fELF") else undefined_in_mach_o)(image)
    return {image[start : image.index(0, start)].decode() for start in starts}


@pytest.mark.parametrize(
    ("platform", "processor", "libraries", "provided"),
    [
        (
            "darwin",
            ("arm64-apple-darwin", "apple-m1", ""),
            ["gemm.f32"],
            {"sched_yield", "hypotf", "bzero"},
        ),
        (
            "win32",
            ("x86_64-pc-windows-msvc-elf", "generic", ""),
            [],
            {"SwitchToThread", "_hypotf"},
        ),
    ],
)
def test_another_system(python, tmp_path, platform, processor, libraries, provided):
    path, libraries = str(tmp_path / "images"), ["interpreter", "memory", "pool", *libraries]
    settings = {"platform": platform, "processor": processor, "libraries": libraries}
    python(CROSS_COMPILE.format(module=MODULE, path=path, **settings))
    symbols = set().union(*map(needed, pickle.loads((tmp_path / "images").read_bytes())))
    # The package's own names have a dot or a colon, and CPython's are the same everywhere.
    foreign = {name for name in symbols if name.isidentifier() and not re.match("_?Py", name)}
    assert "malloc" in foreign and foreign - STANDARD_C - provided == set()
