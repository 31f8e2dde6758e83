"""Collect the local files that a submitted job needs on the cluster."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from midface.config.job import Job
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.io.locations import get_bundled_name
from midface.models.backbones import create_backbone_loader, load_backbone
from midface.models.model import MODEL_FILE
from midface.models.pretrained import locate_model
from midface.models.weights import fetch_published_weights
from midface.store import layout
from midface.store.models import find_model
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS
from midface.vision.weights_files import WeightsFile

# The directory, inside the uploaded copy of the package, that contains the job and its files.
BUNDLE_DIRECTORY = "bundle"

_MEBIBYTE = 2**20
# Ray accepts 100 MiB including the code, and does not compress the upload.
_MAX_BUNDLE_BYTES = 98 * _MEBIBYTE


def write_bundle(job: Job, output_directory: Path, reporter: ProgressReporter) -> None:
    """Copy a job, its local input files and its published weights to a new directory.

    The job's paths stay unchanged, so that the store records the originals and not the copies.
    A path that does not exist on this machine is assumed to exist on the cluster.

    Args:
        job: The job, with absolute paths.
        output_directory: The directory to create.
        reporter: Receives a note for each published file that is omitted.

    Raises:
        InputError: If the input files exceed Ray's limit, or a backbone cannot be submitted.
    """
    output_directory.mkdir()
    (output_directory / layout.JOB).write_text(job.model_dump_json(), encoding="utf-8")
    _copy_input_files(job, output_directory)
    _copy_network_files(job, output_directory)

    # The package is uploaded with the pretrained models that the job uses.
    model_directories = [Path(locate_model(name).url) for name in job.list_pretrained_names()]
    total_bytes = sum(map(_sum_file_sizes, [output_directory, *model_directories]))
    if total_bytes > _MAX_BUNDLE_BYTES:
        raise InputError(
            f"The job's local files total {total_bytes // _MEBIBYTE} MiB, and Ray accepts 100 MiB. "
            "Move the large ones to storage that the cluster can read, and use their URLs."
        )

    published_paths = {
        weights.name: weights.path
        for weights in _fetch_published_files(job, reporter)
        if weights.path
    }
    for name, path in sorted(published_paths.items(), key=lambda item: item[1].stat().st_size):
        total_bytes += path.stat().st_size
        if total_bytes > _MAX_BUNDLE_BYTES:
            reporter.print_note(f"{name} is too large to send, so the cluster must download it.")
        else:
            shutil.copyfile(path, output_directory / name)


def _sum_file_sizes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def _copy_input_files(job: Job, output_directory: Path) -> None:
    network_paths = {settings.network_path for settings in job.backbones.values()}
    for url in filter(os.path.isabs, set(job.list_input_paths()) - network_paths):
        source = Path(url)
        destination = output_directory / get_bundled_name(url)
        if source.is_file():
            shutil.copyfile(source, destination)
        elif (source / MODEL_FILE).is_file():
            shutil.copytree(source, destination)


def _copy_network_files(job: Job, output_directory: Path) -> None:
    """Copy the file or directory that each backbone's `network` names, if it is local."""
    for settings in job.backbones.values():
        url = settings.network_path
        if not url or not Path(url).exists():
            continue
        for source in create_backbone_loader(settings).list_bundle_files(Path(url)):
            destination = output_directory / get_bundled_name(url) / source.relative_to(url)
            destination.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, destination)


def _fetch_published_files(job: Job, reporter: ProgressReporter) -> Iterator[WeightsFile]:
    """Yield the files that the cluster would otherwise download."""
    # A dataset that an exported model tags uses that model's backbones instead of the job's.
    uses_backbones = not all(map(job.get_exported_model_path, job.datasets))
    for settings in job.backbones.values():
        if uses_backbones and not settings.network_path:
            yield from create_backbone_loader(settings).fetch_config_files()
            if not settings.weights:
                yield load_backbone(settings).weights
    for name in job.list_pretrained_names():
        model = find_model(locate_model(name))
        networks = [record.settings["network"] for record in model.backbones.values()]
        for network in (*networks, model.align.detector):
            yield fetch_published_weights(PUBLISHED_CHECKPOINTS[network])
    if not job.align.weights:
        try:
            yield fetch_published_weights(PUBLISHED_CHECKPOINTS[job.align.detector])
        except InputError:
            reporter.print_note(
                "The detector's weights are not available on this machine. "
                "They are needed unless every image has landmarks."
            )
