"""`FacePipeline`: read, decode, detect, crop and extract. Every command uses it for its images."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched

import numpy as np

from midface.config.job import AlignSettings
from midface.errors import JobError
from midface.inference.batches import Face, FaceBatch, ImageBatch
from midface.inference.extraction import BackboneRunner, FaceCrops, FeatureNetworks
from midface.io.prefetch import map_in_threads
from midface.sources.base import EncodedImage
from midface.vision.alignment import Crop, are_landmarks_plausible
from midface.vision.codecs.headers import MAX_DECODING_BYTES
from midface.vision.decoding import BadImageError, DecodedImage
from midface.vision.detection.detector import Detection, Detector, DetectorNetwork
from midface.vision.face_status import BAD_LANDMARKS, NO_FACE, OK

# A detector batch ends at either limit, which bounds the decoded images in memory.
_DETECTOR_BATCH_BYTES = 2**29
_CPU_DETECTOR_BATCH_SIZE, _GPU_DETECTOR_BATCH_SIZE = 16, 512
_LANDMARK_VALUE_COUNT = 10

# Takes an image's location, and returns the context in which that image is decoded.
DecodeGuard = Callable[[str], AbstractContextManager[object]]


class UnreadableImageError(JobError):
    """An image in which a face was found can no longer be decoded."""


@dataclass(frozen=True)
class DetectorConfig:
    """`load_network` is called only if an image has no landmarks."""

    load_network: Callable[[], DetectorNetwork | None]
    settings: AlignSettings


@dataclass(slots=True)
class _ImageState:
    """One image's progress. `image` is set only while it waits for the detector."""

    index: int
    image: DecodedImage | None = None
    faces: list[Face] = field(default_factory=list)
    crops: list[FaceCrops] = field(default_factory=list)


