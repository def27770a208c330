import itertools
import threading

import numpy as np
import pytest

import ad_compiler as ad
import ad_compiler.dataset as ds
from ad_compiler.dataset import vision


def numbers(count=20, **options):
    return ds.NumpySlicesDataset(np.arange(count), "n", **options)


def listed(dataset):
    return [row[0].tolist() for row in dataset]


def augmented():
    images = np.arange(20 * 9).reshape(20, 3, 3)
    return ds.NumpySlicesDataset(images).map(vision.RandomCrop(2)).shuffle(4).batch(3)


@pytest.mark.parametrize("set_seed", [ad.set_seed, ds.config.set_seed])
def test_a_seed_repeats_every_epoch_however_much_is_prefetched(set_seed):
    def run(seed, prefetch):
        set_seed(seed)
        ds.config.set_prefetch_size(prefetch)
        data = augmented()
        return [list(itertools.islice(listed(data), 2)), listed(data), listed(data)]

    first = run(1, 4)
    assert first == run(1, 0) != run(2, 4)
    assert first[1] != first[2]


def test_the_random_state_restores_the_order():
    data, state = augmented(), ad.get_rng_state()
    first = listed(data)
    ad.set_rng_state(state)
    assert listed(data) == first


def test_a_loop_and_a_transform_that_both_draw_take_turns():
    data = numbers(shuffle=False).map(lambda n: np.random.random())
    drawn = [each for (value,) in data for each in (value.item(), np.random.random())]
    assert drawn == np.random.RandomState(0).random(40).tolist()


def test_rows_are_made_while_the_loop_waits_and_a_break_stops_at_a_fixed_one():
    ahead, made = threading.Event(), []

    def note(n):
        made.append(np.random.random())
        if n == 3:
            ahead.set()
        return n

    for (n,) in numbers(shuffle=False).map(note):
        if n == 1:
            assert ahead.wait(10)
            break
    assert len(made) == 2 + ds.config.get_prefetch_size()


def test_an_abandoned_pass_takes_no_rows_from_the_next():
    class Stream:
        def __iter__(self):
            self.rows = iter(range(50))
            return self

        def __next__(self):
            return next(self.rows)

    data = ds.GeneratorDataset(Stream(), "n")
    abandoned = iter(data)
    assert [next(abandoned)[0].item() for _ in range(2)] == [0, 1]
    assert listed(data) == list(range(50))


def test_an_error_reaches_the_loop_after_the_rows_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(numbers(shuffle=False).map(lambda n: 1 // (3 - int(n))))
    assert len(seen) == 3


def test_shards_cover_the_rows_whatever_each_process_does():
    shards = [numbers(num_shards=2, shard_id=rank).batch(5) for rank in range(2)]
    next(iter(shards[0]))
    epochs = [[listed(shard) for shard in shards] for _ in range(2)]
    assert [sorted(np.ravel(epoch)) for epoch in epochs] == [list(range(20))] * 2
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        numbers,
        lambda: numbers().map(lambda n: n),
        lambda: numbers().shuffle(5),
        lambda: ds.GeneratorDataset(lambda: range(20), "n"),
    ],
)
def test_the_parts_of_a_split_never_share_a_row(make, randomize):
    big, small = make().split([0.8, 0.2], randomize)
    assert (len(big), len(small)) == (16, 4)
    for _ in range(2):
        assert sorted(listed(big) + listed(small)) == list(range(20))
    assert not randomize or listed(big) != listed(big)


def test_a_generator_that_reuses_its_buffer_lasts_many_epochs():
    def rows():
        buffer = np.zeros(1, int)
        for buffer[0] in range(3):
            yield buffer

    data = ds.GeneratorDataset(rows(), "n").map(lambda n: np.add(n, 1, out=n)).batch(3)
    assert len(data) == 1
    assert listed(data) == listed(data) == [[[1], [2], [3]]]


def test_endless_rows_can_be_cut_short():
    assert listed(numbers(2, shuffle=False).repeat().take(5)) == [0, 1, 0, 1, 0]
    assert len(numbers(2).repeat().batch(2).take(5)) == 5
    assert len(ds.GeneratorDataset(itertools.count, "n").batch(2).take(5)) == 5


def test_an_iterator_gives_its_epochs_and_then_refuses():
    rows = numbers(2, shuffle=False).create_dict_iterator(num_epochs=2)
    assert [row["n"].item() for _ in range(2) for row in rows] == [0, 1, 0, 1]
    with pytest.raises(RuntimeError, match="num_epochs=2"):
        next(rows)


def test_what_a_dataset_tells():
    data = ds.GeneratorDataset([({"x": 1.0}, "a"), ({"x": 2.0}, "bc")], ["d", "s"], shuffle=False)
    ((fields, strings),) = data.batch(2)
    assert (fields["x"].tolist(), strings.tolist()) == ([1, 2], ["a", "bc"])
    data = augmented().repeat(2)
    assert (len(data), data.get_batch_size(), data.get_repeat_count()) == (14, 3, 2)
    assert (data.output_shapes(), data.output_types()) == ([[3, 2, 2]], [np.int64])


def test_samplers():
    class Odd(ds.Sampler):
        def __iter__(self):
            return iter(range(1, self.dataset_size, 2))

    for sampler, expected in [
        (Odd(), [1, 3]),
        ([3, 0], [0, 3]),
        (ds.SequentialSampler(1, 2), [1, 2]),
        (ds.SubsetRandomSampler([3, 2]), [2, 3]),
        (ds.WeightedRandomSampler([0, 0, 1, 0], 3), [2, 2, 2]),
    ]:
        data = numbers(4, sampler=sampler)
        assert (sorted(listed(data)), len(data)) == (expected, len(expected))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ds.NumpySlicesDataset(([1, 2], [1])), "differ in length"),
        (lambda: ds.GeneratorDataset([(1, 2)], "a"), r"2 values for the columns \['a'\]"),
        (lambda: ds.GeneratorDataset([1], "a", [ad.float32]), "int64 for 'a'"),
        (lambda: ds.GeneratorDataset([1, 2.5], "a").batch(2), "cannot batch the column 'a'"),
        (lambda: ds.GeneratorDataset(iter([1]), "a", num_shards=2, shard_id=0), "__getitem__"),
        (lambda: numbers().map(abs, "m"), r"'m', but the columns are \['n'\]"),
        (lambda: numbers().map(lambda n: None), "not None"),
        (lambda: numbers(num_shards=2), "go together"),
        (lambda: numbers(sampler=[-1]), "index -1"),
        (lambda: numbers().split([5, 5]), "20 rows"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        listed(attempt())
