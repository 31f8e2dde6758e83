import io
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

from midface.demo.drawings import draw_face
from midface.inference.batches import ImageBatch
from midface.inference.pipeline import FacePipeline, UnreadableImageError
from midface.sources.arguments import open_arguments
from midface.vision.alignment import CROPS, create_patch
from midface.vision.decoding import BadImageError, DecodedImage

DRAWINGS = [draw_face(np.random.default_rng(seed)) for seed in range(40)]
CROP = CROPS["face"]


def create_batch(images, landmarks, **options):
    source = open_arguments(images)
    return ImageBatch(source, list(source.list_images()), landmarks, **options)


def get_landmarks(drawing):
    return drawing.landmarks.ravel().tolist()


@pytest.mark.parametrize("thread_count", [1, 3])
def test_crops_equal_a_direct_warp_in_the_order_of_the_images(thread_count):
    images = create_batch([face.image for face in DRAWINGS], list(map(get_landmarks, DRAWINGS)))
    batch = FacePipeline(output_crop=CROP).process_batch(images, thread_count=thread_count)
    expected = [create_patch(face.image, face.landmarks, CROP).warp() for face in DRAWINGS]
    assert np.array_equal([face.pixels for face in batch.faces], expected)


def test_each_unusable_image_gets_its_status():
    image, landmarks = DRAWINGS[0].image, get_landmarks(DRAWINGS[0])
    images = create_batch(
        [image, b"", io.BytesIO(b"text"), image], [landmarks, landmarks, landmarks, [9000.0] * 10]
    )
    actual = [face.status for face in FacePipeline().process_batch(images).faces]
    assert actual == ["ok", "empty_file", "not_an_image", "bad_landmarks"]


def test_aligned_image_that_became_unreadable_is_an_error():
    images = create_batch([b""], [get_landmarks(DRAWINGS[0])], is_aligned=True)
    with pytest.raises(UnreadableImageError, match="empty_file"):
        FacePipeline().process_batch(images)


def test_guard_can_reject_one_image():
    @contextmanager
    def reject_second_image(location):
        if location == "1":
            raise BadImageError("crashes_decoder")
        yield

    images = create_batch([DRAWINGS[0].image] * 3, [get_landmarks(DRAWINGS[0])] * 3)
    batch = FacePipeline().process_batch(images, guard=reject_second_image)
    assert [face.status for face in batch.faces] == ["ok", "crashes_decoder", "ok"]


@pytest.mark.parametrize("thread_count", [1, 8])
def test_decoded_images_stay_within_the_memory_limit(monkeypatch, thread_count):
    live_images, live_counts = weakref.WeakSet(), []

    class LargeImage(DecodedImage):
        def __init__(self, source):
            super().__init__(source)
            self.memory_bytes = 3 * 2**29

        def check_decodable(self):
            live_images.add(self)
            live_counts.append(len(live_images))
            return super().check_decodable()

    monkeypatch.setattr("midface.inference.pipeline.DecodedImage", LargeImage)
    monkeypatch.setattr(FacePipeline, "_detector", lambda _, images, **options: [[]] * len(images))
    images = create_batch([drawing.image for drawing in DRAWINGS], None)
    FacePipeline().process_batch(images, thread_count=thread_count)
    assert live_counts == [1] * len(DRAWINGS)
