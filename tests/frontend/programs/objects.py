import abc
import collections
import copy
import dataclasses
import enum
import functools
import types
from typing import NamedTuple

import numpy as np


class _Vector:
    __slots__ = ("a", "b")

    def __init__(self, a, b):
        self.a, self.b = a, b

    def __add__(self, other):
        if not isinstance(other, _Vector):
            return self if other == 0 else NotImplemented
        return type(self)(self.a + other.a, self.b + other.b)

    __radd__ = __add__

    def __mul__(self, factor):
        return self.__class__(self.a * factor, self.b * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return (self.a**2 + self.b**2) ** 0.5

    def __eq__(self, other):
        return self.a == other.a

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __iter__(self):
        yield self.a
        yield self.b

    def __float__(self):
        return float(self.a)

    def __repr__(self):
        return f"<{self.a:.1f}>"


def operators(x):
    total = _Vector(0, 0)
    for v in x:
        total += 2 * -_Vector(v, v * v)
    a, b = max(total, sum([_Vector(x[0], 1), _Vector(x[1], 2)]))
    return a * b + abs(total) + float(total) + (total != _Vector(x[0], 0)) + (total != total)


def text_of_objects(x):
    return f"{_Vector(x[0], 0)} {_Settings(x[1], 3)!r} {_Point(1, 2)} {[_Vector(x[2], 0)]}"


class _Shape(abc.ABC):
    density = 2.0

    def __init__(self, size):
        self.__size = size

    @property
    def size(self):
        return self.__size

    @size.setter
    def size(self, value):
        self.__size = abs(value)

    @abc.abstractmethod
    def area(self): ...

    def masses(self):
        yield self.density * self.area()

    @classmethod
    def unit(cls):
        return cls(cls.one())

    @staticmethod
    def one():
        return 1.0


class _Square(_Shape):
    def area(self):
        return self.size**2

    @classmethod
    def unit(cls):
        return super().unit()


class _Frame(_Square):
    density = 3.0

    def __init__(self, size, hole=0.5):
        super().__init__(size)
        self.hole = hole

    def area(self):
        return super().area() * (1 - self.hole)

    def total(self):
        for mass in self.masses():
            return mass + super().area()

    @functools.cached_property
    def first_area(self):
        return self.area()


def inheritance(x):
    shapes = [_Square(x[0]), _Frame(x[1], hole=x[2]), _Frame.unit()]
    before = shapes[1].first_area
    for shape in shapes:
        shape.size -= x[3]
    return sum(sum(s.masses()) for s in shapes) + shapes[1].total() + before * shapes[1].first_area


def class_chosen_by_data(x):
    shape = _Square(x[0]) if x[1] > 0 else _Frame(x[0])
    shape.size = x[2]
    return shape.area()


class _Filter:
    def __init__(self):
        self.level, self.history = None, []

    def __call__(self, v):
        self.level = v if self.level is None else 0.7 * self.level + 0.3 * v * v
        self.history.append(self.level)
        return self

    def __len__(self):
        return len(self.history)

    def __getitem__(self, k):
        return self.history[k]

    def __enter__(self):
        self.saved = self.level
        return self

    def __exit__(self, *error):
        self.level = self.saved


def object_with_state(x):
    smooth = _Filter()
    for v in x:
        smooth(v)(v)
    with smooth as inner:
        inner(x[0])
    return smooth[-1] * len(smooth) + smooth.level + sum(smooth)


@dataclasses.dataclass
class _Settings:
    rate: float
    steps: int = 3
    notes: list = dataclasses.field(default_factory=list, repr=False)
    factor: dataclasses.InitVar[float] = 2.0

    def __post_init__(self, factor):
        self.notes.append(self.rate * factor)


@dataclasses.dataclass(frozen=True, order=True)
class _Interval:
    low: float
    high: float


def data_classes(x):
    settings, span = _Settings(x[0]), _Interval(x[1], high=x[2])
    for _ in range(settings.steps):
        span = dataclasses.replace(span, low=span.low * settings.rate)
    compared = (span == _Interval(0, 0)) + 2 * (span < _Interval(x[3], 0)) + 4 * (span != span)
    values = dataclasses.astuple(span)[0] + dataclasses.asdict(settings)["rate"]
    return span.low * settings.notes[0] + compared + values


def returns_objects(x):
    return _Settings(x[0]), _Interval(x * 2, None), _Point(x[0], 1), types.SimpleNamespace(a=x[1])


_Point = collections.namedtuple("_Point", "u v", defaults=[1.0])


class _State(NamedTuple):
    position: np.ndarray
    time: float = 0.0

    def advanced(self, dt):
        return self._replace(position=self.position * (1 + dt), time=self.time + dt)


def named_tuples(x):
    state, point = _State(x), _Point._make(x[:2])
    while state.time < 1:
        state = state.advanced(0.3 + x[0] ** 2)
    return state.position[1] * point.v + _Point(x[2])._asdict()["u"] * state[1]


class _Mode(enum.Enum):
    UP = 1
    DOWN = -1


def enumerations(x):
    mode, total = _Mode.UP, 0.0
    for v in x:
        total += mode.value * v * v
        if v < 0:
            mode = _Mode.DOWN if mode is _Mode.UP else _Mode(1)
    return total + sum(each.value for each in _Mode) + (mode == _Mode["UP"])


class _Particle:
    def __init__(self, position):
        self.position, self.speed = position, 0.0


def particles(x):
    swarm = [_Particle(v) for v in x]
    for _ in range(3):
        for i in range(len(swarm)):
            swarm[i].speed += swarm[i - 1].position - swarm[i].position
        for particle in swarm:
            particle.position += 0.1 * particle.speed
    return sum(p.position**2 for p in swarm)


def attribute_set_on_first_use(x):
    body, total = _Particle(0.0), 0.0
    for v in x:
        if not hasattr(body, "previous"):
            body.previous = v
        total, body.previous = total + body.previous * v, v * v
    return total


def object_chosen_then_changed(x):
    a, b = _Particle(x[0]), _Particle(x[1])
    nearer = a if abs(a.position) < abs(b.position) else b
    nearer.speed = x[2]
    a.position *= 2
    return a.speed * 3 + b.speed + nearer.position + (nearer is a)


def best_object_is_copied(x):
    current, best = _Particle(np.zeros(2)), None
    for v in x:
        current.position += v
        if best is None or current.position[0] > best.position[0]:
            best = copy.deepcopy(current)
    return best.position @ current.position


class _Options(dict):
    def __getattr__(self, name):
        return self[name]


_OPTIONS = _Options(rate=0.5, weights=np.arange(3.0))


def namespaces(x):
    space = types.SimpleNamespace(total=0.0)
    for v in x:
        space.total += v * v * _OPTIONS.rate
    return space.total + _OPTIONS.weights @ x[:3] + len(vars(space))


def class_defined_by_its_attributes(x):
    body = _Particle(x[0])
    for name, value in {"mass": x[1], "charge": x[2]}.items():
        setattr(body, name, value)
    del body.speed
    body.__dict__.update(mass=body.mass * x[3])
    return getattr(body, "speed", 2) * body.mass + body.__dict__["charge"] * hasattr(body, "mass")
