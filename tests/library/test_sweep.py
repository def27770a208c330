import random

import pytest
from library import sweep
from library.records import regimes

pytestmark = pytest.mark.thorough

PAIRS = [(label, group) for label in sweep.SWEPT for group in (*regimes.GROUPS, sweep.ORDERS)]


@pytest.mark.parametrize("label, group", random.Random(0).sample(PAIRS, 400))
def test_a_record_on_hard_inputs(label, group):
    assert sweep.faults(label, group) == []
