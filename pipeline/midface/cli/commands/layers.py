"""`midface layers`: list the layers of a network."""

from midface.cli.options import CropOptions, VerboseFlag, get_flag_values


def list_layers(
    network: str, /, *, crop: CropOptions = CropOptions(), verbose: VerboseFlag = False
) -> None:
    """List a network's layers and their widths.

    Args:
        network: mobilefacenet, nn1, timm:NAME, hf:NAME or onnx:PATH.
    """
    from midface.cli.display.layers import print_layers
    from midface.cli.job_settings import FLAG_SOURCE
    from midface.config.job import BackboneSettings
    from midface.config.presets import apply_preset

    settings = BackboneSettings.parse({"network": network, **get_flag_values(crop)}, FLAG_SOURCE)
    settings = apply_preset(settings)

    from midface.models.backbones import build_untrained_backbone  # Slow, so after validation.

    default_names = [layer.name for layer in build_untrained_backbone(settings).layers]
    all_layers = build_untrained_backbone(settings.model_copy(update={"layers": ["all"]})).layers
    print_layers(all_layers, default_names)
