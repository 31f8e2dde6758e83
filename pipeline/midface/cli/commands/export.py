"""`midface export`: write a fitted model to a portable directory or to one ONNX file."""

from typing import Annotated, Literal

from cyclopts import Parameter

from midface.cli.options import (
    DetectorOptions,
    ModelArgument,
    ModelOptions,
    VerboseFlag,
    get_flag_values,
)
from midface.io.console import print_line


def export_fitted_model(
    source: ModelArgument,
    /,
    *,
    out: Annotated[str, Parameter(metavar="PATH")],
    format: Literal["midface", "onnx"] | None = None,
    selection: ModelOptions = ModelOptions(),
    detection: DetectorOptions = DetectorOptions(),
    verbose: VerboseFlag = False,
) -> None:
    """Write a fitted model to one portable directory, or to one ONNX file.

    Args:
        out: A new directory or, for ONNX, a .onnx file.
        format: Default: onnx if --out ends in .onnx, and otherwise midface.
    """
    from midface.api.predictor import Predictor
    from midface.cli.display.model_card import print_model_card
    from midface.io.locations import resolve_path

    format = format or ("onnx" if out.lower().endswith(".onnx") else "midface")
    predictor = Predictor(
        source, dataset=selection.dataset, model=selection.model, **get_flag_values(detection)
    )
    model = predictor.export(out, format=format)
    print_model_card(model.card)
    for name, record in model.backbones.items():
        print_line(f"Terms of {name}: {record.terms}")
    if not model.detector:
        print_line(
            "The detector's weights are not included. "
            "The model loads them on the machine where it is used."
        )
    print_line(f"Model: {resolve_path(out)}")
