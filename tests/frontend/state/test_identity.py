"""Objects stay themselves, and a call writes only what the function wrote."""

import collections
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from frontend.twins import WAYS, check_twins

import ad_compiler as ad


@dataclasses.dataclass
class Particle:
    x: float
    trail: list


def world(order="C"):
    return SimpleNamespace(
        a=np.array([1.0, 2.0, 3.0]),
        b=np.array([4.0, 0.0, 1.0]),
        table=np.arange(12.0).reshape(4, 3).copy(order),
        rows=[np.full(3, float(k)) for k in range(6)],
        particles=[Particle(np.sin(k), [float(k)]) for k in range(40)],
        options=[{"rate": 0.1}, {"rate": 0.2}],
        pair=(np.ones(2), 3.0),
        chosen=None,
    )


def picks_an_array(x, w):
    return w.a if x > 0 else w.b


def picks_an_old_or_a_new_array(x, w):
    w.chosen = w.a if x > 0 else w.a * 2
    return w.chosen


def swaps(x, w):
    for _ in range(int(abs(x)) + 1):
        w.a, w.b = w.b, w.a
        w.a += 1


def may_never_loop(x, w):
    u = w.a
    while u[0] < x:
        u = u * 2
    return u


def finds_a_row(x, w):
    best = w.table[0]
    for row in w.table:
        if row[0] * x > best[0] * x:
            best = row
    return best


def narrows_a_view(x, w):
    part = w.table.T
    while part[0, 0] < x:
        part = part[::-1, 1:]
    return part, w.table[1:3].reshape(-1) if x > 0 else w.b


def indexes_a_list(x, w):
    return w.rows[int(x)], w.options[int(x > 0)], w.particles[int(x * 3)]


def filters(x, w):
    return [p for p in w.particles if p.x * x > 0], [row for row in w.rows if row[0] > x]


def sorts_in_place(x, w):
    w.particles.sort(key=lambda p: p.x * x)
    return max(w.particles, key=lambda p: p.x).trail


def spawns(x, w):
    if x > 0:
        w.particles.append(Particle(x, [x]))
        w.rows.append(w.a)


def keeps_a_history(x, w):
    history, u = [w.a], w.a
    for _ in range(int(x)):
        history.append(u := u + 1)
        w.b = u
    return u, history


def shares_new_objects(x, w):
    first, second, z = [x], [2 * x], w.a * x
    return first, first if x > 0 else second, z[1:], z[:2], z if x > 0 else w.b * 1


def repeats_an_item(x, w):
    row, entry = w.a * 2, {"x": x}
    return [row for _ in range(int(x))], [entry for _ in range(int(x))]


def takes_whole_views(x, w):
    return w.a[:], w.b.reshape(3), w.a, np.broadcast_to(w.a[1:], (2, 2))


def descends(x, w, part=None):
    part = w.table if part is None else part
    return part if part[0, 0] >= x else descends(x, w, part[1:])


