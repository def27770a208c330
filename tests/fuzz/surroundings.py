"""Dialects about what lies outside a call: files, streams, and values that change between calls."""

from fuzz.dialects import Dialect

# Each hidden input, with what changes it.
_HIDDEN = {
    "scipy.io.loadmat(at('gain.mat'))['gain'][0, 0]": "save_gain(call)",
    "scipy.io.mmread(at('gain.mtx'))[0, 0]": "scipy.io.mmwrite(at('gain.mtx'), TABLE + call)",
    "wavfile.read(at('gain.wav'))[1][0, 0]": "wavfile.write(at('gain.wav'), 8, TABLE + call)",
    "np.load(at('gain.npy'))[0, 0]": "np.save(at('gain.npy'), TABLE + call)",
    "np.loadtxt(at('gain.txt'))[0, 0]": "np.savetxt(at('gain.txt'), TABLE + call)",
    "os.path.getsize(at('size'))": "Path(at('size')).write_text('.' * call)",
    "len(os.listdir(at('')))": "Path(at(str(call))).touch()",
    "STREAM.tell()": "STREAM.write('.')",
    "len(BYTES)": "BYTES.append(1)",
    "next(TICKETS)": "next(TICKETS)",
    "stats.norm.rvs(random_state=RANDOM)": "RANDOM.seed(call)",
    "RANDOM.rand()": "RANDOM.seed(call)",
}
EFFECTS = Dialect(
    header="""
import collections, heapq, io, itertools, operator, os, shutil
from pathlib import Path
import scipy.io
from scipy.io import wavfile
def at(name):
    return FOLDER + name
def save_gain(value):
    scipy.io.savemat(at("gain.mat"), dict(gain=value + 0.5))
TABLE, STREAM, TICKETS, BYTES = np.eye(2), io.StringIO(), itertools.count(), bytearray()
HEAP, RECENT, COUNTS = [2.0], collections.deque(maxlen=2), collections.Counter()
RANDOM, WEIGHTS = np.random.RandomState(0), [ad.Parameter(np.ones(2), "weight")]
for name in ("kept.npy", "size"):
    Path(at(name)).write_text("precious")
save_gain(7), scipy.io.mmwrite(at("gain.mtx"), TABLE)
np.save(at("gain.npy"), TABLE), np.savetxt(at("gain.txt"), TABLE)
wavfile.write(at("gain.wav"), 8, TABLE)
""",
    leaves={
        "path": ["at('kept.npy')", "at('new.npy')"],
        "payload": ["TABLE", "np.ones((2, 2))", "np.full((2, 2), k * 1.0)"],
        "effect": [
            "np.save({path}, {payload})",
            "np.savetxt({path}, {payload})",
            "{payload}.tofile({path})",
            "scipy.io.savemat(at('new.mat'), dict(v={payload}))",
            "scipy.io.mmwrite(at('new.mtx'), {payload})",
            "wavfile.write({path}, 8, {payload})",
            "ad.save_checkpoint(WEIGHTS, at('net.safetensors'))",
            "Path({path}).write_text('lost')",
            "shutil.copy(at('size'), at('copy'))",
            "os.truncate(at('kept.npy'), 1)",
            "STREAM.write('step')",
            "BYTES.append(7)",
            "next(TICKETS)",
            "RANDOM.shuffle(HEAP)",
            *[
                "print('step', {int})",
                "heapq.heappush(HEAP, float({scalar}))",
                "RECENT.append({int})",
                "COUNTS.update(['step'])",
                "operator.setitem(HEAP, 0, 0.25)",
                "operator.iadd(TABLE, 1.0)",
                "np.fill_diagonal(TABLE, {scalar})",
                "np.add(TABLE, 1.0, out=TABLE)",
                "special.expit(TABLE, out=TABLE)",
                "special.cbrt(TABLE + 7, TABLE)",
                "TABLE.sort(axis=0)",
            ]
            * 2,
        ],
        "hidden": list(_HIDDEN),
    },
    compounds={},
    statements=[
        "{effect}",
        "if {condition}: {effect}",
        "if {scalar} > 50: {effect}",
        "for t_ in range({trips}):\n    {effect}\n    ? ...\n",
        "h_: scalar = {scalar} + 0.1 * {hidden}",
    ],
    edits={read: [edit] for read, edit in _HIDDEN.items()},
    share=0.15,
)

