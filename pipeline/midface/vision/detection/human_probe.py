"""A linear probe on the detector's own features, which tells human faces from lookalikes.

RetinaFace was trained on few animals, so its own logit is high for many of them.
`benchmarks/fit_human_probe.py` writes the probe's file.
"""

import json
from dataclasses import dataclass
from pathlib import Path

PROBE_PATH = Path(__file__).with_suffix(".json")
POOLING_SIDE = 3  # in cells of the last feature map, about the size of a face during verification


@dataclass(frozen=True)
class HumanProbe:
    """Gives a logit from the mean of the last feature map around a face.

    Attributes:
        detector_sha256: The checkpoint whose features it was fitted on.
        weights: One for each channel.
        bias: The logit of zero features.
    """

    detector_sha256: str
    weights: list[float]
    bias: float


def find_human_probe(detector_sha256: str) -> HumanProbe | None:
    """Return the probe for the checkpoint with this hash, or None if there is none."""
    probe = HumanProbe(**json.loads(PROBE_PATH.read_text()))
    return probe if probe.detector_sha256 == detector_sha256 else None
