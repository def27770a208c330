"""Calls from Python to native code and back, and signals."""

import os
import signal
import struct
import sys
import threading
import time
import traceback

import pytest

from ad_compiler.runtime.native import Context, load, thread_context

SOURCE = """
def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
    for index in range(table[0]):
        ctx[0] = 10 * index
        if call_python(ctx, index) != 0:
            return 1
    ctx[2] += 1
    while ctx[1] != table[1]:
        if interrupted(ctx):
            return 2
    return 0
"""
ENDLESS = struct.pack("qq", 0, 1)


def calling_back(times):
    return struct.pack("qq", times, 0)


@pytest.fixture(scope="module")
def entry():
    return load(SOURCE).entry


@pytest.fixture
def signalled():
    """Call a handler once a context's endless loop has begun."""

    def arrange(context, handler):
        def send():
            while context.words[2] == begun:
                time.sleep(0.001)
            signal.raise_signal(signal.SIGINT)

        begun = context.words[2]
        signal.signal(signal.SIGINT, handler)
        threading.Thread(target=send).start()

    previous = signal.getsignal(signal.SIGINT)
    yield arrange
    signal.signal(signal.SIGINT, previous)


def test_the_table_is_bytes_or_an_address(entry):
    context = Context()
    assert entry(context.address, context.address + 80) == 0
    address, table = context.address, calling_back(0)
    for arguments in [(), (address,), (address, "text"), (None, table), (address, table, 1)]:
        with pytest.raises(TypeError):
            entry(*arguments)
    assert context.words[2] == 1


def test_a_callback_sees_the_words_and_leaks_nothing(entry):
    context, seen = Context(), []
    context.callback = lambda index: seen.append((index, context.words[0])) or seen
    references = [sys.getrefcount(each) for each in (context, seen, thread_context())]
    assert entry(context.address, calling_back(3)) == 0
    assert seen == [(0, 0), (1, 10), (2, 20)]
    assert references == [sys.getrefcount(each) for each in (context, seen, thread_context())]


def test_the_exception_of_a_callback_is_kept(entry):
    context = Context()
    assert entry(context.address, calling_back(3)) == 1
    assert "no callback" in str(context.take_exception())
    context.callback = lambda index: 1 / (1 - index)
    assert entry(context.address, calling_back(3)) == 1
    exception = context.take_exception()
    assert isinstance(exception, ZeroDivisionError)
    assert traceback.extract_tb(exception.__traceback__)[-1].name == "<lambda>"
    assert (context.words[0], context.take_exception()) == (10, None)


def test_a_nested_call_gets_another_context(entry, monkeypatch):
    def nest(index):
        inner = thread_context()
        assert inner is not outer
        assert entry(inner.address, calling_back(0)) == 0

    outer = thread_context()
    outer.words[1] = 0  # an earlier failure may have left a detail of its message there
    monkeypatch.setattr(outer, "callback", nest)
    assert entry(outer.address, calling_back(2)) == 0
    assert thread_context() is outer


def test_ctrl_c_stops_an_endless_loop_every_time(entry, signalled):
    context = Context()
    for _ in range(3):
        signalled(context, signal.default_int_handler)
        assert entry(context.address, ENDLESS) == 2
        assert isinstance(context.take_exception(), KeyboardInterrupt)


def test_a_handler_that_does_not_raise_lets_the_loop_go_on(entry, signalled):
    context = Context()
    signalled(context, lambda *_: context.words.put(1, 1))
    assert entry(context.address, ENDLESS) == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_be_interrupted(entry, python):
    script = f"""
        import os, signal
        from ad_compiler.runtime.native import load, thread_context
        entry, context = load({SOURCE!r}).entry, thread_context()
        signal.signal(signal.SIGALRM, lambda *_: context.words.put(1, 1))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        entry(context.address, {ENDLESS!r})  # leaves a timer running
        if os.fork() == 0:
            context.words[1] = 0
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            os._exit(entry(context.address, {ENDLESS!r}))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(script) == "2"


def test_a_daemon_thread_in_native_code_does_not_spoil_the_exit(entry, python):
    script = f"""
        import threading
        from ad_compiler.runtime.native import Context, load
        entry, looping, calling = load({SOURCE!r}).entry, Context(), Context()
        calling.callback = lambda index: None
        for context, table in [(looping, {ENDLESS!r}), (calling, {calling_back(2**62)!r})]:
            threading.Thread(target=entry, args=(context.address, table), daemon=True).start()
        while not (looping.words[2] and calling.words[0]):
            pass
        print("done")
    """
    assert python(script) == "done"
