import pytest
from library import checks
from library.records import DISTINCT, RECORDS, has_record

from ad_compiler.library.numpy.registry import IMPLEMENTATIONS

DIFFERENTIABLE = [label for label in DISTINCT if checks.is_differentiable(RECORDS[label])]
# A sample of each kind of rule, for the two dearer ways to a second derivative.
THOROUGH = ["write separated arrays", "numpy.cumprod", "numpy.linalg.cholesky-1", "numpy.tanh"]


def test_every_function_has_a_record():
    assert [name for name in IMPLEMENTATIONS if not has_record(name)] == []


@pytest.mark.parametrize("label", RECORDS)
def test_value(label):
    checks.check_values([RECORDS[label]])


@pytest.mark.parametrize("label", DIFFERENTIABLE)
def test_derivatives(label):
    checks.check_derivatives([RECORDS[label]])


@pytest.mark.parametrize("label", THOROUGH)
def test_second_derivatives_in_reverse_mode(label):
    checks.check_derivatives([RECORDS[label]], thorough=True)
