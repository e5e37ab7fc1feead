import re

import pytest

from docs.generate import DOCS_DIRECTORY, render_pages

PAGES = [DOCS_DIRECTORY.parent / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
CHANGELOG = DOCS_DIRECTORY.parent / "CHANGELOG.md"


def read_without_code_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_without_code_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_generated_pages_are_up_to_date():
    for path, expected_text in render_pages():
        assert path.read_text() == expected_text, "run `make docs`"


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for name, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_without_code_blocks(page)
    ):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_readme_links_to_every_page():
    assert [
        page.name
        for page in PAGES[1:]
        if f"(docs/{page.name})" not in read_without_code_blocks(PAGES[0])
    ] == []
