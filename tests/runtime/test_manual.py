"""The snippets of docs/transforms.md, integrations.md and native.md run as they are printed."""

import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
# tests/interop/test_manual.py runs the snippets that need more than the required libraries.
OPTIONAL = re.compile("torch|communication")


@pytest.mark.parametrize(
    ("page", "count"),
    [("transforms.md", 7), ("external.md", 1), ("integrations.md", 2), ("native.md", 1)],
)
def test_snippets(page, count, tmp_path, python_backend):
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    snippets = [snippet for snippet in snippets if not OPTIONAL.search(snippet)]
    assert len(snippets) == count
    (tmp_path / "snippets.py").write_text("\n".join(snippets), "utf-8")
    runpy.run_path(tmp_path / "snippets.py")
