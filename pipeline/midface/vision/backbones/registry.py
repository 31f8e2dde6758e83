"""The registry of backbone families, and the syntax of a job's `network` value.

`network` is a family's name, followed for some families by a colon and an argument:
"mobilefacenet", "timm:resnet18". To add a family, write a module that defines `Loader`, a subclass
of `loader.BackboneLoader`, and add one entry to `FAMILIES`.

Jobs are validated against this module, so it must import neither PyTorch nor a family's module.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class BackboneFamily:
    """The facts about a family that are needed without importing its module.

    Attributes:
        module: The name of the module that defines the family's `Loader`.
        argument_name: The argument's placeholder in messages. None if there is no argument.
        argument_pattern: A regular expression that the entire argument must match.
        path_pattern: A regular expression that matches the start of an argument that is a path or
            URL. None if no argument is. An exported model replaces that path with a safetensors
            file of the network's state dict, from which the loader must rebuild the network.
        accepts_weights: Whether a job may set `weights`.
        accepts_random_weights: Whether a job may set `weights` to "random".
        accepts_widths: Whether a job may set `widths`.
        accepts_mirror_layer: Whether a job may set `mirror` to a layer's name. The network's
            `forward` then takes that name as its second argument.
        may_identify_people: Whether the network may have been trained on identities.
        has_user_code: Whether the user wrote the network's `forward`, and so may change it.
    """

    module: str
    argument_name: str | None = None
    argument_pattern: str = r".+"
    path_pattern: str | None = None
    accepts_weights: bool = True
    accepts_random_weights: bool = True
    accepts_widths: bool = False
    accepts_mirror_layer: bool = False
    may_identify_people: bool = True
    has_user_code: bool = False


FAMILIES = {
    "mobilefacenet": BackboneFamily(
        "midface.vision.backbones.mobilefacenet", accepts_mirror_layer=True
    ),
    "nn1": BackboneFamily("midface.vision.backbones.nn1", accepts_widths=True),
    "timm": BackboneFamily(
        "midface.vision.backbones.timm_models",
        argument_name="NAME",
        argument_pattern=r"\S+",
        may_identify_people=False,
    ),
    "hf": BackboneFamily(
        "midface.vision.backbones.hf_models",
        argument_name="NAME",
        path_pattern=r"[./~]",
        may_identify_people=False,
    ),
    "onnx": BackboneFamily(
        "midface.vision.backbones.onnx_models",
        argument_name="PATH",
        path_pattern=r".",
        accepts_weights=False,
    ),
    "own": BackboneFamily(
        "midface.vision.backbones.user_modules",
        argument_name="NAME",
        accepts_random_weights=False,
        has_user_code=True,
    ),
}


def validate_network(network: str) -> None:
    """Raise ValueError unless `network` has the syntax of a registered family."""
    usages = []
    for name, family in FAMILIES.items():
        if family.argument_name is None:
            pattern = re.escape(name)
            usages.append(name)
        else:
            pattern = f"{re.escape(name)}:(?:{family.argument_pattern})"
            usages.append(f"{name}:{family.argument_name}")
        if re.fullmatch(pattern, network):
            return
    raise ValueError(f"{network!r} is not a valid network. Use one of: {', '.join(usages)}")


def get_family(network: str) -> BackboneFamily:
    """Return the family of the valid `network`."""
    return FAMILIES[network.partition(":")[0]]


def get_argument(network: str) -> str:
    """Return the text after the family's name and colon in `network`, which may be empty."""
    return network.partition(":")[2]


def replace_argument(network: str, argument: str) -> str:
    """Return `network` with the same family and the new `argument`."""
    return f"{network.partition(':')[0]}:{argument}"


def get_network_path(network: str) -> str | None:
    """Return the path or URL that the valid `network` contains, or None if it has none."""
    path_pattern = get_family(network).path_pattern
    argument = get_argument(network)
    return argument if path_pattern and re.match(path_pattern, argument) else None


def get_default_backbone_name(network: str) -> str:
    """Return a backbone name for `network`, which need not be valid.

    The name omits the family prefix, any directory and the ONNX extension, so that
    "onnx:models/r50.onnx" becomes "r50".
    """
    return re.sub(r"^\w+:(.*/)?|\.onnx$", "", network)
