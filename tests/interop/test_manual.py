"""The snippets of docs/integrations.md that need an optional library."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.interop

PAGE = Path(__file__).parents[2] / "docs" / "integrations.md"


@pytest.mark.parametrize("library", ["torch", "communication"])
def test_snippet(library, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (snippet,) = (each for each in snippets if library in each)
    (tmp_path / "snippet.py").write_text(snippet, "utf-8")
    assert subprocess.run([sys.executable, "snippet.py"], cwd=tmp_path).returncode == 0
