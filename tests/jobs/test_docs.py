import re

import pytest

from tests.launcher import ROOT, run_source

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


# The tutorial has several programs, which test_tutorial.py runs.
PROGRAMS = [page for page in PAGES if code_of(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    assert "Warning" not in run_source(code_of(page), tmp_path, ranks=2).stderr


def test_links_resolve():
    pages = [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("benchmarks/*.md")]
    broken = [
        (page.name, link)
        for page in pages
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
        if not resolves(link, page)
    ]
    assert broken == []


def test_the_pages_that_docstrings_and_messages_name_exist():
    folders = "distarray", "examples", "benchmarks", "tests"
    broken = [
        (source.name, link)
        for folder in folders
        for source in (ROOT / folder).rglob("*.py")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", source.read_text())
        if not resolves(link, PAGES[0])
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []
