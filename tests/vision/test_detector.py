import shutil
import zipfile
from itertools import cycle, product

import numpy as np
import pytest
import torch
from PIL import Image
from retinaface.box_utils import decode, decode_landm
from retinaface.prior_box import priorbox
from scipy.ndimage import uniform_filter
from torchvision.ops import nms

from midface.demo.drawings import draw_face
from midface.vision.alignment import CROPS
from midface.vision.backbones import mobilefacenet
from midface.vision.decoding import DecodedImage
from midface.vision.detection import anchors, retinaface
from midface.vision.detection.detector import Detector, DetectorNetwork
from midface.vision.detection.human_probe import find_human_probe
from midface.vision.engines.openvino_engine import OpenVinoEngine
from midface.vision.features import FeatureExtractor, compute_cosines
from midface.vision.pooled_layers import create_feature_network
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS
from tests.support.image_variants import encode_image, generate_variants


def find_published_probe():
    return find_human_probe(PUBLISHED_CHECKPOINTS["mobilenet0.25"].sha256)


@pytest.fixture(scope="module")
def trained_module(sample):
    return retinaface.load_retinaface("mobilenet0.25", sample / "weights/mobilenet0.25_Final.pth")


@pytest.fixture(scope="module")
def network(trained_module):
    return DetectorNetwork.from_module_factory(lambda: trained_module, probe=find_published_probe())


@pytest.fixture(scope="module")
def detect_faces(network):
    detector = Detector(network, "cpu", size=640, min_score=0.5)
    return lambda images, **options: detector([DecodedImage(image) for image in images], **options)


@pytest.fixture(scope="module")
def lfw_rows(sample):
    return [
        line.split() for line in (sample / "lfw/lfw_landmark.txt").read_text().splitlines()[::5]
    ]


@pytest.fixture(scope="module")
def lfw_images(sample, lfw_rows):
    return [Image.open(sample / "lfw/lfw" / row[0]).convert("RGB") for row in lfw_rows]


@pytest.fixture(scope="module")
def lfw_landmarks(lfw_rows):
    return np.array([row[1:] for row in lfw_rows], float).reshape(-1, 5, 2)


def compute_landmark_error(face, expected):
    """Return the mean landmark distance, as a fraction of the interocular distance."""
    distances = np.linalg.norm(face.landmarks - expected, axis=1)
    return distances.mean() / np.linalg.norm(expected[0] - expected[1])


@pytest.fixture(scope="module")
def lfw_detections(detect_faces, lfw_images):
    return detect_faces(lfw_images)


def test_first_face_matches_the_published_landmarks(lfw_detections, lfw_landmarks):
    errors = [
        compute_landmark_error(faces[0], expected)
        for faces, expected in zip(lfw_detections, lfw_landmarks, strict=True)
    ]
    assert np.median(errors) < 0.075
    assert max(errors) < 0.25
    assert any(len(faces) > 1 for faces in lfw_detections)


def test_landmarks_of_a_large_image_are_in_its_pixels(detect_faces, lfw_images, lfw_landmarks):
    (faces,) = detect_faces([lfw_images[0].resize((1500, 1500))])
    assert compute_landmark_error(faces[0], lfw_landmarks[0] * 6) < 0.2


def test_landmarks_of_a_close_up_are_in_its_pixels(detect_faces, lfw_images, lfw_landmarks):
    (faces,) = detect_faces([lfw_images[0].crop((80, 80, 170, 190)).resize((900, 1100))])
    assert compute_landmark_error(faces[0], (lfw_landmarks[0] - 80) * 10) < 0.3


def test_faces_cropped_to_chin_and_brow_are_detected(detect_faces, lfw_images, lfw_landmarks):
    errors = []
    sides = cycle([64, 112, 224, 500, 1000])
    for image, landmarks in zip(lfw_images, lfw_landmarks, strict=True):
        side = next(sides)
        x, y = landmarks.mean(axis=0)
        # The distance from the eyes to the mouth.
        radius = np.linalg.norm(landmarks[:2].mean(axis=0) - landmarks[3:].mean(axis=0))
        box = (x - radius, y - radius, x + radius, y + radius)
        expected = (landmarks - box[:2]) * (side / radius / 2)
        (faces,) = detect_faces([image.resize((side, side), box=box)])
        errors.append(compute_landmark_error(faces[0], expected) if faces else 1)
    assert np.mean(np.array(errors) < 0.3) >= 0.99


