"""Format scores and their intervals as the cells of a terminal table."""

from midface.probes.intervals import Estimate


def format_percent_cell(estimate: Estimate | None, digits: int = 1) -> str:
    """Return text such as "87.5 (47.3-99.7)", padded so that a column's values align."""
    if not estimate:
        return "-"
    low, high = estimate.round_bounds(digits + 2)
    interval = f"({100 * low:.{digits}f}-{100 * high:.{digits}f})"
    return f"{100 * estimate.value:.{digits}f} {interval:>{10 + 2 * digits}}"


def format_quantity_cell(estimate: Estimate | None, decimals: int | None = None) -> str:
    """Return text such as "4.21 (3.90-4.55)" for a score in any unit."""
    if not estimate:
        return "-"
    value, low, high = estimate.format_values(decimals)
    return f"{value} ({low}{' to ' if estimate.low < 0 else '-'}{high})"


def format_quantity(value: float) -> str:
    """Return `value` with as many digits as `format_quantity_cell` gives."""
    return Estimate(value, value, value, 0).format_values()[0]
