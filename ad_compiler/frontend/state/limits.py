"""The limits of one compilation. docs/language.md lists them."""

from __future__ import annotations

DEEPEST_CALLS = 120
DEEPEST_BRANCHES = 300  # run-time branches and loops inside one another
MOST_STATEMENTS = 50_000  # statements and run-time branches in one attempt, repeats included
SHOWS_PACE = 4000  # statements, after which an unrolled loop is expected to go on as it began
MOST_DEFERRED = 16  # lines whose refusal waits until they are reached
MOST_ATTEMPTS = 400
MOST_PASSES = 12  # over a loop or a recursive function, until its types settle

# A loop is unrolled only if its body needs constants, such as a position in a list of layers.
MOST_UNROLLED = 4096  # iterations, counting those of the unrolled loops around it
MOST_UNROLLED_IN_VAIN = 5  # levels: each doubles the time to a refusal
MOST_UNPACKED = 16_384
# Up to this length, lists are kept as separate values and a second attempt unrolls loops.
SHORT = 16


class TooLarge(BaseException):
    """A refusal that no other way of compiling is tried for."""

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause, self.remedy = cause, remedy


# The elements of an array that is followed while compiling, if no input reaches it.
LARGEST_KNOWN = 512
# An object from outside that holds more than this, numbers aside, is never merged with another.
MOST_PARTS = 1000
