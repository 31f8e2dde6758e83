"""Map values to pixel coordinates on a chart's axis."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from math import ceil, floor, isfinite, log10

_PERCENT_STEPS = (0.5, 1, 2, 5, 10, 20, 25, 50)  # percentage points
_MANTISSAS = (1, 2, 5)


@dataclass(frozen=True)
class Scale:
    """Maps the values from `ticks[0]` to `ticks[-1]` onto the pixels from `start` to `end`.

    A tick's label is its value times `label_factor`.
    """

    ticks: list[float]
    start: float
    end: float
    label_factor: int = 1

    def __call__(self, value: float) -> float:
        """Return the coordinate of `value` in pixels, clipped to the axis."""
        relative_position = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(max(relative_position, 0), 1) * (self.end - self.start), 1)

    def format_tick(self, tick: float) -> str:
        """Return the label of `tick`."""
        return f"{tick * self.label_factor:g}"


def create_scale(
    fractions: Iterable[float | None], start: float, end: float, max_tick_count: int
) -> Scale:
    """Return the narrowest scale with round ticks, in percent, that covers `fractions`.

    Args:
        fractions: The values to plot, from 0 to 1. None is ignored.
        start: The coordinate of the lowest tick, in pixels.
        end: The coordinate of the highest tick, in pixels.
        max_tick_count: The maximum number of ticks.
    """
    percentages = [round(100 * value, 6) for value in fractions if value is not None] or [0, 100]
    for step in _PERCENT_STEPS:
        first_index = min(floor(min(percentages) / step), round(100 / step) - 1)
        last_index = max(ceil(max(percentages) / step), first_index + 1)
        if last_index - first_index < max_tick_count:
            break
    ticks = [index * step / 100 for index in range(first_index, last_index + 1)]
    return Scale(ticks, start, end, label_factor=100)


def create_error_scale(
    errors: Iterable[float | None], start: float, end: float, max_tick_count: int
) -> Scale:
    """Return the narrowest scale from 0 that covers the finite `errors`, which have any unit.

    The other arguments are those of `create_scale`.
    """
    largest = max((error for error in errors if error and isfinite(error)), default=1)
    steps = (
        mantissa * 10.0**exponent
        for exponent in count(floor(log10(largest / max_tick_count)))
        for mantissa in _MANTISSAS
    )
    step = next(step for step in steps if ceil(largest / step) < max_tick_count)
    return Scale([index * step for index in range(ceil(largest / step) + 1)], start, end)
