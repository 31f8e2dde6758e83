"""The interface that each backbone family implements."""

from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any

from midface.vision.backbones import registry
from midface.vision.backbones.base import Backbone
from midface.vision.weights_files import WeightsFile, WeightsResolver


class BackboneLoader(ABC):
    """Builds and describes the backbone that one `network` value names.

    A family implements the two abstract methods, and overrides any default that does not apply
    to it. Creating a loader must not read or download a file.

    Attributes:
        network: The job's `network` value.
        argument: Its text after the family's name and colon.
        network_path: The argument if it is a path or URL, else None.
        resolver: The source of all files.
    """

    def __init__(self, network: str, resolver: WeightsResolver) -> None:
        self.network = network
        self.argument = registry.get_argument(network)
        self.network_path = registry.get_network_path(network)
        self.resolver = resolver

    @abstractmethod
    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        """Return the backbone.

        Args:
            weights_path: The weights to load. With None, the network has its initial weights.
            **options: Those of `layers`, `crop`, `size` and `widths` that the job sets, and
                `mirror` if that names a layer.

        Raises:
            InputError: If the network, the weights or an option is invalid.
        """

    @abstractmethod
    def fetch_default_weights(self) -> WeightsFile | None:
        """Return the weights for a job that sets none, or None if the network needs no file.

        Raises:
            InputError: If the weights are required and unavailable.
        """

    def fetch_config_files(self) -> list[WeightsFile]:
        """Return the files other than weights that the network needs."""
        return []

    def list_bundle_files(self, local_path: Path) -> list[Path]:
        """Return the files that a submitted job needs from `network_path`, which is `local_path`.

        Raises:
            InputError: If the network cannot be submitted.
        """
        return [local_path] if local_path.is_file() else []

    def get_fingerprint_name(self, backbone: Backbone) -> str:
        """Return the text that identifies the architecture in the fingerprint of `backbone`."""
        return self.network

    def get_fingerprint_extras(self, backbone: Backbone) -> list[object]:
        """Return any further JSON values that the features of `backbone` depend on."""
        return []

    def find_embedding_layer(self, backbone: Backbone) -> str | None:
        """Return the name of the identity embedding: by default, a last layer that is a vector."""
        if not registry.get_family(self.network).may_identify_people:
            return None
        last_layer = backbone.layers[-1]
        return last_layer.name if last_layer.shape[1:] == (1, 1) else None

    def get_export_settings(self, backbone: Backbone) -> dict[str, object]:
        """Return the settings that replace the original files in an exported model."""
        return {"network": self.get_exported_network()} if self.network_path else {}

    def get_exported_network(self) -> str:
        """Return `network` as a relative path, which reveals no local directory."""
        return registry.replace_argument(self.network, f"./{self.argument.rpartition('/')[2]}")


def create_loader(network: str, resolver: WeightsResolver) -> BackboneLoader:
    """Import the family of the valid `network`, and return a loader that uses `resolver`."""
    loader_class: type[BackboneLoader] = import_module(registry.get_family(network).module).Loader
    return loader_class(network, resolver)
