"""The manual's code runs, and its links and names exist."""

import re
import sys
from pathlib import Path
from types import ModuleType

import matplotlib
import pytest

import elmfast

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON_BLOCK.search(text_of(page))])
def test_the_code_runs(page, tmp_path, monkeypatch):
    """A page's blocks share one namespace, as in a reader's session."""
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", session := ModuleType("__main__"))
    text = text_of(page)
    for block in PYTHON_BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], PAGES[page], "exec"), vars(session))


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose)
    assert [link for link in links if not leads_somewhere(link, PAGES[page])] == []


def test_the_api_page_has_every_public_name_and_parameter():
    names = {*elmfast.__all__, *elmfast.plot.__all__, *elmfast.datasets.__all__}
    names.update(*(getattr(elmfast, name)().get_params() for name in elmfast.__all__ if name[0].isupper()))
    assert names - set(re.findall(r"\w+", text_of("api.md"))) == set()
