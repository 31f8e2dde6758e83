"""One export with every kind of attribute, compared with `Predictor` on real faces."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, ImageFilter

import midface
from midface.cli import main
from midface.config.job import AlignSettings, BackboneSettings
from midface.errors import InputError
from midface.io.locations import Location
from midface.models.backbones import load_backbone
from midface.models.model import CategoricalProbe, Model, ModelProbe, NumericProbe, Term
from midface.models.onnx_export.export import create_onnx_model, export_onnx
from tests.docs.pages import DOCS_DIRECTORY, list_code_blocks
from tests.models.onnx_export.sessions import create_session

OUTPUT_SHAPES = {
    **{"boxes": (4,), "scores": (), "landmarks": (5, 2), "probabilities": (2,)},
    **{"categorical/hair": (3,), "numeric/scores": ()},
}


def create_model(weights):
    backbones = {
        "face": load_backbone(BackboneSettings(weights=weights, layers=["conv1", "dw_conv1"])),
        "head": load_backbone(
            BackboneSettings(weights=weights, layers=["conv1"], crop="head", grid=7, mirror=False)
        ),
    }
    rng = np.random.default_rng(0)

    def create_terms(row_count, *names):
        return [
            Term.from_array(name, layer.name, rng.normal(0, 0.1, (row_count, layer.width)))
            for name in names
            for layer in backbones[name].backbone.layers
        ]

    thirds = [1 / 3] * 3
    attributes = {
        "hair": CategoricalProbe(
            terms=create_terms(3, "head"),
            classes=["black", "blond", "grey"],
            offset=[0.5, 0, -0.5],
            thresholds=thirds,
            priors=thirds,
        ),
        "Smiling": ModelProbe(terms=create_terms(1, "face"), offset=0.2, threshold=0.4),
        "scores": NumericProbe(terms=create_terms(1, "face"), offset=30, mean=30),
        "Lächeln": ModelProbe(terms=create_terms(1, "face", "head"), offset=-1, threshold=0.6),
    }
    records = {name: loaded.record for name, loaded in backbones.items()}
    return Model(
        format_version=2,
        name="best",
        align=AlignSettings(),
        detector=None,
        backbones=records,
        attributes=attributes,
    )


@pytest.fixture(scope="module")
def directory(sample, tmp_path_factory):
    """A directory with `source/model.json`, and its export, which replaced an earlier one."""
    directory = tmp_path_factory.mktemp("onnx")
    (directory / "source").mkdir()
    model = create_model(str(sample / "weights/mobilefacenet_casia_068.ckpt"))
    (directory / "source/model.json").write_text(model.model_dump_json())
    onnx.save(create_onnx_model(onnx.GraphProto()), directory / "model.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIDFACE_WEIGHTS", str(sample / "weights"))
        patch.chdir(directory)
        assert main(["export", "source", "--out", "model.onnx", "--detector-size", "512"]) == 0
        yield directory


@pytest.fixture(scope="module")
def session(directory):
    return create_session(directory / "model.onnx")


@pytest.fixture(scope="module")
def predictor(directory):
    return midface.Predictor(directory / "source", detector_size=512, device="cpu")


@pytest.fixture(scope="module")
def portraits(sample):
    return list(map(Image.open, sorted(sample.glob("celeba/img_align_celeba/*.jpg"))[:7]))


def run_session(session, image):
    outputs = session.run(list(OUTPUT_SHAPES), {"image": np.asarray(image)})
    return dict(zip(OUTPUT_SHAPES, outputs, strict=True))


def create_group(portraits, scale):
    """Return three portraits in a row. The subject is the central one, and not the largest."""
    canvas = Image.new("RGB", (512, 250), "teal")
    for portrait, (width, left) in zip(
        portraits[:3], [(178, 0), (160, 180), (120, 360)], strict=True
    ):
        canvas.paste(portrait.resize((width, width * 218 // 178)), (left, 20))
    return canvas.resize((512 * scale, 250 * scale))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 3], ids=["full resolution", "downscaled"])
def test_rows_match_predict(session, predictor, portraits, scale):
    image = create_group(portraits, scale)
    actual, expected = run_session(session, image), predictor.predict(image, all_faces=True)
    assert len(expected) == 3
    expected_outputs = {
        "boxes": (expected["box"].to_numpy(), 2 * scale),
        "scores": (expected["score"].to_numpy(), 0.03),
        "landmarks": (expected["landmarks"].to_numpy().reshape(-1, 5, 2), scale),
    }
    aligned = predictor.predict([image] * 3, landmarks=actual["landmarks"])
    expected_outputs |= {
        "probabilities": (aligned["Smiling", "Lächeln"].to_numpy(), 0.02),
        "categorical/hair": (aligned["hair_probabilities"].struct.unnest().to_numpy(), 0.02),
        "numeric/scores": (aligned["scores"].to_numpy(), 0.2),
    }
    for name, (values, tolerance) in expected_outputs.items():
        np.testing.assert_allclose(actual[name], values, atol=tolerance, err_msg=name)


@pytest.mark.slow
def test_doubtful_face_gets_the_verified_score_of_predict(session, predictor, portraits):
    image = portraits[6].filter(ImageFilter.GaussianBlur(10))
    (expected,) = predictor.predict(image, all_faces=True)["score"]
    assert 0.5 < expected < 0.95
    assert run_session(session, image)["scores"] == pytest.approx([expected], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1, 1), (300, 200), (5000, 2), (3, 700)], ids=str)
def test_image_without_a_face_has_no_rows(session, size):
    noise = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    outputs = run_session(session, Image.fromarray(noise).resize(size))
    actual = {name: array.shape for name, array in outputs.items()}
    assert actual == {name: (0, *shape) for name, shape in OUTPUT_SHAPES.items()}


@pytest.mark.slow
def test_metadata_describes_the_outputs(session):
    metadata = session.get_modelmeta().custom_metadata_map
    values = {key: json.loads(value) for key, value in metadata.items()}
    assert [output.name for output in session.get_outputs()] == list(OUTPUT_SHAPES)
    assert (values["attributes"], values["thresholds"]) == (["Smiling", "Lächeln"], [0.4, 0.6])
    assert values["categorical"]["hair"]["classes"] == ["black", "blond", "grey"]
    assert (values["numeric"], values["detector_size"]) == (["scores"], 512)
    assert "MIT" in values["terms"]["detector"]


@pytest.mark.slow
def test_file_is_valid_and_has_no_local_path(directory, sample):
    onnx.checker.check_model(directory / "model.onnx")
    content = (directory / "model.onnx").read_bytes()
    for text in (directory, sample, Path(midface.__file__).parent, "site-packages", "stack_trace"):
        assert str(text).encode() not in content


@pytest.mark.slow
def test_documented_example_applies_the_exif_orientation(directory, session, portraits):
    exif = Image.Exif()
    exif[0x0112] = 6
    portraits[0].rotate(90, expand=True).save(directory / "photo.jpg", exif=exif, quality=95)
    blocks = list_code_blocks((DOCS_DIRECTORY / "onnx.md").read_text())
    variables = {}
    exec("\n".join(source for language, source in blocks if language == "python"), variables)
    expected = run_session(session, portraits[0])["boxes"]
    np.testing.assert_allclose(variables["boxes"], expected, atol=2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.csv", b"image,Smiling\n", "must end in .onnx"),
        ("backbone.onnx", onnx.ModelProto(producer_name="x").SerializeToString(), "did not export"),
        ("notes.onnx", b"not a model", "did not export"),
    ],
    ids=["suffix", "another producer", "not ONNX"],
)
def test_other_files_are_not_replaced(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    model = Model(name="best", align=AlignSettings(), detector=None, backbones={}, attributes={})
    with pytest.raises(InputError, match=message):
        export_onnx(model, Location(str(tmp_path)), Location(str(tmp_path / name)))
    assert (tmp_path / name).read_bytes() == content
