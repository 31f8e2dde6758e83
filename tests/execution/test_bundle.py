from pathlib import Path

import pytest

from midface.config.job import Job
from midface.errors import InputError
from midface.execution.bundle import write_bundle
from midface.io.locations import get_bundled_name
from midface.store import layout
from tests.vision.backbones import examples


def write_job_bundle(network, directory):
    """Bundle a job whose backbone is `network`. Return the bundled files' relative paths."""
    for name in ("labels.csv", "detector.pt"):
        (directory / name).write_text(name)
    settings = {
        "store": "store",
        "datasets": {"d": {"images": "images", "labels": "labels.csv"}},
        "backbones": {"b": {"network": network}},
        "align": {"weights": "detector.pt"},
    }
    output_directory = directory / "bundle"
    write_bundle(Job.parse(settings).resolve_paths(str(directory)), output_directory, reporter=None)
    paths = (path for path in output_directory.rglob("*") if path.is_file())
    return {path.relative_to(output_directory) for path in paths}


def get_bundled_path(path):
    return Path(get_bundled_name(str(path)))


def test_bundle_contains_the_job_and_its_local_files(tmp_path):
    (tmp_path / "net.onnx").write_bytes(b"graph")
    input_names = ("labels.csv", "detector.pt", "net.onnx")
    expected = {Path(layout.JOB), *(get_bundled_path(tmp_path / name) for name in input_names)}
    assert write_job_bundle("onnx:net.onnx", tmp_path) == expected


def test_bundle_contains_only_the_required_files_of_a_transformers_directory(tmp_path):
    required_names = {"config.json", "preprocessor_config.json", "model.safetensors"}
    (tmp_path / "hf").mkdir()
    for name in (*required_names, "pytorch_model.bin"):
        (tmp_path / "hf" / name).write_text(name)
    paths = write_job_bundle("hf:./hf", tmp_path)
    bundled_directory = get_bundled_path(tmp_path / "hf")
    assert {path.name for path in paths if path.parent == bundled_directory} == required_names


@pytest.mark.slow
def test_onnx_file_with_external_weights_is_rejected(tmp_path):
    path = examples.export_to_onnx(examples.create_small_module(), tmp_path / "net.onnx")
    examples.move_weights_to_external_file(path)
    with pytest.raises(InputError, match="weights in a second file"):
        write_job_bundle("onnx:net.onnx", tmp_path)