def test_small_face_in_48_megapixels_has_accurate_landmarks(
    detect_faces, lfw_images, lfw_landmarks
):
    offset = (5000, 900)
    canvas = Image.new("RGB", (8000, 6000), "grey")
    canvas.paste(lfw_images[0], offset)
    (faces,) = detect_faces([encode_image(canvas, "JPEG")])
    assert compute_landmark_error(faces[0], lfw_landmarks[0] + offset) < 0.1


@pytest.mark.slow
def test_every_file_variant_gives_the_reference_features(detect_faces, lfw_images, real_weights):
    backbone = mobilefacenet.load_backbone(real_weights / "mobilefacenet_casia_068.ckpt")
    extractor = FeatureExtractor(create_feature_network(backbone), "cpu")
    image = lfw_images[0].crop((0, 0, 230, 250))
    large_image = image.resize((6670, 7250))
    large_variant = large_image, {"48 megapixels": encode_image(large_image, "JPEG")}
    for reference, files in (*generate_variants(image), large_variant):
        sources = [reference, *files.values()]
        crops = [
            DecodedImage(source).crop_face(faces[0].landmarks, backbone.crop)
            for source, faces in zip(sources, detect_faces(sources), strict=True)
        ]
        layer_cosines = [
            compute_cosines(features[1:], features[[0] * len(files)])
            for features in extractor(np.stack(crops)).values()
        ]
        min_cosines = zip(files, np.min(layer_cosines, axis=0), strict=True)
        assert not {name: cosine for name, cosine in min_cosines if cosine < 0.99}


@pytest.fixture(scope="module")
def mixed_batch(lfw_images):
    """Images of several sizes. The second has no face, and the last is `lfw_images[0]`."""
    blank = Image.new("RGB", (9, 1))
    return [lfw_images[1].resize((700, 400)), blank, lfw_images[2], lfw_images[0]]


def test_detections_do_not_depend_on_the_batch(detect_faces, mixed_batch):
    (expected,) = detect_faces(mixed_batch[-1:])
    actual = detect_faces(mixed_batch)
    assert actual[1] == []
    assert np.array_equal(actual[-1][0].landmarks, expected[0].landmarks)


def test_batched_pytorch_engine_agrees_with_openvino(detect_faces, network, mixed_batch):
    (expected,) = detect_faces(mixed_batch[-1:])
    detector = Detector(network, "cpu", size=640, min_score=0.5)
    detector.engines = {  # GPUs use this engine class.
        False: network.full.create_torch_engine("cpu"),
        True: network.coarse.create_torch_engine("cpu"),
    }
    actual = detector([DecodedImage(image) for image in mixed_batch])[-1]
    assert compute_landmark_error(actual[0], expected[0].landmarks) < 0.03


def test_boxes_and_landmarks_match_retinaface_pytorch(
    trained_module, network, lfw_images, monkeypatch
):
    monkeypatch.setattr(anchors, "VOTING_INVERSE_TEMPERATURE", 1e6)  # NMS without voting.
    pixels = np.stack([image.resize((160, 224)) for image in lfw_images[:8]])
    with torch.no_grad():
        outputs = trained_module.network(trained_module.normalise(torch.tensor(pixels)))
    priors = priorbox([(16, 32), (64, 128), (256, 512)], [8, 16, 32], False, (224, 160))
    expected = []
    for box_deltas, logits, landmark_deltas in zip(*outputs, strict=True):
        boxes = decode(box_deltas, priors, (0.1, 0.2))
        scores = logits.softmax(-1)[:, 1]
        indices = [index for index in nms(boxes, scores, 0.4).tolist() if scores[index] >= 0.3]
        points = torch.cat([boxes, decode_landm(landmark_deltas, priors, (0.1, 0.2))], dim=1)
        expected.append((scores[indices], points[indices].numpy().reshape(-1, 7, 2) * (160, 224)))

    program = network.full
    for engine in (OpenVinoEngine(program.get_graph()), program.create_torch_engine("cpu")):
        actual = anchors.run_detection(engine, engine.upload_array(pixels), 0.3)
        for faces, (expected_scores, expected_points) in zip(actual, expected, strict=True):
            actual_logits, actual_points, _ = zip(*faces, strict=True)
            actual_scores = torch.tensor(actual_logits).sigmoid()
            assert np.allclose(actual_scores, expected_scores, atol=1e-3)
            assert np.allclose(actual_points, expected_points, atol=0.01)


