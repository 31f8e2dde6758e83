"""Crop faces for several backbones, and run each backbone on its crops."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from midface.models.model import LayerKey
from midface.vision.alignment import Crop, Patch
from midface.vision.decoding import DecodedImage
from midface.vision.engines.base import Array, Floats
from midface.vision.features import FeatureExtractor, FeatureNetwork

if TYPE_CHECKING:
    from midface.vision.device_images import DeviceImages

FeatureNetworks = Mapping[str, FeatureNetwork]  # By backbone name.
FaceCrops = dict[str, Array | Patch]  # One face's crop, by backbone name.
_CPU_BATCH_SIZE = 64
_GPU_BATCH_PIXELS = 2**24


class BackboneRunner:
    """Runs `networks` on `device`. Each is compiled on first use, so an unused one is free.

    On a CPU it uses `thread_count` threads. With several, two backbones run at a time.

    Attributes:
        device_images: On a GPU, the images that have been uploaded.
    """

    def __init__(self, networks: FeatureNetworks, device: str, thread_count: int = 1) -> None:
        self.networks, self.device = networks, device
        self._thread_count = thread_count if device == "cpu" else 1
        self._extractors: dict[str, FeatureExtractor] = {}
        self.device_images: DeviceImages | None = None
        if device != "cpu":
            from midface.vision import device_images

            self.device_images = device_images.DeviceImages(device)
        # OpenVINO keeps state for each thread that calls it, so the thread outlives a batch. The
        # key is the process id, because a forked process has none of its parent's threads.
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def crop_face(
        self,
        image: DecodedImage,
        landmarks: ArrayLike,
        backbones: Collection[str] | None,
        *,
        defer_warp: bool = False,
    ) -> FaceCrops:
        """Return the face's crop for each of `backbones`, or for all of them if that is None.

        Backbones with the same crop share it. For a GPU, a crop is a patch for `warp_on_device`.
        With `defer_warp`, it is a patch that its backbone's thread warps, which keeps all of
        `image` in memory until then.
        """
        crops = {name: self.networks[name].crop for name in backbones or self.networks}
        if defer_warp and self.device == "cpu":
            return {name: image.create_patch(landmarks, crop) for name, crop in crops.items()}
        results = {
            crop: self._finish_patch(image.create_patch(landmarks, crop))
            for crop in set(crops.values())
        }
        return {name: results[crop] for name, crop in crops.items()}

    def warp_on_device(self, faces: Sequence[FaceCrops]) -> Sequence[FaceCrops]:
        """On a GPU, return `faces` with each patch warped there, and release the images."""
        if self.device_images is None:
            return faces
        patches = defaultdict[Crop, dict[int, Patch]](dict)
        for face in faces:
            for patch in face.values():
                patches[patch.crop][id(patch)] = patch
        crops: dict[int, Array] = {}
        for group in patches.values():
            warped = self.device_images.warp_patches(list(group.values()))
            crops.update(zip(group, warped.unbind(), strict=True))
        self.device_images.release_images()
        return [{name: crops[id(patch)] for name, patch in face.items()} for face in faces]

    def extract_features(self, faces: Iterable[FaceCrops]) -> dict[LayerKey, Floats]:
        """Return each layer's `(face_count, width)` features of the faces cropped for it.

        `faces` is consumed one batch at a time.
        """
        blocks = {
            (name, layer): [np.empty((0, width), np.float32)]
            for name, network in self.networks.items()
            for layer, width in network.widths.items()
        }
        for batch in batched(faces, self._get_batch_size()):
            for name, layers in self._run_backbones(batch).items():
                for layer, features in layers.items():
                    blocks[name, layer].append(features)
        return {key: np.concatenate(arrays) for key, arrays in blocks.items()}

    def describe_engines(self) -> list[str]:
        """Return the engine of each backbone that has run, and why any faster one was rejected."""
        return [
            f"{name}: {note}" if len(self.networks) > 1 else note
            for name, extractor in self._extractors.items()
            for note in (extractor.engine.name, *extractor.rejection_reasons)
        ]

    def _get_batch_size(self) -> int:
        if self.device == "cpu":
            return _CPU_BATCH_SIZE
        crops = (network.crop for network in self.networks.values())
        return _GPU_BATCH_PIXELS // max(
            (crop.width * crop.height for crop in crops), default=_GPU_BATCH_PIXELS
        )

    def _finish_patch(self, patch: Patch) -> Array | Patch:
        if self.device_images is None:
            return patch.warp()
        return patch if patch.image in self.device_images else patch.trim()

    def _run_backbones(self, faces: Sequence[FaceCrops]) -> dict[str, dict[str, Floats]]:
        """Return the features of each backbone that any of `faces` was cropped for."""
        names = [name for name in self.networks if any(name in face for face in faces)]
        for name in names:  # In this thread, since PyTorch cannot export two modules at once.
            if name not in self._extractors:
                thread_count = max(1, self._thread_count // min(len(self.networks), 2))
                network = self.networks[name]
                self._extractors[name] = FeatureExtractor(network, self.device, thread_count)

        def run_backbones(selected_names: list[str]) -> dict[str, dict[str, Floats]]:
            return {name: self._run_backbone(name, faces) for name in selected_names}

        if self._thread_count < 2 or len(names) < 2:
            return run_backbones(names)
        if (process_id := os.getpid()) not in self._pools:
            self._pools[process_id] = ThreadPoolExecutor(1)
        future = self._pools[process_id].submit(run_backbones, names[1::2])
        try:
            features = run_backbones(names[::2])
        finally:  # An engine must be idle before its next call, even after an error in this one.
            other_features = future.result()
        return features | other_features

    def _run_backbone(self, name: str, faces: Sequence[FaceCrops]) -> dict[str, Floats]:
        crops = [face[name] for face in faces if name in face]
        return self._extractors[name](
            [crop.warp() if isinstance(crop, Patch) else crop for crop in crops]
        )
