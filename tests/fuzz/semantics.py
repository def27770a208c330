"""Dialects about Python's own meaning: numbers, questions, identity and errors."""

from fuzz.dialects import Dialect

NUMBERS = Dialect(
    parameters={
        "p": ("number", "pick(rng, 0.0, 1.0, -1.0, 0.1, -2.5, 1.7e9, 1e-50, 710.5, 1e308)"),
        "q": ("number", "pick(rng, 0, 1, -1, 2, 3, -7, 300, 2**24 + 1, 2**53 + 1)"),
        "packed": ("packed", "rng.choice([0, 1, 2, 3, 5, 9, 100, 127], 3).astype({storage})"),
    },
    leaves={
        "storage": ["np.float32"] * 3 + ["np.float16", "np.uint8", "np.int8", "np.int32", "bool"],
        "literal": ["0", "1", "-1", "3", "1000", "0.0", "0.1", "1.0", "-0.5", "1.7e9", "True"],
        "number": [*["{$number}"] * 5, *["{$packed}[k % 3]"] * 2, "{$int}", *["{literal}"] * 2],
        "operator": ["+", "+", "-", "*", "*", "/", "/", "//", "%"],
        "relation": ["<", "<=", ">", "==", "!="],
        "partial": ["sqrt", "sqrt", "log", "log1p", "exp", "acos", "sinh", "floor", "lgamma"],
    },
    compounds={
        "number": [
            *["({number} {operator} {number})"] * 4,
            *["({number} if {condition} else {number})"] * 3,
            *["math.{partial}({number})"] * 2,
            "min({number}, {number})",
            "max({number}, {number})",
            "({number} or {number})",
            "abs({number})",
            "float({number})",
            "int({number})",
            "round({number})",
            "({number}) ** ({$int} % 4 - 1)",
            "math.pow({number}, {literal})",
            "math.fmod({number}, {number})",
            "divmod({number}, {number})[1]",
            "[{number}, {number}][{int} % 2]",
            "sum([{number}, {number}])",
            "math.fsum([{$number}, 1e16, {number}, -1e16])",
            "({$packed} * {number})[0]",
            "{$packed}.max()",
            "{$packed}[0].item()",
        ],
        "condition": ["({number} {relation} {number})", "isinstance({number}, int)"],
    },
    statements=[
        *["z_: number = {number}"] * 4,
        "{=number} = {number}",
        "{=number} {operator}= {number}",
        "{$packed}[{int} % 3] = {number}",
        "{@n}[{i}] = math.atan({number})",
        """
z_: number = {number}
if {condition}:
    z_ = {number}
    ? ...
""",
        """
z_: number = {literal}
| z_: number = {number}
for e_: number in {$packed}:
| for e_ in range({trips}):
    if e_ {relation} z_: z_ = e_
    | z_ += min({literal}, e_)
    | z_ = max(z_, {number})
    | z_ = z_ {operator} {number}
    ? ...
""",
        """
items_ = [{number}]
for t_ in range({trips}):
    items_.append({number})
z_: number = items_[{int} % len(items_)]
| z_: number = sum(items_)
| z_: number = max(items_)
""",
    ],
    results=["number"],
)

