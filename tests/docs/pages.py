"""Read the code blocks and sections of the manual's Markdown pages."""

import re
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"

_CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def list_code_blocks(markdown):
    """Return the (language, source) of each fenced code block, in order."""
    return _CODE_BLOCK.findall(markdown)


def remove_code_blocks(markdown):
    return _CODE_BLOCK.sub("", markdown)


def split_sections(markdown):
    """Map each second-level heading to the text under it."""
    _, *parts = re.split(r"^## (.+)\n", markdown, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))
