from pathlib import Path

import pytest

from midface import InputError, load_job
from midface.store.published_schemas import generate_schemas

ROOT = Path(__file__).parents[2]
MINIMAL_JOB = 'store = "out"\n[datasets.d]\nimages = "images"\nlabels = "l.csv"\n'


def load_job_text(tmp_path, text, **options):
    (tmp_path / "job.toml").write_text(text)
    return load_job(str(tmp_path / "job.toml"), **options)


def test_job_file_may_start_with_a_byte_order_mark(tmp_path):
    assert load_job_text(tmp_path, "\ufeff" + MINIMAL_JOB) == load_job_text(tmp_path, MINIMAL_JOB)


def test_inputs_resolve_against_the_job_file_by_default(tmp_path):
    assert load_job_text(tmp_path, MINIMAL_JOB).datasets["d"].images == f"{tmp_path}/images"


def test_inputs_resolve_against_data_and_the_store_against_the_job_file(tmp_path):
    text = MINIMAL_JOB + 'identities = "folder"\nsplits = "s3://b/s.csv"\n'
    job = load_job_text(tmp_path, text, data="/data")
    assert job.store == f"{tmp_path}/out"
    assert job.datasets["d"].model_dump(exclude_none=True) == {
        "images": "/data/images",
        "labels": "/data/l.csv",
        "splits": "s3://b/s.csv",
        "identities": "folder",
        "keep_features": True,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_JOB + 'split = "x"', "datasets.d.split: unknown key. Did you mean 'splits'"),
        (MINIMAL_JOB + "[zzz]", "zzz: unknown key. Use one of: store"),
        (MINIMAL_JOB + 'all_faces = true\nlandmarks = "points.csv"', "detects every face"),
        (MINIMAL_JOB + 'categorical = ["a"]\nnumeric = ["a"]', "'a' is in more than one of"),
        (MINIMAL_JOB + 'probes_from = "model"', "Set only one"),
        (MINIMAL_JOB + '[backbones.b]\nnetwork = "nn1"\nweights = "trained"', r"needs a \[train\]"),
        (MINIMAL_JOB + '[fit]\nrows = "top"', "'all', 'upper' or 'lower'"),
        (MINIMAL_JOB + "keep_features = false", "fitting needs the features"),
        (MINIMAL_JOB + '[datasets.e]\nimages = "p"\nprobes_from = "e"', "'e', which has no labels"),
        (MINIMAL_JOB.replace("datasets.d", "datasets"), r"such as \[datasets.NAME\]"),
        (MINIMAL_JOB + '[backbones.b]\nnetwork = "vgg"', "'vgg' is not a valid network"),
        (MINIMAL_JOB + '[backbones.b]\nnetwork = "onnx:m.onnx"\nweights = "w"', "Remove `weights`"),
        (MINIMAL_JOB + '[backbones.b]\nnetwork = "own:m"\nweights = "random"', "untrained module"),
        (MINIMAL_JOB + "[backbones.b]\nwidths = [1, 1, 1, 1, 1, 1]", "only nn1 has `widths`"),
        (MINIMAL_JOB + '[backbones.b]\nnetwork = "onnx:s3://key:secret@b/m.onnx"', "no password"),
        (MINIMAL_JOB.replace(".d]", f'."{"帽" * 29}"]'), "too long"),
        (MINIMAL_JOB + "[fit]\nC = [0]", "fit.C.0: Input should be greater than 0"),
        (MINIMAL_JOB + 'splits = "C:\\Users\\s.csv"', "not valid TOML"),
        (MINIMAL_JOB.replace("out", "s3://key:secret@bucket/out"), "no password"),
    ],
)
def test_invalid_job_is_rejected_with_a_hint(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as raised:
        load_job_text(tmp_path, text)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("path", sorted(ROOT.glob("jobs/*.toml")), ids=lambda path: path.name)
def test_example_jobs_load(path):
    assert load_job(str(path)).store == str(ROOT / "runs" / path.stem)


def test_published_schemas_are_current():
    published = {path.name: path.read_text() for path in (ROOT / "schemas").glob("*.json")}
    assert published == generate_schemas(), "run `make schemas`"