# Members of floats, ints, arrays and Tensors, and names that a compiler might use for itself.
_MEMBERS = """
real imag conjugate is_integer hex as_integer_ratio bit_length numerator shape ndim size dtype T
sum mean item tolist astype flags strides base data flat copy fill tobytes view asnumpy append keys
__len__ __iter__ __getitem__ __index__ __float__ __array__ __array_interface__ __dict__ __call__
kind type value var name builder atom node weak is_weak rank ref source items fields
"""
_CLASSES = """
float int bool complex np.ndarray np.float64 np.float32 np.floating np.integer np.generic np.bool
numbers.Real numbers.Integral numbers.Number abc.Iterable abc.Sized abc.Hashable abc.Sequence
ad.Tensor list (int,float)
"""
QUESTIONS = Dialect(
    header="import numbers\nfrom collections import abc",
    leaves={
        "member": [repr(name) for name in _MEMBERS.split()],
        "class": _CLASSES.split(),
        "subject": [
            *["s", "k", "{$scalar}", "{$int}", "{@n}", "{@nm}", "{@n}[0]", "{$index}[0]"],
            *["float({scalar})", "np.float32({scalar})", "np.array({scalar})", "({n} > 0)"],
            *["(s > 0)", "({@n}[0] > 0)", "ad.Tensor({n})", "[s] * k", "{scalar}", "{n}"],
        ],
        "stranger": ["None", "'1'", "(1 + 0j)", "2j", "()", "Ellipsis"],
        "exception": ["AttributeError", "TypeError", "(TypeError, ValueError)", "Exception"],
        "answer": [
            *["hasattr({subject}, {member})"] * 3,
            *["(getattr({subject}, {member}, None) is None)"] * 2,
            *["isinstance({subject}, {class})"] * 2,
            "(type({subject}) is {class})",
            "(({subject}).__class__ is {class})",
            "(type({subject}) is type({subject}))",
            "type({subject}).__name__.startswith('float')",
            "({subject}).__class__.__name__.endswith('array')",
            "np.isscalar({subject})",
            "np.iterable({subject})",
            "callable({subject})",
            "bool(np.all({subject} == {stranger}))",
            "({$int} != {stranger})",
            "(float({$int}) in (0.5, {stranger}))",
        ],
        "attempt": [
            *["len({subject})", "({subject})[0]", "({subject}).sum()", "({subject}).real"],
            *["({subject}).is_integer()", "({subject}).ndim", "({subject}).item()"],
            *["float({subject})", "sum({subject})", "abs({subject} * 1j)", "({subject} + None)"],
            *["[1.0, 2.0][({subject}) * 0]", "({subject}).bit_length()", "(hash({subject}) * 0)"],
        ],
    },
    compounds={
        "subject": ["({subject} if {condition} else {subject})", "abs({scalar})", "({int} + 1)"],
        "answer": ["(not {answer})", "({answer} != {answer})"],
        "condition": ["{answer}"],
    },
    statements=[
        *["b_: answer = {answer}"] * 4,
        "if {answer}:\n    ...\n",
        """
b_: answer = True
try:
    {=scalar} += np.sum({attempt})
except {exception}:
    b_ = False
    ? ...
""",
    ],
    results=["answer"],
)

# `meanwhile` runs whenever the program prints, and writes beside it as another thread might.
OBJECTS = Dialect(
    header="""
import copy
import dataclasses
@dataclasses.dataclass(eq=False)
| @dataclasses.dataclass(eq=False, slots=True)
class Body:
    mass: float
    trace: np.ndarray
    partner: object
def body(rng, n):
    return Body(rng.uniform(-1, 1), rng.uniform(-1, 1, n), None)
GRID = np.zeros((3, 2), order="F")
| GRID = np.zeros((3, 4))[:, ::2]
SCORES, SLOTS = dict(ours=0.0, theirs=0.0), [0.0, 0.0]
def meanwhile():
    GRID[-1] = SCORES["theirs"] = SCORES["new"] = SLOTS[-1] = 7.0
""",
    parameters={
        "bodies": ("bodies", "[body(rng, n) for _ in range(3)]"),
        "shelf": ("shelf", "dict(left=body(rng, n), right=body(rng, n), row=np.ones(n))"),
    },
    leaves={
        "side": ["'left'", "'right'"],
        "body": ["{$body}", "{$body}", "{$bodies}[0]", "{$bodies}[-1]", "{$shelf}[{side}]"],
        "bodies": ["{$bodies}"],
        "ours": ["GRID[0]", "GRID[{int} % 2, 1]", "SCORES['ours']", "SLOTS[0]"],
        "buffer": ["{$n}", "{@n}", "{$buffer}", "{body}.trace", "{$shelf}['row']"],
    },
    compounds={
        "body": [
            *["({body} if {condition} else {body})"] * 2,
            "{$bodies}[{int} % len({$bodies})]",
            "max({bodies}, key=lambda b: b.mass)",
            "{$shelf}['left' if {condition} else 'right']",
            "Body(float({scalar}), {buffer}, None)",
            "copy.copy({body})",
        ],
        "bodies": [
            "[b for b in {bodies} if b.mass > {constant}]",
            "sorted({bodies}, key=lambda b: b.mass)",
            "{bodies}[::-1]",
            "({bodies} + [{body}])",
            "({bodies} if {condition} else {bodies})",
            "[{body}, {body}]",
        ],
        "buffer": [
            *["({buffer} if {condition} else {buffer})"] * 2,
            "({buffer}, {buffer})[{int} % 2]",
            "min({buffer}, {buffer}, key=lambda v: v[0])",
            "np.asarray({buffer})",
            "{buffer}[::-1]",
        ],
        "scalar": ["{body}.mass", "sum(b.mass for b in {bodies})"],
        "n": ["{buffer}"],
        "condition": ["({body} is {body})", "({buffer} is {buffer})", "({body} in {bodies})"],
    },
    statements=[
        *["o_: body = {body}", "o_: bodies = {bodies}", "o_: buffer = {buffer}"] * 2,
        "{body}.mass += float({scalar})",
        "{body}.trace = {buffer}",
        "{body}.partner = {body}",
        "{buffer}[{i}] += {scalar}",
        "{$shelf}[{side}] = {body}",
        "{$shelf}['row'] = {buffer}",
        "if {condition}: {$bodies}.append({body})",
        "if {condition}: {$bodies}.reverse()\n| if {condition}: {$bodies}.pop()",
        "if {condition}: {$shelf}['extra'] = {body}",
        "{$bodies}.sort(key=lambda b: b.mass)",
        "print('working')\n{ours} = float({scalar})",
        """
o_: body = {body}
for b_: body in {bodies}:
    if b_.mass > o_.mass: o_ = b_
    | if {condition}: o_ = b_
    ? ...
""",
        """
old_: buffer = {buffer}
new_: buffer = {buffer}
for t_ in range({trips}):
    ? new_[...] = np.sin(old_)
    old_, new_ = new_, old_
""",
    ],
    results=["body", "bodies", "buffer"],
)