class FacePipeline:
    """Turns encoded images into faces and features. A step without its network is skipped.

    Args:
        device: The PyTorch device on which networks run.
        detector: Finds the faces in images that have no landmarks.
        networks: The backbones whose features to extract.
        output_crop: If set, each face gets its `pixels` on this crop.
        hash_images: Whether each face gets its `image_hash`.
        network_thread_count: How many threads run the networks on a CPU.
    """

    def __init__(
        self,
        device: str = "cpu",
        *,
        detector: DetectorConfig | None = None,
        networks: FeatureNetworks | None = None,
        output_crop: Crop | None = None,
        hash_images: bool = False,
        network_thread_count: int = 1,
    ) -> None:
        self.device = device
        self.backbones = BackboneRunner(networks or {}, device, network_thread_count)
        self._network_thread_count = network_thread_count
        self._detector_config = detector
        self._output_crop = output_crop
        self._hash_images = hash_images

    def process_batch(
        self,
        images: ImageBatch,
        *,
        all_faces: bool = False,
        thread_count: int = 1,
        guard: DecodeGuard = nullcontext,
    ) -> FaceBatch:
        """Find or check each image's face, and extract its features.

        The images stream through. Those being decoded take at most MAX_DECODING_BYTES together,
        for any `thread_count`, and those that wait for the detector a quarter of that.

        Args:
            images: The images, with any landmarks.
            all_faces: Return every detected face, instead of the most prominent one.
            thread_count: How many threads decode images ahead of the networks.
            guard: Wraps the decoding of each image. It may raise BadImageError to reject one.

        Raises:
            StorageError: The images' storage fails.
            UnreadableImageError: `images.is_aligned` is set, and an image cannot be decoded.
        """
        # One thread reads local files faster than a backbone on a CPU uses them.
        is_compute_bound = self.device == "cpu" and bool(self.backbones.networks)
        reader_count = 1 if is_compute_bound else thread_count
        encoded = enumerate(images.source.read_images(images.entries, reader_count))
        decoded = map_in_threads(
            lambda item: self._decode_image(images, *item, guard),
            encoded,
            min(thread_count, len(images.entries)),
            estimate_bytes=lambda item: _estimate_memory_bytes(item[1]),
            max_bytes=MAX_DECODING_BYTES,
        )
        faces: list[Face] = []

        def collect_faces() -> Iterator[FaceCrops]:
            for batch in self._batch_for_detector(decoded):
                self._detect_faces(images, batch, all_faces)
                faces.extend(face for state in batch for face in state.faces)
                yield from self.backbones.warp_on_device(
                    [crops for state in batch for crops in state.crops]
                )

        features = self.backbones.extract_features(collect_faces())
        return FaceBatch(faces, features)

    def _decode_image(
        self, images: ImageBatch, index: int, encoded: EncodedImage, guard: DecodeGuard
    ) -> _ImageState:
        """Decode one image. If it has landmarks, also crop its face and release its pixels."""
        state = _ImageState(index)
        landmarks = images.landmarks[index] if images.landmarks else None
        try:
            if encoded.content is None:
                raise BadImageError(str(encoded.status))
            with guard(encoded.location):
                image = DecodedImage(encoded.content)
                if not images.is_aligned:
                    image.check_decodable()
                if landmarks is None:
                    state.image = image
                elif images.is_aligned:
                    for face_index, points in enumerate(batched(landmarks, _LANDMARK_VALUE_COUNT)):
                        self._add_face(images, state, image, Face(index, OK, face_index, points))
                elif are_landmarks_plausible(landmarks, *image.size):
                    self._add_face(images, state, image, Face(index, OK, 0, landmarks))
                else:
                    self._add_face(images, state, image, Face(index, BAD_LANDMARKS))
        except BadImageError as error:
            if images.is_aligned:
                raise UnreadableImageError(
                    f"{encoded.location} was readable when it was aligned, and is not now "
                    f"({error.status}). Repair or remove it, and run again."
                ) from None
            state.faces = [Face(index, error.status)]
        return state

    def _batch_for_detector(self, states: Iterable[_ImageState]) -> Iterator[list[_ImageState]]:
        max_size = _CPU_DETECTOR_BATCH_SIZE if self.device == "cpu" else _GPU_DETECTOR_BATCH_SIZE
        batch: list[_ImageState] = []
        byte_count = 0
        for state in states:
            batch.append(state)
            if state.image:
                byte_count += state.image.memory_bytes
            if len(batch) >= max_size or byte_count >= _DETECTOR_BATCH_BYTES:
                yield batch
                batch, byte_count = [], 0
        yield batch

    def _detect_faces(self, images: ImageBatch, batch: list[_ImageState], all_faces: bool) -> None:
        waiting = [(state, state.image) for state in batch if state.image]
        if not waiting:
            return
        results = self._detector([image for _, image in waiting], all_faces=all_faces)
        for (state, image), detections in zip(waiting, results, strict=True):
            state.image = None
            for face in _create_faces(state.index, detections, all_faces):
                self._add_face(images, state, image, face)

    def _add_face(
        self, images: ImageBatch, state: _ImageState, image: DecodedImage, face: Face
    ) -> None:
        """Add `face` to `state`, with everything that needs the image's pixels."""
        face.image_size = image.size
        if self._hash_images:
            face.image_hash = (
                state.faces[0].image_hash if state.faces else image.compute_perceptual_hash()
            )
        if face.landmarks is not None:
            if self._output_crop:
                face.pixels = image.crop_face(face.landmarks, self._output_crop)
            backbones = images.backbones[state.index] if images.backbones else None
            state.crops.append(
                self.backbones.crop_face(
                    image, face.landmarks, backbones, defer_warp=len(images.entries) == 1
                )
            )
        state.faces.append(face)

    @cached_property
    def _detector(self) -> Detector:
        config = self._detector_config
        network = config.load_network() if config else None
        assert config and network, "an image has no landmarks, and the pipeline has no detector"
        settings = config.settings
        return Detector(
            network,
            self.device,
            size=settings.size,
            min_score=settings.min_score,
            thread_count=self._network_thread_count,
            device_images=self.backbones.device_images,
        )


def _estimate_memory_bytes(encoded: EncodedImage) -> int:
    try:
        return DecodedImage(encoded.content or b"").memory_bytes
    except BadImageError:  # It is rejected before any pixel is decoded, but its file is in memory.
        return len(encoded.content) if isinstance(encoded.content, bytes) else 0


def _create_faces(image_index: int, detections: list[Detection], all_faces: bool) -> list[Face]:
    if not detections:
        return [Face(image_index, NO_FACE, detection_count=0)]
    return [
        Face(
            image_index,
            OK,
            face_index,
            # The faces table stores float32, and a crop must not depend on where it is made.
            detection.landmarks.astype(np.float32).ravel().tolist(),
            detection.box,
            detection.score,
            len(detections),
        )
        for face_index, detection in enumerate(detections if all_faces else detections[:1])
    ]
