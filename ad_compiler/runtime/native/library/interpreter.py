"""Calls between Python and native code, in both directions."""

from ..compiler.functions import External, cold, inline, shared
from ..compiler.types import Ptr, bits32, boolean, i64, u8
from ..layout import ATTENTION, FAILED_AT, HOLDER, LEADING_THREAD, NONE, OWNER, SIGNALS
from ..prelude.atomics import atomic_load, atomic_swap, call_entry, peek
from ..prelude.pointers import c_string, cast, is_null, load_pointer, null, stack
from ..prelude.scalars import likely
from .crew import BY_SIGNAL, is_overtaken, leader_of, stop_after
from .system import current_thread

Object = Ptr[u8]

save_thread = External("PyEval_SaveThread", Object)
restore_thread = External("PyEval_RestoreThread", None, Object)
ensure_gil = External("PyGILState_Ensure", bits32)
release_gil = External("PyGILState_Release", None, bits32)
drop = External("Py_DecRef", None, Object)
from_integer = External("PyLong_FromLongLong", Object, i64)
to_pointer = External("PyLong_AsVoidPtr", Object, Object)
is_integer = External("PyIndex_Check", bits32, Object)
bytes_data = External("PyBytes_AsString", Object, Object)
tuple_item = External("PyTuple_GetItem", Object, Object, i64)
get_attribute = External("PyObject_GetAttrString", Object, Object, Object)
set_attribute = External("PyObject_SetAttrString", bits32, Object, Object, Object)
call_with = External("PyObject_CallOneArg", Object, Object, Object)
error_occurred = External("PyErr_Occurred", Object)
bad_argument = External("PyErr_BadArgument", bits32)
fetch_error = External("PyErr_Fetch", None, Object, Object, Object)
normalise_error = External("PyErr_NormalizeException", None, Object, Object, Object)
get_fields = External("PyObject_GenericGetDict", Object, Object, Object)
next_entry = External("PyDict_Next", bits32, Object, Object, Object, Object)
set_traceback = External("PyException_SetTraceback", bits32, Object, Object)


@shared
def enter(module: Ptr[u8], arguments: Ptr[i64], count: i64) -> Ptr[u8]:
    """The METH_FASTCALL function `entry(ctx, table)`. `module` is a tuple: first, the address."""
    if count != 2:
        bad_argument()
        return null()
    ctx, table = to_pointer(load_pointer(arguments, 0)), load_pointer(arguments, 1)
    words = bytes_data(table) if is_integer(table) == bits32(0) else to_pointer(table)
    if not is_null(error_occurred()):
        return null()
    entry = to_pointer(tuple_item(module, 0))
    thread = save_thread()
    status = call_entry(entry, ctx, words)
    restore_thread(thread)
    return from_integer(status)


@shared
def digest(module: Ptr[u8], argument: Ptr[u8]) -> Ptr[u8]:
    """The METH_O function from a table to a hash of words, and of the addresses of attributes.

    The table is `bytes`: two counts, then the addresses of that many words and objects.
    """
    table = cast(bytes_data(argument), i64)
    if is_null(table):
        return null()
    total, cursor = 0, stack(3, i64)
    for k in range(table[0]):
        total = _mixed(total, cast(load_pointer(table, 2 + k), i64)[0])
    for k in range(table[1]):
        fields = get_fields(load_pointer(table, 2 + table[0] + k), null())
        if is_null(fields):
            return null()
        cursor[0] = 0
        while next_entry(fields, cursor, cursor + 1, cursor + 2) != bits32(0):
            total = _mixed(_mixed(total, cursor[1]), cursor[2])
        drop(fields)
        total = _mixed(total, k)
    return from_integer(total)


@inline
def _mixed(total: i64, word: i64) -> i64:
    product = (total ^ word) * 0x2545F4914F6CDD1D
    return product ^ ((product >> 32) & 0xFFFFFFFF)


@inline
def interrupted(ctx: Ptr[i64]) -> boolean:
    """Whether a signal's handler has raised, or an earlier iteration of a crew has failed."""
    return not likely(peek(ctx + ATTENTION) == 0) and attend(ctx)


@cold
def attend(ctx: Ptr[i64]) -> boolean:
    leader = leader_of(ctx)
    if is_null(leader):
        return _handle_signals(ctx)
    atomic_swap(ctx + ATTENTION, 0)
    if leader[LEADING_THREAD] == current_thread():
        watch_over_crew(leader)
    return is_overtaken(ctx)


@cold
def watch_over_crew(ctx: Ptr[i64]) -> None:
    """On the leader's thread: stop every member if a signal's handler raises."""
    is_due = peek(ctx + ATTENTION) != 0 and atomic_load(ctx + FAILED_AT) != BY_SIGNAL
    if is_due and _handle_signals(ctx):
        stop_after(ctx, BY_SIGNAL)


@inline
def _handle_signals(ctx: Ptr[i64]) -> boolean:
    """See `Context._attend`."""
    ctx[ATTENTION] = 0
    failed = call_python(ctx, SIGNALS) != 0
    if failed:
        ctx[ATTENTION] = 1  # the timer may not have been started
    return failed


@shared
def call_python(ctx: Ptr[i64], index: i64) -> i64:
    """Call `Context._serve(index)`. Returns 0, or -1 with the exception kept on the context.

    A signal's handler may run before the first line of any Python function. So only native code
    can be sure to catch its exception, and to keep a nested compiled call off this context.
    """
    gil = ensure_gil()
    owner, holder = load_pointer(ctx, OWNER), load_pointer(ctx, HOLDER)
    method, number = get_attribute(owner, c_string("_serve")), from_integer(index)
    current, result = get_attribute(holder, c_string("context")), null()
    if not (is_null(method) | is_null(number) | is_null(current)):
        set_attribute(holder, c_string("context"), load_pointer(ctx, NONE))
        result = call_with(method, number)
    if is_null(result):
        _keep_exception(owner)
    if not is_null(current):
        set_attribute(holder, c_string("context"), current)
    drop(method)
    drop(number)
    drop(current)
    drop(result)
    release_gil(gil)
    return -i64(is_null(result))


@inline
def _keep_exception(owner: Ptr[u8]) -> None:
    kind = stack(3, i64)
    value, traceback = kind + 1, kind + 2
    fetch_error(kind, value, traceback)
    normalise_error(kind, value, traceback)
    if traceback[0] != 0:
        set_traceback(load_pointer(value, 0), load_pointer(traceback, 0))
    set_attribute(owner, c_string("exception"), load_pointer(value, 0))
    for part in range(3):
        drop(load_pointer(kind, part))
