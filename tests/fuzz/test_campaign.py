import contextlib
import json

import pytest
from fuzz import campaign
from fuzz.verdicts import Case, Run

pytestmark = pytest.mark.thorough


def test_a_campaign_goes_on_from_a_log_that_was_cut_short(tmp_path, capsys):
    failure = {"seed": 1, "family": "errors", "outcome": "failed", "cause": "missing error"}
    failure |= {"ran_natively": False, "seconds": 0}
    failure["calls"] = {"planned": 4, "compared": 0, "refused": 0}
    (log := tmp_path / "log").write_text(json.dumps(failure) + '\n{"seed": 2, "outco')
    options = ["--count", "4", "--families", "arrays", "--quick", "--jobs", "2", "--log", str(log)]
    assert campaign.main(options) == 1
    records = campaign.read_log(log)
    assert sorted(records) == [0, 1, 2, 3]
    counts = campaign.tally(records.values())
    assert [counts[name] for name in ("clean", "natively", "failed")] == [3, 1, 1]
    assert "1 failed in errors: missing error" in capsys.readouterr().out.splitlines()[-1]


def test_a_child_that_dies_is_a_failure_and_is_replaced():
    dying = Case("import os\nos._exit(1)\n", ((3, 2, 0),), (Run("program"),))
    with contextlib.closing(campaign.Judge()) as judge:
        assert judge(dying)[:2] == ("failed", "crash or hang")
        assert judge(campaign.case_of(2, is_quick=True)).outcome == "clean"
