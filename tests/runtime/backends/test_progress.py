import io
import sys
import threading

import pytest

import ad_compiler as ad
from ad_compiler.runtime.backends import progress, protocol


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.is_written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def flush(self):
        self.is_written.set()


class NotebookStream(Stream):
    __module__ = "ipykernel.iostream"


def shown_by_a_compile(monkeypatch, stream, name, silence, patience):
    """The compile waits while differentiating, until something is shown."""
    differentiated = protocol.differentiated

    def slowly(*args):
        stream.is_written.clear()
        stream.is_written.wait(patience)
        return differentiated(*args)

    def square(x):
        return x * x

    with monkeypatch.context() as patch:
        patch.setattr(protocol, "differentiated", slowly)
        patch.setattr(progress, "SILENT_SECONDS", silence)
        patch.setattr(progress, "REFRESH_SECONDS", 0.01)
        patch.setattr(sys, name, stream)
        assert ad.compile(square, backend="python")(3.0) == 9
    return stream.getvalue()


@pytest.mark.parametrize(("kind", "name"), [(Stream, "stderr"), (NotebookStream, "stdout")])
def test_a_long_compile_shows_one_line_and_wipes_it(monkeypatch, kind, name):
    text = shown_by_a_compile(monkeypatch, kind(kind is Stream), name, silence=0, patience=60)
    *lines, blank, rest = text.split("\r")
    assert any(
        line.startswith("Compiling square, ") and "differentiating" in line for line in lines
    )
    assert blank == " " * max(map(len, lines)) and not rest and "\n" not in text


def test_a_pipe_gets_nothing(monkeypatch):
    assert not shown_by_a_compile(monkeypatch, Stream(False), "stderr", silence=0, patience=0.1)


def test_a_short_compile_shows_nothing(monkeypatch):
    assert not shown_by_a_compile(monkeypatch, Stream(True), "stderr", silence=600, patience=0)
