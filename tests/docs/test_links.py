"""Every relative link and anchor in the manual resolves."""

import re
from urllib.parse import urlsplit

import pytest

from tests.docs.pages import DOCS_DIRECTORY, REPOSITORY_ROOT, remove_code_blocks

PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(DOCS_DIRECTORY.glob("*.md")),
]


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"^#+ (.+)$", remove_code_blocks(page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\(([^)\s]+)\)", remove_code_blocks(page.read_text())):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / url.path if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert list_broken_links(page) == []


def test_missing_files_and_anchors_are_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# PyTorch 1.6\n[a](#pytorch-16) [b](page.md#missing) [c](missing.md)\n")
    assert list_broken_links(page) == ["page.md#missing", "missing.md"]
