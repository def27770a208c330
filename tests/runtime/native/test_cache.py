"""Loading, and the disk cache."""

import errno
import gc
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llvmlite
import pytest

from ad_compiler.__main__ import main
from ad_compiler.runtime.native import Context, cache, cache_directory, load
from ad_compiler.runtime.native.host import Processor, processor


def returning(value):
    return f"def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:\n    return {value}\n"


def outcome(source):
    module, context = load(source), Context()
    return module.entry(context.address, b""), module.from_disk


def printing(value, first=""):
    """A script that prints the `outcome` of a module."""
    return f"""{first}
from ad_compiler.runtime.native import load, thread_context
module = load({returning(value)!r})
print(module.entry(thread_context().address, b""), module.from_disk)
"""


def modules(folder):
    """The entries that are not libraries."""
    return [path for path in folder.iterdir() if cache.read(path.stem).exports == ("entry",)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_second_load_comes_from_a_private_folder(folder):
    assert cache_directory() == folder
    assert [outcome(returning(n)) for n in (1, 2, 1)] == [(1, False), (2, False), (1, True)]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert len(modules(folder)) == 2


def test_the_default_folder_is_the_users(monkeypatch, tmp_path):
    monkeypatch.delenv("AD_COMPILER_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_directory() == tmp_path / "ad_compiler"


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"\xff"]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    load(returning(3))
    [entry] = modules(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [outcome(returning(3)) for _ in range(2)] == [(3, False), (3, True)]


def test_an_entry_under_another_name_is_not_trusted(folder):
    load(returning(1))
    load(returning(2))
    first, second = modules(folder)
    second.write_bytes(first.read_bytes())
    assert [outcome(returning(n))[0] for n in (1, 2)] == [1, 2]


def test_an_unwritable_folder_means_no_caching(folder):
    folder.write_text("a file is in the way")
    assert [outcome(returning(4)) for _ in range(2)] == [(4, False), (4, False)]


def test_a_read_only_folder_still_gives_its_entries(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    load(returning(1))
    for function in ("open", "mkdir", "utime"):  # permissions would not stop root
        monkeypatch.setattr(os, function, refuse)
    assert [outcome(returning(n)) for n in (1, 2, 2)] == [(1, True), (2, False), (2, False)]


def test_a_full_disk_leaves_nothing_behind(folder, python):
    load(returning(1))
    before = sorted(folder.iterdir())
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert python(printing(2, limit)) == "2 False"
    assert sorted(folder.iterdir()) == before


def test_a_writer_that_is_killed_does_no_harm(folder):
    load(returning(1))
    die = "import os; os.replace = lambda *_: os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", printing(2, die)]).returncode == -9
    assert len(list(folder.glob("partial-*"))) == 1
    assert [outcome(returning(2)) for _ in range(2)] == [(2, False), (2, True)]


@pytest.mark.thorough
def test_eight_processes_fill_an_empty_folder_at_once(folder, python):
    sizes = [f"seq_length(seq_new(ctx, 4)) + {n % 2}" for n in range(8)]
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(python, map(printing, sizes)))
    assert [result.split()[0] for result in results] == ["0", "1"] * 4
    assert len(modules(folder)) == 2
    assert outcome(returning(sizes[1])) == (1, True)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (llvmlite, "__version__", "0.0.1"),
        (sys.implementation, "cache_tag", "cpython-399"),
        (cache, "processor", lambda: Processor("aarch64-linux", "neoverse-n1", "")),
    ],
)
def test_another_toolchain_has_other_keys(monkeypatch, owner, name, value):
    key = cache.key_of("source")
    monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr(cache, "_toolchain_digest", cache._toolchain_digest.__wrapped__)
    assert cache.key_of("source") != key


def test_an_entry_that_others_could_write_is_not_run(folder):
    load(returning(1))
    [entry] = modules(folder)
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    assert not cache._is_private(os.stat_result((0o600, 0, 0, 1, os.geteuid() + 1, *[0] * 5)))
    entry.chmod(0o666)
    assert [outcome(returning(1)) for _ in range(2)] == [(1, False), (1, True)]


def test_the_command_clears_only_the_cache(folder, capsys):
    load(returning(1))
    (folder / "notes.txt").write_text("not the cache's")
    main(["cache"])
    assert f"{folder}: {len(list(folder.iterdir())) - 1} entries" in capsys.readouterr().out
    main(["cache", "--clear"])
    assert f"{folder}: 0 entries" in capsys.readouterr().out
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert outcome(returning(1)) == (1, False)


def test_the_least_recently_used_entries_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 4000)
    folder.mkdir()
    (folder / "notes.txt").write_text("not the cache's")
    for age, key in enumerate("abc"):
        cache.write(key, cache.ObjectCode((bytes(1000),), ("entry",), ()))
        os.utime(folder / f"{key}.native", (age, age))
    cache.write("d", cache.read("a"))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_a_disk_hit_imports_neither_numba_nor_a_subpackage_of_scipy(folder, python):
    source = returning("seq_length(seq_new(ctx, 4)) + i64(exp(2.0))")
    load(source)
    script = f"""
        import sys
        from ad_compiler.runtime.native import load, thread_context
        module = load({source!r})
        result = module.entry(thread_context().address, b"")
        import scipy  # which is itself quick, as it imports each subpackage on first use
        slow = any(f"scipy.{{name}}" in sys.modules for name in scipy.submodules)
        print(result, module.from_disk, "numba" in sys.modules, slow)
    """
    assert python(script) == "7 True False False"
    other = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "-crypto" if processor().is_arm else "-fma",
    }
    assert python(script, **other).startswith("7 False")


def test_loading_from_several_threads(folder):
    values = [1, 2, 3, 4] * 4
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(outcome, map(returning, values)))
    assert [value for value, _ in results] == values
    assert sum(not from_disk for _, from_disk in results) == 4


def test_compiling_while_the_interpreter_exits(folder, python):
    script = f"""
        import atexit
        from ad_compiler.runtime.native import load, thread_context
        atexit.register(lambda: print(load({returning(8)!r}).entry(thread_context().address, b"")))
    """
    assert python(script) == "8"


def test_the_entry_keeps_its_code_alive(folder):
    entry, context = load(returning(5)).entry, Context()
    gc.collect()
    load(returning(6))
    assert entry(context.address, b"") == 5
