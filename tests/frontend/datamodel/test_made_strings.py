"""Subclasses of `str`, and messages that cannot be compiled."""

import pytest

import ad_compiler as ad


class Joiner(str):
    def __call__(self, *parts):
        return Joiner(self.join(map(str, parts)))


class Upper(str):
    def __new__(cls, text):
        return super().__new__(cls, text.upper())


def compiled(function):
    return ad.compile(function, backend="python")


def test_a_constant_string_of_a_subclass_is_made():
    joined, upper = compiled(lambda x: (Joiner("-")("a", 1)("<", ">"), Upper("b")))(1.0)
    assert (joined, type(joined), upper, type(upper)) == ("<a-1>", Joiner, "B", Upper)


@pytest.mark.parametrize("function", [lambda x: Joiner(x), lambda x: setattr(Upper("a"), "b", 1)])
def test_one_that_would_not_be_constant_is_refused(function):
    with pytest.raises(ad.CompileError):
        compiled(function)(1.0)


def test_a_message_is_refused_only_in_a_call_that_fails():
    @compiled
    def checked(x):
        if x < 0:
            shown = f"{x:f}".rstrip("0")
            raise ValueError(shown)
        return 2 * x

    assert checked(1.5) == 3
    with pytest.raises(ad.CompileError, match="message of this error"):
        checked(-1.5)
