"""Pair each attribute's score with its baseline's, for the chart that opens a report."""

from dataclasses import dataclass

from midface.probes.intervals import Estimate


@dataclass(frozen=True)
class BaselineComparison:
    """One row of the chart.

    Attributes:
        name: The attribute's name.
        score: Its accuracy or, if it is numeric, its mean absolute error.
        baseline: The same score of a constant guess.
        gain: By how much `score` is better than `baseline`, if the predictions are available.
        reference: The same score of another model or on other data, to mark on the chart.
        layer: The layer to name beside the attribute.
    """

    name: str
    score: Estimate | None
    baseline: float | None
    gain: Estimate | None
    reference: float | None = None
    layer: str | None = None

    @property
    def is_weak(self) -> bool:
        """Whether the interval of its gain over the baseline reaches zero."""
        return bool(self.gain and self.gain.low <= 0)