PROGRAMS = [
    *(picks_an_array, picks_an_old_or_a_new_array, swaps, may_never_loop, finds_a_row),
    *(narrows_a_view, indexes_a_list, filters, sorts_in_place, spawns, keeps_a_history),
    *(shares_new_objects, repeats_an_item, takes_whole_views, descends),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_same_objects_as_in_plain_python(program):
    compiled = ad.compile(program, backend="python")
    for x in (2.5, -1.5):
        check_twins(program, x, world(), transform=lambda _: compiled)


@pytest.mark.parametrize("program", [finds_a_row, narrows_a_view])
def test_views_of_an_array_in_fortran_order(program):
    check_twins(program, 2.5, world("F"))


@pytest.mark.parametrize("way", ["native", "cuda"])
@pytest.mark.parametrize("program", [finds_a_row, keeps_a_history])
def test_on_other_back_ends(program, way, simulator):
    check_twins(program, 2.5, world(), way=way)


def test_results_are_laid_out_as_numpy_does():
    def results(a, steps):
        u = a.copy(order="K")
        for _ in range(steps):
            u = np.sin(u) + a[0]
        made = np.zeros((2, 3), order="F"), np.ones_like(a), a.copy(), a.astype(np.float32)
        return (
            u,
            a.T * 2,
            a[:, :3] + a[:, :3].T,
            np.sort(a, 0).copy(),
            a @ a.T,
            -a[::2, None],
            *made,
        )

    compiled = ad.compile(results, backend="python")
    for order in "CF":
        a = np.arange(12.0).reshape(3, 4).copy(order)
        for ours, theirs in zip(compiled(a, 2), results(a, 2), strict=True):
            np.testing.assert_allclose(ours, theirs)
            assert ours.flags.c_contiguous == theirs.flags.c_contiguous
            assert ours.flags.f_contiguous == theirs.flags.f_contiguous


def test_a_tuple_is_returned_itself():
    w = world()
    assert ad.compile(lambda w: w.pair, backend="python")(w) is w.pair


def test_new_objects_may_hold_each_other():
    def family(x):
        parent = SimpleNamespace(children=[])
        parent.children.append({"x": x, "parent": parent, "siblings": parent.children})
        return parent

    check_twins(family, 1.0)


def test_tensors_and_parameters():
    weight, t = ad.Parameter(np.float32([1, 2]), "weight"), ad.Tensor([[3.0, 4.0]])
    other = ad.Parameter(np.float32([5, 6]), "other")

    @ad.compile(backend="python")
    def pick(x, t):
        return weight if x > 0 else other, t if x > 0 else t * 2, t[0]

    chosen, same, row = pick(1.0, t)
    row[1] = 9.0
    assert chosen is weight and same is t and t.tolist() == [[3, 9]]
    chosen, new, _ = pick(-1.0, t)
    assert chosen is other and new.tolist() == [[6, 18]]


def test_arguments_that_are_differentiated_stay_themselves():
    def loss(p, memo):
        memo["input"], memo["all"] = p["w"], p
        p["notes"].append("seen")
        return np.sum(p["w"] ** 2)

    p, memo = {"w": np.ones(2), "notes": []}, {}
    ad.grad(ad.compile(loss, backend="python"))(p, memo)
    assert memo["input"] is p["w"] and memo["all"] is p and p["notes"] == ["seen"]


@pytest.mark.parametrize("transform", [ad.grad, ad.vmap])
def test_a_change_to_a_rebuilt_argument_is_refused(transform):
    def loss(p):
        p["stage"] = "done"
        return np.sum(p["w"])

    with pytest.raises(ad.CompileError, match="replaces an item or an attribute"):
        transform(loss)({"w": np.ones(2), "stage": "new"})


def test_vmap_changes_an_object_that_it_does_not_map():
    def count(row, state):
        state.total += row.sum()
        return row

    state = SimpleNamespace(total=0.0)
    ad.vmap(ad.compile(count, backend="python"), (0, None))(np.ones((4, 2)), state)
    assert state.total == 8


class Meanwhile:
    """Stands in for another thread: it acts when the compiled call prints."""

    def __init__(self, action):
        self.action = action

    def write(self, text):
        if text.strip():
            self.action()

    def flush(self):
        """There is no buffer."""


@pytest.mark.parametrize("way", WAYS)
def test_what_another_thread_writes_meanwhile_is_kept(way, simulator, monkeypatch):
    def work(w, k, x):
        print("working")
        w.table[k] = w.table[k, 0] + x
        w.numbers[k] = w.slots[k] = x
        w.log.append(x)
        w.named["mine"] = x
        w.seen.add("mine")
        if x < 0:
            w.flag = x

    def other():
        w.table[3] = w.numbers[3] = w.slots[3] = w.named["theirs"] = w.flag = -1.0
        w.log.append(-1.0)
        w.seen.add("theirs")

    w = SimpleNamespace(table=np.zeros((4, 2), order="F"), numbers=[0.0] * 4, log=[], flag=0.0)
    w.slots, w.named, w.seen = dict.fromkeys(range(4), 0.0), {}, set()
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", Meanwhile(other))
        ad.compile(work, **WAYS[way])(w, 1, 2.0)
    assert w.table[:, 1].tolist() == w.numbers == list(w.slots.values()) == [0, 2, 0, -1]
    assert (w.log, w.flag, w.seen) == ([-1, 2], -1, {"mine", "theirs"})
    assert w.named == {"mine": 2, "theirs": -1}


def test_containers_keep_their_order():
    def shuffle(x, plain, ordered, recent, items):
        plain["a"] = plain.pop("a") + x
        del plain["b"]
        ordered.move_to_end("a")
        recent.append(x)
        del items[0]

    entries = {"a": 1.0, "b": 2.0, "c": 3.0}
    recent = collections.deque([1.0, 2.0], maxlen=2)
    check_twins(shuffle, 5.0, entries, collections.OrderedDict(entries), recent, [1.0, 2.0, 3.0])


def test_a_setter_runs_once():
    class Doubling:
        def __setattr__(self, name, value):
            object.__setattr__(self, name, 2 * value)

    def store(x, holder):
        holder.x = x

    check_twins(store, 1.0, Doubling())


@pytest.mark.parametrize("way", WAYS)
def test_a_write_to_a_read_only_array_fails_where_it_is_made(way, simulator):
    def clear(x, first, second, state):
        state["reached"] = 1.0
        first[0] = 7
        (first if x > 0 else second)[1:] = 0
        state["reached"] = 2.0

    compiled, fixed = ad.compile(clear, **WAYS[way]), np.zeros(3)
    compiled(-1.0, np.ones(3), fixed, {})
    fixed.flags.writeable = False
    compiled(1.0, np.ones(3), fixed, {})
    with pytest.raises(ValueError, match="read-only"):
        compiled(-1.0, first := np.ones(3), fixed, state := {})
    assert first.tolist() == [7, 1, 1] and state == {"reached": 1}


def test_a_write_to_overlapping_elements_is_refused():
    def bump(x):
        x[0, 1] += 1

    with pytest.raises(ad.CompileError, match="elements overlap"):
        ad.compile(bump, backend="python")(
            np.lib.stride_tricks.as_strided(np.zeros(4), (3, 2), (8, 8))
        )
