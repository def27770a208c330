"""The manual's snippets run, its links lead somewhere, and its list of names is the package's."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ad_compiler as ad

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def output_of(page, folder):
    """A page's snippets are one script. It has a process of its own, as some change the package."""
    script = folder / page.replace(".md", ".py").replace("scipy", "with_scipy")  # not to hide it
    script.write_text("\n\n".join(blocks(page, "python")), "utf-8")
    settings = {"AD_COMPILER_BACKEND": "python", "PYTHONPATH": str(Path(ad.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=os.environ | settings, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.parametrize(
    "page", ["api", "complex", "data", "operators", "scipy", "solvers", "sparse", "training"]
)
def test_snippets(page, tmp_path):
    assert blocks(f"{page}.md", "python")
    output_of(f"{page}.md", tmp_path)


@pytest.mark.parametrize(("page", "count"), [("tutorial.md", 3), ("architecture.md", 4)])
def test_a_page_prints_what_it_shows(page, count, tmp_path):
    output, shown = output_of(page, tmp_path), blocks(page, "text")
    output = output.replace(f"{tmp_path}{os.sep}", "")
    assert len(shown) == count
    for block in shown:
        assert block in output


def test_the_api_page_has_every_name_with_its_parameters():
    tables = (DOCS / "api.md").read_text("utf-8").split("\n\n")
    cells = [row.split("|")[1] for t in tables if t.startswith("| Name") for row in t.splitlines()]
    listed = dict(re.findall(r"`(\w+)(\(.*?\))?`", "".join(cells)))
    assert sorted(listed) == sorted(ad.__all__)
    for name, parameters in listed.items():
        if parameters:
            actual = inspect.signature(getattr(ad, name)).parameters
            assert re.findall(r"\w+", parameters) == list(actual), name


def test_the_training_page_has_every_name():
    listed = set(re.findall(r"`(\w+)`", (DOCS / "training.md").read_text("utf-8")))
    modules = ad.nn, ad.amp, ad.initializer, ad.train
    assert {name for module in modules for name in module.__all__} - listed == set()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [ROOT / "README.md", *DOCS.glob("*.md")], ids=lambda p: p.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
