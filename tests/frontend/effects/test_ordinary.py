"""Logs, files, clocks, bars and random numbers do in compiled code what they do in plain Python."""

import io
import logging
import os
import random
import sys
import time

import numpy as np
import pytest
from frontend.agreement import assert_same
from tqdm import tqdm, trange

import ad_compiler as ad

X = np.array([0.5, 1.5, 2.5])
logger = logging.getLogger("ordinary")


@pytest.fixture(autouse=True)
def readable(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


def test_a_log_has_the_users_line_and_follows_its_level(caplog):
    def f(x):
        for value in x:
            logger.info("value %.1f", value)
        logging.getLogger("ordinary").log(logging.ERROR, f"sum {x.sum()}")
        return x.sum()

    gradient = ad.grad(f)
    for level in (logging.WARNING, logging.INFO):
        caplog.set_level(level, "ordinary")
        records = []
        for function in (f, gradient):
            caplog.clear()
            function(X)
            records.append([(r.getMessage(), r.lineno, r.funcName) for r in caplog.records])
        assert records[0] == records[1] and len(records[0]) == (4 if level == logging.INFO else 1)


def test_files_and_streams(backend, tmp_path, capsys):
    def f(x, stream, path):
        print("to", x[0], file=stream)
        count = stream.write(f"{x[1]:.2f}\n")
        print("oops", file=sys.stderr)
        was_there = os.path.exists(path)
        with open(path, "a") as file:
            file.write(f"{count} {was_there}\n")
        return os.path.exists(path)

    compiled, path = ad.compile(f), str(tmp_path / "log.txt")
    for _ in range(2):
        assert compiled(X, stream := io.StringIO(), path) is True
        assert stream.getvalue() == "to 0.5\n1.50\n"
    assert (tmp_path / "log.txt").read_text() == "5 False\n5 True\n"
    assert capsys.readouterr().err == "oops\n" * 2


def test_clocks_are_read_on_each_call():
    clock = ad.compile(lambda: (time.perf_counter(), time.monotonic_ns()))
    for _ in range(2):
        before, got, after = time.perf_counter(), clock(), time.perf_counter()
        assert before <= got[0] <= after and type(got[1]) is int


def test_the_environment_is_never_stale(monkeypatch):
    scaled = ad.compile(lambda x: x * float(os.environ.get("ORDINARY_SCALE", "1")))
    assert scaled(2.0) == 2
    monkeypatch.setenv("ORDINARY_SCALE", "3")
    assert scaled(2.0) == 6


def test_a_breakpoint_shows_the_variables(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1)))

    def f(x):
        doubled = x * 2
        breakpoint()
        return doubled.sum()

    ad.grad(f)(X)
    ((frame),) = seen
    assert frame.f_locals["doubled"].tolist() == [1, 3, 5]
    assert (frame.f_code.co_name, frame.f_lineno) == ("f", f.__code__.co_firstlineno + 2)


def test_progress_bars():
    def f(x, file):
        total = 0.0
        for value in (bar := tqdm(x, file=file, desc="rows", mininterval=0)):
            total += value**2
            bar.set_postfix(total=total)
        for i in trange(9, file=file, desc="steps"):
            if i == 4:
                break
        with tqdm(total=7, file=file, desc="by hand") as manual:
            manual.update(7)
        return total

    np.testing.assert_allclose(ad.grad(f)(X, file := io.StringIO()), 2 * X)
    for shown in ("3/3", "total=8.75", "4/9", "7/7"):
        assert shown in file.getvalue()


def legacy(x):
    y = x.copy()
    np.random.shuffle(y)
    return (
        *(np.random.rand(), np.random.randn(len(x), 2), np.random.randint(5), y),
        *(np.random.normal(x, 2.0), np.random.choice(x), np.random.uniform(size=(2, len(x)))),
        *(np.random.permutation(4), np.random.poisson(x), np.random.dirichlet(x, 2)),
    )


def generated(x):
    rng = np.random.default_rng(len(x) + np.random.randint(9))
    total = 0.0
    while total < x.sum():
        total += rng.random()
    return (
        *(total, rng.normal(x[0], x[1], 4), rng.uniform(x[0], x[1]), rng.integers(0, 9)),
        *(rng.standard_normal(3, np.float32), rng.permutation(x), rng.gamma(2.0, x)),
        rng.choice(len(x), 2, replace=False, p=x / x.sum()),
        rng.multivariate_normal(x[:2], np.eye(2)),
    )


def standard(x):
    items = [x[0], x[1], x[2]]
    random.shuffle(items)
    own = random.Random(3)
    return (
        *(random.random(), random.gauss(x[0], 1), random.randint(1, 6), items),
        *(random.uniform(x[0], x[1]), random.choice(x), random.sample(range(9), 2), own.random()),
        random.choices([1.0, 2.0], [1, 3], k=3),
    )


@pytest.mark.parametrize("function", [legacy, generated, standard])
def test_the_draws_are_plain_pythons(function):
    outcomes = []
    for each in (function, ad.compile(function)):
        np.random.seed(1)
        random.seed(1)
        draws = [each(x) for x in (X, X + 1, np.arange(1.0, 30))]
        outcomes.append([draws, np.random.rand(), random.random()])
    assert_same(*outcomes[::-1])
    assert list(map(type, outcomes[0][0][0])) == list(map(type, outcomes[1][0][0]))


def test_a_gradient_passes_a_draw_and_each_call_has_its_own_generator(backend):
    def f(x, rng):
        return np.sum(rng.normal(x[0], x[1], 5) ** 2) + rng.choice(x)

    gradient = ad.grad(f)
    for seed in range(2):
        steps = 1e-6 * np.eye(3)
        up, down = ([f(X + s * h, np.random.default_rng(seed)) for h in steps] for s in (1, -1))
        expected = (np.array(up) - down) / 2e-6
        np.testing.assert_allclose(gradient(X, np.random.default_rng(seed)), expected, 1e-6, 1e-7)
    assert ad.cache_info(gradient).signatures == 1
