"""Detect the faces in a batch of images, by running the views that their searches request."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from midface.vision.decoding import DecodedImage
from midface.vision.detection.anchors import run_detection
from midface.vision.detection.candidates import Candidate
from midface.vision.detection.human_probe import HumanProbe
from midface.vision.detection.search import FaceSearch
from midface.vision.detection.verification import MIN_CANDIDATE_SCORE, compute_score
from midface.vision.detection.views import PADDING_COLOUR, RenderedView, View, render_view
from midface.vision.engines.base import Array, Engine, Floats
from midface.vision.engines.openvino_engine import OpenVinoEngine, cpu_has_bfloat16
from midface.vision.engines.programs import Program

if TYPE_CHECKING:
    from midface.vision.device_images import DeviceImages

_MAX_RENDERED_PIXELS = 2**24  # Bounds the memory of the views that wait for the network.
_GRAPH_VERSION = 2

_ViewKey = tuple[int, int]  # An image's index in the batch, and a view's index in its request.


@dataclass(frozen=True)
class Detection:
    """A detected face, in pixels of the EXIF-oriented image.

    Attributes:
        box: `(4,)`, as (left, top, right, bottom), clipped to the image.
        landmarks: `(5, 2)`, in the order of `Crop.landmarks` once the face is rotated upright.
        score: The confidence that this is a human face, from 0 to 1.
    """

    box: Floats
    landmarks: Floats
    score: float


@dataclass(frozen=True)
class DetectorNetwork:
    """Two variants of one RetinaFace network, independent of any device.

    Attributes:
        full: With all three pyramid levels.
        coarse: Without the finest level, which is a third of the computation.
    """

    full: Program
    coarse: Program

    @classmethod
    def from_module_factory(
        cls,
        load_module: Callable[[], Any],
        cache_directory: Path | None = None,
        probe: HumanProbe | None = None,
    ) -> "DetectorNetwork":
        """Create both variants lazily.

        Args:
            load_module: Returns a `retinaface.Trained`. A cached graph does not call it.
            cache_directory: A directory for the converted graphs of these weights and `probe` only.
            probe: The human probe that was fitted for these weights, if there is one.
        """

        def build_module(first_level: int) -> Any:
            from midface.vision.detection.retinaface import AnchorScores

            return AnchorScores(load_module(), first_level, probe)

        def create_program(first_level: int) -> Program:
            directory = cache_directory and cache_directory / f"{_GRAPH_VERSION}-{first_level}"
            return Program(partial(build_module, first_level), cache_directory=directory)

        return cls(full=create_program(0), coarse=create_program(1))

    def to_portable(self, *, gpu: bool) -> "DetectorNetwork":
        """Return a copy for a worker: PyTorch modules if it has a `gpu`, else OpenVINO graphs."""
        return DetectorNetwork(
            self.full.to_portable(pytorch=gpu), self.coarse.to_portable(pytorch=gpu)
        )


class Detector:
    """A detector network that is loaded on a device.

    The network's input for an image depends on that image only, never on the rest of its batch.

    Args:
        network: The network to run.
        device: "cpu", or a PyTorch GPU device.
        size: The maximum side of an image in the first pass, in pixels.
        min_score: The minimum `Detection.score`, strictly between 0 and 1.
        thread_count: How many threads OpenVINO uses.
        device_images: On a GPU, keeps each image that is searched at its full size for later use.
    """

    def __init__(
        self,
        network: DetectorNetwork,
        device: str,
        *,
        size: int,
        min_score: float,
        thread_count: int = 1,
        device_images: "DeviceImages | None" = None,
    ) -> None:
        self.network = network
        self.device = device
        self.size = size
        self.min_score = min_score
        self.thread_count = thread_count
        self._device_images = device_images
        self.engines: dict[bool, Engine] = {}  # keyed by whether the network is the coarse one

    def __call__(
        self, images: Sequence[DecodedImage], *, all_faces: bool = False
    ) -> list[list[Detection]]:
        """Detect the faces in a batch of images.

        Args:
            images: Images of any sizes.
            all_faces: If False, the search stops once the most prominent face is known. Other
                faces may then be omitted, or have less accurate landmarks.

        Returns:
            Each image's detections, in descending order of prominence.

        Raises:
            BadImageError: An image cannot be decoded.
            JobError: The network's output is not finite.
        """
        searches = [
            FaceSearch(image.size, self.size, self.min_score, all_faces=all_faces)
            for image in images
        ]
        coroutines = [search.run() for search in searches]
        requests = {index: next(coroutine) for index, coroutine in enumerate(coroutines)}
        while requests:
            results = dict(self._run_requests(images, requests))
            for index, views in list(requests.items()):
                try:
                    requests[index] = coroutines[index].send(
                        [results[index, view_index] for view_index in range(len(views))]
                    )
                except StopIteration:
                    del requests[index]
        return [
            [_create_detection(face, search.image_size) for face in search.faces]
            for search in searches
        ]

    def _run_requests(
        self, images: Sequence[DecodedImage], requests: Mapping[int, Sequence[View]]
    ) -> Iterator[tuple[_ViewKey, list[Candidate]]]:
        """Render and run the views of each image index, a bounded number of pixels at a time."""
        rendered_views: dict[_ViewKey, RenderedView] = {}
        pixel_count = 0
        for image_index, views in requests.items():
            for view_index, view in enumerate(views):
                rendered = render_view(images[image_index], view)
                rendered_views[image_index, view_index] = rendered
                pixel_count += math.prod(rendered.shape)
                if pixel_count >= _MAX_RENDERED_PIXELS:
                    yield from self._run_network(rendered_views)
                    rendered_views, pixel_count = {}, 0
        yield from self._run_network(rendered_views)

    def _run_network(
        self, rendered_views: Mapping[_ViewKey, RenderedView]
    ) -> Iterator[tuple[_ViewKey, list[Candidate]]]:
        """Run the views in batches of one shape, and yield candidates in image coordinates."""
        batches = defaultdict(list)
        for key, rendered in rendered_views.items():
            batches[rendered.view.coarse, rendered.shape, rendered.is_whole_image].append(
                (key, rendered)
            )
        for (coarse, shape, is_whole_image), batch in batches.items():
            engine = self._get_engine(coarse)
            if is_whole_image and self._device_images is not None:
                images = [rendered.region for _, rendered in batch]
                pixels: Array = self._device_images.pad_images(images, *shape, PADDING_COLOUR)
            else:
                pixels = engine.upload_array(np.stack([rendered.pixels for _, rendered in batch]))
            results = run_detection(engine, pixels, MIN_CANDIDATE_SCORE)
            for (key, rendered), faces in zip(batch, results, strict=True):
                turns = rendered.view.quarter_turns
                candidates = [
                    Candidate(logit, rendered.map_to_image(points), turns, human_logit)
                    for logit, points, human_logit in faces
                ]
                yield key, candidates

    def _get_engine(self, coarse: bool) -> Engine:
        if coarse not in self.engines:
            program = self.network.coarse if coarse else self.network.full
            self.engines[coarse] = (
                OpenVinoEngine(
                    program.get_graph(), bfloat16=cpu_has_bfloat16(), thread_count=self.thread_count
                )
                if self.device == "cpu"
                else program.create_torch_engine(self.device, "float16")
            )
        return self.engines[coarse]


def _create_detection(face: Candidate, image_size: tuple[int, int]) -> Detection:
    corners = face.points[:2].clip(0, np.array(image_size, np.float32))
    return Detection(corners.ravel(), face.points[2:], compute_score(face.logit))
