"""`pretrained:celeba`, in each interface that takes a model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import midface
from midface.cli import main
from midface.config.presets import apply_preset
from midface.execution.bundle import write_bundle
from midface.models.pretrained import locate_model
from midface.models.weights import get_engine_cache_directory
from tests.docs.pages import DOCS_DIRECTORY, REPOSITORY_ROOT

MODEL = "pretrained:celeba"
IMAGE_COUNT = 24
NEW_PROCESS_SCRIPT = """
import pathlib, sys
from midface.cli import main
from midface.models import weights

weights.user_cache_path = lambda _: pathlib.Path(sys.argv[1])
assert main(["predict", "pretrained:celeba", "--gpus", "0", sys.argv[2]]) == 0
print(sorted({"pandas", "ray", "scipy", "sklearn", "torch"}.intersection(sys.modules)))
"""


@pytest.fixture(scope="module")
def predictor():
    return midface.Predictor(MODEL)


@pytest.fixture(scope="module")
def images(sample, tmp_path_factory):
    """A directory of images of CelebA's test split."""
    directory = tmp_path_factory.mktemp("celeba")
    for path in sorted((sample / "celeba").rglob("*.jpg"))[-IMAGE_COUNT:]:
        shutil.copy(path, directory)
    return directory


def create_tagging_job(images, store):
    settings = {"store": str(store), "datasets": {"d": {"images": images, "probes_from": MODEL}}}
    return midface.Job.parse(settings).resolve_paths()


def test_card_states_the_terms_the_subset_and_each_score(predictor):
    card = predictor.card
    assert "non-commercial research" in card.terms
    assert "subset" in card.data
    assert list(card.test_scores) == predictor.attributes == list(predictor.priors)
    assert len(predictor.attributes) == 40
    page = (DOCS_DIRECTORY / "pretrained.md").read_text()
    for name, scores in card.test_scores.items():
        assert f"| `{name}` | {100 * scores.accuracy:.1f} |" in page


def test_file_is_under_8_mb_and_has_the_backbones_of_its_job(predictor):
    assert sum(path.stat().st_size for path in Path(predictor.source.url).iterdir()) < 8_000_000
    job = midface.load_job(REPOSITORY_ROOT / "jobs" / "celeba-pretrained.toml")
    actual = {name: record.settings for name, record in predictor.model.backbones.items()}
    assert actual == {
        name: apply_preset(table).model_dump() for name, table in job.backbones.items()
    }


@pytest.mark.parametrize(
    "command",
    [
        "predict NAME .",
        "export NAME --out model",
        "evaluate NAME --images . --labels labels.csv",
        "run --images . --store store --probes-from NAME",
    ],
)
def test_unknown_name_is_refused_with_the_valid_names(command, drawings, tmp_path, capsys):
    substitutions = {"NAME": "pretrained:lfw", ".": drawings / "images"}
    substitutions |= {name: tmp_path / name for name in ("model", "store")}
    assert main([str(substitutions.get(word, word)) for word in command.split()]) == 2
    assert f"no pretrained model 'pretrained:lfw'. There are: {MODEL}." in capsys.readouterr().err


@pytest.mark.parametrize("source", [f"./{MODEL}", Path(MODEL)])
def test_path_that_resembles_the_name_stays_a_path(source):
    assert locate_model(source).url == str(Path.cwd() / MODEL)


def test_bundle_has_the_name_and_the_weights_of_both_networks(real_weights, tmp_path):
    job = create_tagging_job("s3://bucket/images", "s3://bucket/store")
    write_bundle(job, tmp_path / "bundle", reporter=None)
    files = {path.name: path for path in (tmp_path / "bundle").iterdir()}
    assert json.loads(files.pop("job.json").read_text())["datasets"]["d"]["probes_from"] == MODEL
    assert set(files) == {"mobilefacenet_casia_068.ckpt", "mobilenet0.25_Final.pth"}


@pytest.mark.slow
@pytest.mark.usefixtures("real_weights")
class TestOnRealFaces:
    def test_evaluation_is_near_the_recorded_accuracy(self, predictor, sample, images):
        labels = sample / "celeba" / "list_attr_celeba.txt"
        evaluation = midface.evaluate(predictor, images, labels, progress=False)
        expected = predictor.card.mean_test_accuracy
        assert evaluation.mean_accuracy == pytest.approx(expected, abs=0.03)

    def test_new_process_imports_no_large_library(self, predictor, images):
        image = min(images.iterdir())
        row = predictor(image).row(0, named=True)  # This fills the engine cache.
        arguments = [get_engine_cache_directory().parent, image]
        process = subprocess.run(
            [sys.executable, "-c", NEW_PROCESS_SCRIPT, *arguments], capture_output=True, text=True
        )
        assert process.stdout.splitlines()[-1:] == ["[]"], process.stderr
        assert f"Smiling={row['Smiling']:.2f}" in process.stdout
        assert "non-commercial research" in process.stderr

    def test_export_keeps_the_card_and_the_predictions(self, predictor, images, tmp_path):
        predictor.export(tmp_path / "model")
        exported = midface.Predictor(tmp_path / "model")
        assert exported.card == predictor.card
        image = min(images.iterdir())
        assert_frame_equal(exported(image), predictor(image))

    @pytest.mark.usefixtures("in_process_executor")
    def test_probes_from_tags_like_predict(self, predictor, images, tmp_path):
        manifest = midface.run(create_tagging_job(str(images), tmp_path), progress=False)
        assert manifest.datasets["d"].probes_from == MODEL
        columns = pl.col("image_id", *predictor.attributes)
        actual = midface.open(tmp_path).predictions().select(columns).sort("image_id").collect()
        assert_frame_equal(actual, predictor(images).select(columns), abs_tol=1e-5)