ERRORS = Dialect(
    header="""
import types
TOTALS = types.SimpleNamespace(steps=0, time=0.0)
CALLS = 0
def count():
    global CALLS
    CALLS += 1
class Diverged(Exception):
    pass
class Lifted:
    def __init__(self, array):
        self.array = array
    def __enter__(self):
        self.array[0] += 100.0
    def __exit__(self, *error):
        self.array[0] -= 100.0
? ERRSTATE = dict(divide="raise", invalid="raise", over="raise")
""",
    parameters={
        "state": ("state", "dict(time=0.0, steps=0, field=np.ones(n))"),
        "history": ("history", "[0.5]"),
    },
    leaves={
        "error": ["ValueError('bad')", "Diverged()", "KeyError(1)", "ArithmeticError"],
        "caught": ["ValueError", "Diverged", "LookupError", "ArithmeticError", "Exception"],
        "change": [
            "{$state}['time'] += float({scalar})",
            "{$state}['steps'] += 1",
            "{$state}['field'] *= 2",
            "{$state}['field'] = np.sin({n})",
            "{$state}['seen'] = {int}",
            "{$history}.append(float({scalar}))",
            "{$history}[0] = float({scalar})",
            "{@n}[{i}] += 1",
            "{@nm}[...] *= 0.5",
            "TOTALS.time += 0.25",
            "count()",
        ],
        # Nothing uses these values, so only their errors keep them alive.
        "risk": [
            *["if {condition}: raise {error}"] * 4,
            "assert {condition}, 'broken'",
            "{@n}[2 * {int}]",
            "{@n}[{$index} * {$int}]",
            "{@n}[2 * {$int}] = {scalar}",
            "{@n}[: {int}] + {@m}",
            "{@n}[{n} > {constant}].max()",
            "1 / ({int} % 2)",
            "math.sqrt({scalar})",
            "np.log({n})",
            "int(np.sqrt({scalar}))",
            "np.zeros({int} - 1)",
            "{$history}[{int}]",
            "np.linalg.cholesky(np.eye(m) * {scalar})",
            "np.linalg.inv(np.eye(m) * ({int} % 2))",
            "{$state}['missing']",
        ],
    },
    compounds={},
    statements=[
        *["{change}"] * 3,
        *["{change}\n{risk}\n? {change}"] * 3,
        "for t_ in {steps}:\n    {change}\n    {change}\n    {risk}\n    ? ...\n",
        "{change}\ntry:\n    {risk}\n    ? ...\nfinally:\n    {change}\n",
        "try:\n    {change}\n    {risk}\nexcept {caught}:\n    {change}\n    ? raise\n",
        "with Lifted({@n}):\n    {risk}\n    ? {change}\n",
    ],
)