# Each way to read a setting, with the ways to change it.
_SETTINGS = {
    "GAIN": ["globals()['GAIN'] = {setting}"],
    "TUNING['rate']": ["TUNING['rate'] = {setting}", "globals()['TUNING'] = dict(rate={setting})"],
    "TUNING.get('bias', 0.1)": ["TUNING['bias'] = {setting}", "TUNING.pop('bias', 0)"],
    "sum(RATES)": ["RATES.append({setting})", "RATES[0] = {setting}"],
    "LEVELS[-1]": ["LEVELS[-1] = {setting}", "globals()['LEVELS'] = np.full(call + 2, {setting})"],
    "('on' in FLAGS) * 0.5": ["FLAGS.symmetric_difference_update(['on'])"],
    "Derived.level": [
        *["Base.level = {setting}", "Derived.level = {setting}"],
        "Derived.__bases__ = (Other,)",
    ],
    "THING.level": [
        *["Base.level = {setting}", "Derived.level = {setting}", "THING.level = {setting}"],
        *["vars(THING).update(level={setting})", "vars(THING).pop('level', 0)"],
        "THING.__class__ = Other",
    ],
    "getattr(THING, 'extra', 0.2)": ["THING.extra = {setting}", "Base.extra = {setting}"],
    "THING.twice": ["Base.level = {setting}", "Derived.twice = property(lambda _: {setting})"],
    "THING.scaled(s)": [
        "Derived.scaled = lambda _, v: v + {setting}",
        "THING.scaled = lambda v: v - {setting}",
    ],
    "shifted(s)": [
        "shifted.__defaults__ = ({setting},)",
        "shifted.__kwdefaults__['times'] = {setting}",
        "shifted.__code__ = lowered.__code__",
        "globals()['shifted'] = lowered",
    ],
    "shifted.weight": ["shifted.weight = lowered.weight = {setting}"],
    "enclosed()": ["enclosed.__closure__[0].cell_contents = {setting}"],
    "bound(s)": ["bound.keywords['by'] = {setting}"],
    "CELL(s)": [
        *["CELL.factor = {setting}", "vars(CELL).update(factor={setting})"],
        *["Scale.offset = {setting}", "CELL.offset = {setting}", "CELL.set_train(call % 2 == 1)"],
        "Scale.construct = lambda self, v: v - self.factor",
    ],
}
STALENESS = Dialect(
    header="""
import functools
from pathlib import Path
GAIN, TUNING, RATES, LEVELS, FLAGS = 0.3, dict(rate=0.2), [0.1, 0.4], np.ones(2), set()
class Base:
    level = 0.6
    @property
    def twice(self):
        return 2 * self.level
    def scaled(self, v):
        return v * self.level
class Derived(Base):
    pass
class Other(Base):
    level = -0.8
class Scale(ad.nn.Cell):
    offset = 0.1
    def __init__(self):
        super().__init__()
        self.factor = 0.7
    def construct(self, v):
        return v * self.factor + self.offset + self.training
def shifted(v, by=0.2, *, times=1.0):
    return v * times + by
def lowered(v, by=0.9, *, times=1.0):
    return v * times - by
def enclosing(value):
    return lambda: value
def reindent(place):
    lines = Path(__file__).read_text().splitlines()
    start = next(k for k, line in enumerate(lines) if line.startswith("def program"))
    depths = [len(line) - len(line.lstrip()) for line in lines]
    steps = [k for k in range(start + 2, len(lines)) if 0 < depths[k] < depths[k - 1]]
    for k in steps[place:][:1]:
        lines[k] = "    " + lines[k]
    Path(__file__).write_text("\\n".join(lines))
shifted.weight = lowered.weight = 0.5
THING, CELL = Derived(), Scale()
enclosed, bound = enclosing(0.4), functools.partial(shifted, by=0.3)
""",
    leaves={
        "setting": ["0.25", "-0.75", "1.5", "2", "0.0", "np.float64(0.6)", "0.1 * call"],
        "read": [*_SETTINGS, "CELL(s)", "CELL(s)", "THING.level"],
    },
    compounds={
        "scalar": ["({read} + {scalar})"],
        "condition": ["({read} > {constant})"],
        "int": ["int(2 * {read} + 0.0137)"],
    },
    statements=["h_: scalar = np.sin({read} + {scalar})", "{@n}[{i}] += {read}"],
    edits=_SETTINGS | {"else:": ["reindent(0)", "reindent(1)"]},
)
