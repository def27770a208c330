"""Random programs that share and change lists and objects are right or refused."""

import random

import numpy as np
from frontend.agreement import check_call

import ad_compiler as ad

POINTS = [
    np.array([0.71, -0.43, 1.27, 1.93, -1.19]),
    np.array([-0.83, 0.59, -0.21, -1.11, 0.47]),
]
START = """
class Box:
    def __init__(self, items, value):
        self.items, self.value = items, value

def f(x):
    i = j = 0
    a, b, c = [x[0], 1.0], [x[1], x[2]], [0] * 3
    table, p, q = [[0.5, x[3]], [2.0, 3.0]], Box([1.0, 2.0], x[4]), Box([x[0], x[0]], 0.0)
"""
END = "    return a, b, c, table, p.items, p.value, q.items, q.value\n"
# The letters in braces are drawn afresh for each use. No list ever has fewer than two items.
PARTS = {
    "L": ["a", "b", "c", "a", "b", "table[{K}]", "table[-1]", "{O}.items"],
    "O": ["p", "q"],
    "K": ["0", "1", "-1", "i % 2", "j % 2", "int({C})"],
    "V": ["x[i]", "x[j] * 2", "1.5", "{L}[{K}] + 1", "sum({L})", "{O}.value", "len({L})"],
    "C": ["x[i] > 0", "x[j] < 0.5", "x[2] > 0"],
    "N": ["{L}", "{L}", "{L}[:]", "[{V}, {V}]", "{L} + [{V}]", "[v + 1 for v in {L}]"],
    "S": [
        *["{L}[{K}] = {V}", "{L}[{K}] += {V}", "{L}.append({V})", "{L}.reverse()"],
        *["a = {N}", "b = {N}", "a, b = b, a", "c = a if {C} else b", "len(a) > 2 and a.pop()"],
        *["table.append({N})", "table[{K}] = {N}", "{O}.items = {N}", "{O}.value += {V}"],
        *["p, q = q, p", "p = Box({N}, {V})", "q = p"],
    ],
}


def drawn(rng, letter):
    head, *rest = rng.choice(PARTS[letter]).split("{")
    return head + "".join(drawn(rng, part[0]) + part[2:] for part in rest)


def block(rng, depth):
    indent, text = "    " * depth, ""
    for _ in range(rng.randint(1, 2) + (depth == 1)):
        kind = rng.random() * (depth < 3)
        if kind > 0.7:
            text += f"{indent}for {'ij'[depth - 1]} in range(len(x) - {2 * depth - 2}):\n"
        elif kind > 0.5:
            text += f"{indent}if {drawn(rng, 'C')}:\n"
        text += block(rng, depth + 1) if kind > 0.5 else f"{indent}{drawn(rng, 'S')}\n"
    return text


def program(seed):
    return START + block(random.Random(seed), 1) + END


def is_right(function):
    """False if it is refused."""
    compiled = ad.compile(function, backend="python")
    try:
        for x in POINTS:
            check_call(compiled, function, x)
    except ad.CompileError:
        return False
    return True


def test_random_programs(load):
    # 236 merges a list that must keep its identity with lists of other lengths.
    seeds = [*range(30), 236]
    assert sum(is_right(load(program(seed), f"p{seed}.py")["f"]) for seed in seeds) >= 28
