"""Random programs give what plain Python gives, and the checks would notice if they did not."""

import contextlib
import os

import pytest
from fuzz import checks
from fuzz.campaign import Judge, report
from fuzz.families import case_of
from fuzz.planted import BUGS, finds
from fuzz.programs import random_program
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st


def assert_mostly_clean(cases, judge):
    """A compiler that refused everything would never be wrong."""
    verdicts = list(map(judge, cases))
    for case, verdict in zip(cases, verdicts, strict=True):
        assert verdict.outcome != "failed", report(case, verdict)
    assert sum(verdict.outcome == "clean" for verdict in verdicts) >= 0.7 * len(cases)


def test_programs_as_readable_source():
    assert_mostly_clean([case_of(seed, is_quick=True) for seed in range(24)], checks.judge)


def test_finite_differences_are_not_trusted_beside_a_slight_kink():
    def sample(term):
        source = f"def program(x, y, a, s, index, k):\n    return s * s + {term}, 0 * y\n"
        return checks.Sample("import numpy as np\n" + source + checks.DERIVATIVES, 3, 2, seed=0)

    smooth = sample("0.0")
    s, ds = smooth.arguments[3], smooth.direction[3]
    far, near = (sample(f"1e-4 * abs(s - {s - distance})") for distance in (0.1, 1e-9))
    assert far.derivatives[1] == pytest.approx((2 * s + 1e-4) * ds, rel=1e-7)
    assert near.is_usable
    assert near.derivatives[1] is None


@pytest.fixture(scope="module")
def judge():
    with contextlib.closing(Judge()) as in_a_child:
        yield in_a_child


def test_programs_as_native_code(judge):
    cases = [case_of(seed, is_native=True, is_quick=True) for seed in range(30, 36)]
    assert_mostly_clean(cases, judge)


@settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 12)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # `shrinking.py` needs far fewer compiles
    suppress_health_check=list(HealthCheck),
)
@given(chance=st.randoms(use_true_random=False))
def test_programs_that_hypothesis_steers(judge, chance):
    is_native = chance.randrange(5) == 4
    case = checks.random_case(random_program(chance), chance, is_native=is_native, is_quick=True)
    verdict = judge(case)
    assert verdict.outcome != "failed", report(case, verdict)


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    assert finds(BUGS[name], BUGS[name].first_seed)
