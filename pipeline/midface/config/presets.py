"""The presets, which give the backbone settings that a job omits."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from midface.config.job import BackboneSettings

# A released preset must never change, since a store's features depend on it. Add another instead.
Preset = Literal["standard", "paper"]
NEW_STORE_PRESET: Preset = "standard"

_STANDARD_MAP_LAYERS = ("dw_conv1", "block2", "block8", "block14")
_STANDARD_GRID = 7
_STANDARD_MIRROR_LAYER = "block2"


def apply_preset(
    settings: "BackboneSettings", default_preset: Preset = NEW_STORE_PRESET
) -> "BackboneSettings":
    """Return `settings` with the values of its preset, or of `default_preset` if it has none.

    The result names no preset, so a manifest or a model that records it does not depend on one. A
    value that is still None selects the network's own default, which is the paper's method.
    """
    values: dict[str, object] = {"mirror": True}
    precision = settings.precision
    if (settings.preset or default_preset) == "standard":
        if precision == "auto":
            precision = "rounded"
        if settings.network == "mobilefacenet":
            has_embedding = settings.crop in (None, "face") and settings.size in (None, 112)
            values = {
                "layers": [*_STANDARD_MAP_LAYERS, *(["embedding"] if has_embedding else [])],
                "grid": _STANDARD_GRID,
                "mirror": _STANDARD_MIRROR_LAYER,
            }
    omitted_values = {key: value for key, value in values.items() if getattr(settings, key) is None}
    return settings.model_copy(update=omitted_values | {"precision": precision, "preset": None})
