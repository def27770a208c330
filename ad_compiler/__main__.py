"""The `ad-compiler` command."""

from __future__ import annotations

import argparse
import ast
import contextlib
import importlib.metadata
import os
import platform
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler import CompileError, Tensor, compat, nn, source
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.runtime.native import cache, host
from ad_compiler.runtime.objects import context

_PARTS = ("module", "forward", "adjoint", "lowered")
_REPORTED = ("ad_compiler", "numpy", "scipy", "numba", "llvmlite", "gast", "mpi4py", "torch")


class _Failure(Exception):
    """What the command reports in one line, without a traceback."""


def _example(text: str) -> Any:
    """`float32[8,3]` is an array of ones, and anything else a Python literal."""
    try:
        if not (array := re.fullmatch(r"(\w+)\[([\d, ]*)\]", text)):
            return ast.literal_eval(text)
        return np.ones(tuple(map(int, array[2].replace(",", " ").split())), array[1])
    except (MemoryError, SyntaxError, TypeError, ValueError):
        message = f"{text!r} is neither an array such as float32[8,3] nor a Python literal"
        raise argparse.ArgumentTypeError(message) from None


def _execute(script: str, arguments: Sequence[str], name: str) -> dict[str, Any]:
    """Run a file as Python would, with `import mindspore` meaning this package."""
    if not os.path.isfile(script):
        raise _Failure(f"there is no file {script}")
    compat.install()
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).resolve().parent))
    return runpy.run_path(script, run_name=name)


def _show(options: argparse.Namespace) -> None:
    file, _, name = options.target.rpartition(":")
    if not file:
        raise _Failure(f"give the target as FILE:NAME, not {options.target}")
    first, *attributes = name.split(".")
    # The file may change the working directory.
    script, output = os.path.abspath(file), options.output and os.path.abspath(options.output)
    namespace = _execute(file, (), Path(file).stem)
    try:
        target = namespace[first]
        for attribute in attributes:
            target = getattr(target, attribute)
    except (AttributeError, KeyError):
        raise _Failure(f"{file} does not define `{name}`") from None
    try:
        target = target() if isinstance(target, type) and issubclass(target, nn.Cell) else target
        wrap = Tensor if options.tensors or isinstance(target, nn.Cell) else np.asarray
        examples = [wrap(x) if isinstance(x, np.ndarray) else x for x in options.examples]
        code = source(target, *examples)
        if output:
            _spare_inputs(output, script)
            return code.save(output)
        _print_code(str(code) if options.part == "module" else getattr(code, options.part))
    except (CompileError, LookupError, NameError, OSError, TypeError, ValueError) as error:
        own_line = origin.explain("") if (origin := caller_origin()) else ""
        raise _Failure(f"{type(error).__name__}: {error}".replace(own_line, "")) from None


def _spare_inputs(output: str, script: str) -> None:
    """The script and the modules that it has imported are never overwritten."""
    modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    for read in (script, *(module.get("__file__") for module in modules)):
        with contextlib.suppress(OSError):
            if isinstance(read, str) and os.path.samefile(read, output):
                raise _Failure(f"{output} is an input of this command; choose another output")


def _print_code(text: str) -> None:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        with contextlib.suppress(ImportError):
            from pygments import formatters, highlight, lexers

            text = highlight(text, lexers.PythonLexer(), formatters.TerminalFormatter())
    print(text, end="")


def _run(options: argparse.Namespace) -> None:
    _execute(options.script, options.arguments, "__main__")


def _cache(options: argparse.Namespace) -> None:
    if options.clear:
        try:
            cache.clear()
        except OSError as error:
            raise _Failure(f"cannot clear the cache: {error}") from None
    sizes = [status.st_size for _, status in cache.entries()]
    print(f"{cache.cache_directory()}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB")


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _gpu() -> str:
    from ad_compiler.runtime.cuda import current_device

    try:
        return current_device().description
    except CompileError as error:
        return error.cause


def _backend() -> str:
    try:
        return context.chosen_backend(None)
    except ValueError as error:
        raise _Failure(f"AD_COMPILER_BACKEND is wrong: {error}") from None


def _info(options: argparse.Namespace) -> None:
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    facts = {name: _version(name) for name in _REPORTED} | {
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "processor": host.processor().name,
        "threads": host.default_thread_count(),
        "blas": f"built in; NumPy's is {blas.get('name')} {blas.get('version')}",
        "gpu": _gpu(),
        "back end": _backend(),
        "cache": cache.cache_directory(),
    }
    for name, value in facts.items():
        print(f"{name:12} {value}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ad-compiler",
        description="A source-to-source autodiff compiler for NumPy functions and Cells.",
        epilog="The exit code is 0 on success, 1 on failure and 2 for a wrong command line.",
    )
    parser.add_argument("--version", action="version", version=_version("ad_compiler"))
    commands = parser.add_subparsers(required=True, title="commands", metavar="COMMAND")

    def command(action: Any, purpose: str, **more: Any) -> Any:
        name = action.__name__.lstrip("_")
        own = commands.add_parser(name, help=purpose, description=purpose, **more)
        own.set_defaults(action=action)
        return own.add_argument

    example = "example: ad-compiler show model.py:loss 'float64[100,3]' 0.5 --part adjoint"
    add = command(_show, "print the generated source of a function or a Cell", epilog=example)
    add("target", metavar="FILE:NAME", help="the file is imported, so its top level runs")
    add("examples", metavar="ARG", nargs="*", type=_example, help="float32[8,3], or a literal")
    add("--part", choices=_PARTS, default="module", help="what to print (default: module)")
    add("--tensors", action="store_true", help="make arrays Tensors, as they are for a Cell")
    add("-o", "--output", metavar="PATH", help="save a .py module or an .html page instead")
    add = command(_run, "run a MindSpore script unchanged")
    add("script", metavar="SCRIPT")
    add("arguments", metavar="ARG", nargs=argparse.REMAINDER, help="passed on to the script")
    add = command(_cache, "show where the disk cache is, and its size")
    add("--clear", action="store_true", help="delete its entries first")
    command(_info, "report versions, the processor, threads, BLAS and the GPU")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        options.action(options)
    except _Failure as failure:
        parser.exit(1, f"{parser.prog}: {failure}\n")


if __name__ == "__main__":
    main()
