"""`midface verify`: score a layer on face verification."""

import json
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from midface.cli.options import JsonFlag, NormalizedName, StoreArgument, VerboseFlag
from midface.io.console import print_line


def verify_pairs(
    store_path: StoreArgument,
    /,
    *,
    pairs: Annotated[str, Parameter(metavar="FILE")],
    layer: str | None = None,
    backbone: NormalizedName = None,
    dataset: NormalizedName = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Score a layer on LFW's ten-fold pair protocol.

    Args:
        pairs: LFW's pairs.txt.
        layer: The layer to score. Default: the deepest.
        backbone: The layer's backbone, if several have that layer.
        dataset: The dataset to use, if several contain the images.
    """
    from midface.api.verify import verify
    from midface.probes.intervals import Estimate

    result = verify(store_path, pairs, layer=layer, backbone=backbone, dataset=dataset)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    accuracy = Estimate(result.accuracy, *result.interval, result.pairs)
    print_line(
        f"{accuracy.format_percent()} of {result.pairs:,} pairs, "
        f"from {result.backbone}/{result.layer} in {result.dataset}."
    )
    if result.faceless_pairs:
        print_line(
            f"{result.faceless_pairs:,} pairs had an image with no face, "
            "and were classified as different people."
        )
