"""Keep a spreadsheet from evaluating the text in a CSV cell as a formula."""

import re

# A spreadsheet evaluates a cell that starts like this, unless an apostrophe precedes it.
FORMULA_PATTERN = r"^(\s*[=+\-@]|[\t\r])"
_FORMULA = re.compile(FORMULA_PATTERN)


def escape_formula(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `escape_formula` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
