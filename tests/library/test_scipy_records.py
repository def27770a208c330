"""The records that are too many for the default suite."""

import pytest
from library import checks
from library.records import THOROUGH

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("label", THOROUGH)
def test_record(label):
    checks.check_values([THOROUGH[label]])
    if checks.is_differentiable(THOROUGH[label]):
        checks.check_derivatives([THOROUGH[label]])