def test_only_the_published_weights_have_a_human_probe():
    assert len(find_published_probe().weights) == 256
    assert find_human_probe(PUBLISHED_CHECKPOINTS["resnet50"].sha256) is None


@pytest.mark.parametrize(("variant", "strides"), [("coarse", (16, 32)), ("full", (8, 16, 32))])
def test_each_anchor_has_the_human_logit_of_its_cell(
    trained_module, network, lfw_images, variant, strides
):
    pixels, probe = np.array([lfw_images[0].resize((160, 224))]), find_published_probe()
    with torch.no_grad():
        maps = trained_module.network.body(trained_module.normalise(torch.tensor(pixels)))["stage3"]
    logits = np.tensordot(probe.weights, maps[0].numpy(), 1) + probe.bias
    pooled = uniform_filter(logits, 3, mode="constant")
    expected = [
        pooled[y // 32, x // 32]
        for stride in strides
        for y, x, _ in product(range(0, 224, stride), range(0, 160, stride), range(2))
    ]
    engine = OpenVinoEngine(getattr(network, variant).get_graph())
    assert np.allclose(engine(engine.upload_array(pixels))[0, :, -1], expected, atol=0.01)


def test_human_probe_is_positive_on_portraits(network, lfw_images):
    engine = OpenVinoEngine(network.coarse.get_graph())
    pixels = np.stack([image.resize((224, 224)) for image in lfw_images[:20]])
    human_logits = [faces[0][2] for faces in anchors.run_detection(engine, pixels, 0.5)]
    assert np.mean(np.array(human_logits) > 0) >= 0.9


def test_landmarks_are_stable_under_jpeg_noise(detect_faces, lfw_images, lfw_detections):
    files = [encode_image(image, "JPEG", quality=98, subsampling=0) for image in lfw_images]
    for faces, noisy_faces in zip(lfw_detections, detect_faces(files), strict=True):
        assert compute_landmark_error(faces[0], noisy_faces[0].landmarks) < 0.008


@pytest.fixture(scope="module")
def image_with_small_face(lfw_images):
    image = lfw_images[0].copy()
    image.paste(lfw_images[1].resize((70, 70)), (0, 180))
    return image


def test_first_face_does_not_depend_on_all_faces(detect_faces, lfw_images, image_with_small_face):
    sides = cycle([70, 130, 250, 900])
    images = [image.resize((side, side)) for image, side in zip(lfw_images, sides, strict=False)]
    images.append(image_with_small_face)
    for faces, all_faces in zip(
        detect_faces(images), detect_faces(images, all_faces=True), strict=True
    ):
        assert compute_landmark_error(faces[0], all_faces[0].landmarks) < 0.02


def test_small_face_is_detected_only_with_all_faces(detect_faces, image_with_small_face):
    (faces,) = detect_faces([image_with_small_face])
    (all_faces,) = detect_faces([image_with_small_face], all_faces=True)
    assert min(map(compute_side, all_faces)) < 40 < min(map(compute_side, faces))


def compute_side(face):
    return np.sqrt(np.prod(face.box[2:] - face.box[:2]))


def paste_face(canvas, image, landmarks, side, centre):
    """Paste an LFW image so that its face is about `side` wide. Return the pasted landmarks."""
    image_side = round(side * 250 / 100)
    offset = np.subtract(centre, image_side // 2)
    canvas.paste(image.resize((image_side, image_side)), tuple(offset.tolist()))
    return landmarks * image_side / 250 + offset


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_image_gives_the_upright_crop(detect_faces, lfw_images, quarter_turns):
    images = [image.crop((0, 0, 250, 220)) for image in lfw_images[:10]]
    images[0] = images[0].resize((1000, 880))
    rotated_images = [image.rotate(90 * quarter_turns, expand=True) for image in images]
    expected, actual = (
        np.array(
            [
                DecodedImage(image).crop_face(faces[0].landmarks, CROPS["face"]).ravel()
                for image, faces in zip(batch, detect_faces(batch), strict=True)
            ]
        )
        for batch in (images, rotated_images)
    )
    assert np.diag(np.corrcoef(actual, expected), len(images)).min() > 0.9


def test_magnified_clothing_has_no_face(detect_faces, lfw_images):
    images = [image.resize((1250, 200), box=(0, 210, 250, 250)) for image in lfw_images[:8]]
    assert detect_faces(images) == [[]] * len(images)


def test_lower_min_score_returns_a_doubtful_face(network, detect_faces):
    drawings = [draw_face(np.random.default_rng(seed)) for seed in range(40)]
    images = [drawing.image for drawing in drawings]
    default_results = detect_faces(images)
    assert min(faces[0].score for faces in default_results if faces) >= 0.5
    rejected = [draw for draw, faces in zip(drawings, default_results, strict=True) if not faces]
    detector = Detector(network, "cpu", size=640, min_score=0.05)
    results = detector([DecodedImage(drawing.image) for drawing in rejected])
    assert any(results)
    for drawing, faces in zip(rejected, results, strict=True):
        for face in faces:
            assert 0.05 <= face.score < 0.5
            assert compute_landmark_error(face, drawing.landmarks) < 0.5


def test_large_face_at_the_edge_outranks_a_small_central_one(
    detect_faces, lfw_images, lfw_landmarks
):
    canvas = Image.new("RGB", (1500, 900), "grey")
    expected = paste_face(canvas, lfw_images[1], lfw_landmarks[1], 200, (250, 250))
    paste_face(canvas, lfw_images[3], lfw_landmarks[3], 70, (750, 450))
    (faces,) = detect_faces([canvas])
    assert len(faces) == 2
    assert compute_landmark_error(faces[0], expected) < 0.2


def test_all_faces_finds_each_size_once_across_tile_borders(
    detect_faces, lfw_images, lfw_landmarks
):
    canvas = Image.new("RGB", (1900, 1300), "grey")  # Its four tiles meet at the centre.
    layout = {(300, 300): 240, (950, 650): 32, (950, 1050): 110, (1500, 650): 32, (1850, 50): 40}
    expected = [
        paste_face(canvas, lfw_images[1], lfw_landmarks[1], side, centre)
        for centre, side in layout.items()
    ]
    (faces,) = detect_faces([canvas], all_faces=True)
    assert len(faces) == len(expected)
    for landmarks in expected:
        assert min(compute_landmark_error(face, landmarks) for face in faces) < 0.2


def test_box_is_clipped_to_the_image(detect_faces, lfw_images, lfw_landmarks):
    (faces,) = detect_faces([lfw_images[0].crop((95, 90, 250, 250))])
    assert faces[0].box[:2].tolist() == [0, 0]
    assert compute_landmark_error(faces[0], lfw_landmarks[0] - (95, 90)) < 0.2


def load_coarse_graph(cache_directory, module=None):
    """Without `module`, fail the test if the graph is not in the cache."""

    def load_module():
        assert module is not None, "The graph was not read from the cache."
        return module

    return DetectorNetwork.from_module_factory(load_module, cache_directory).coarse.get_graph()


@pytest.fixture(scope="module")
def graph_cache(trained_module, tmp_path_factory):
    """A cache directory, and the graph that was written to it."""
    directory = tmp_path_factory.mktemp("graph_cache")
    return directory, load_coarse_graph(directory, trained_module)


def test_cached_graph_is_read_without_loading_the_module(graph_cache):
    directory, expected = graph_cache
    assert load_coarse_graph(directory) == expected


def test_corrupt_cached_graph_is_converted_again(graph_cache, trained_module, tmp_path):
    directory, expected = graph_cache
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.rglob("*.zip")
    path.write_bytes(path.read_bytes().replace(expected.constants[5000:5020], bytes(20)))
    assert load_coarse_graph(tmp_path, trained_module).constants == expected.constants
    assert load_coarse_graph(tmp_path).constants == expected.constants


@pytest.mark.slow
def test_resnet50_from_a_zipped_checkpoint_matches_the_saved_network(tmp_path):
    torch.manual_seed(0)
    original = retinaface.load_retinaface("resnet50", None)
    torch.save(original.network.state_dict(), tmp_path / "model.pth")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.write(tmp_path / "model.pth", "model.pth")
    loaded = retinaface.load_retinaface("resnet50", tmp_path / "model.zip")
    engine = OpenVinoEngine(DetectorNetwork.from_module_factory(lambda: loaded).full.get_graph())

    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 128, 3), dtype=np.uint8)
    actual = engine(pixels)
    assert actual.shape == (1, 2 * (12 * 16 + 6 * 8 + 3 * 4), 16)
    with torch.no_grad():
        boxes, logits, landmarks = original.network(original.normalise(torch.tensor(pixels)))
    human_logits = torch.zeros_like(logits.diff())  # These weights have no probe.
    expected = torch.cat([logits.diff(), boxes, landmarks, human_logits], dim=-1)
    assert np.allclose(actual, expected, atol=1e-2)
