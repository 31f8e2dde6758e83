"""The records that identify a network and its weights in a manifest or a model."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from midface.vision.alignment import Crop


class JsonRecord(BaseModel):
    """An immutable JSON object whose attribute docstrings appear in its schema."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class NetworkRecord(JsonRecord):
    """A network's settings, and the hash, origin and licence terms of its weights."""

    settings: dict[str, Any]
    sha256: str
    source: str
    terms: str
    file: str | None = None
    """In an exported model, the name of the safetensors file that contains the network."""
    file_sha256: str | None = None


class ForwardSignature(JsonRecord):
    """What a user's module computes, which its weights and its `repr` do not determine."""

    version: str
    """It changes when the module's output does."""
    projections: dict[str, list[float]]
    """By layer, random projections of its output for a fixed input."""


class BackboneRecord(NetworkRecord):
    """A backbone's settings, weights, input and layers."""

    crop: Crop
    layers: list[str]
    """The tapped layers, shallowest first."""
    embedding: str | None
    """The layer that is an identity embedding, if the backbone has one."""
    recipe: str
    """The fingerprint of all that determines its features."""
    forward: ForwardSignature | None = Field(default=None, exclude_if=lambda value: value is None)
    """Present for an `own:` network, except in a store or model from version 0.2.0."""
