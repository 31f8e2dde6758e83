"""Follow the align stage: stop if too many images are unreadable, and count the skipped faces."""

from collections import Counter
from collections.abc import Iterable, Sequence

from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.store import layout
from midface.store.parts import PartMetadata, count_failures
from midface.vision.face_status import NO_FACE
from midface.workflow.planner import Planner
from midface.workflow.stages.align.worker import SKIPPED_FACES
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.tasks import StoreResult

_ALWAYS_ALLOWED_UNREADABLE_COUNT = 10


class AlignmentMonitor:
    """Receives the result of each task that aligns a shard of `catalogs`."""

    def __init__(self, planner: Planner, catalogs: Sequence[Catalog]) -> None:
        self._index, self._max_unreadable = planner.index, planner.job.align.max_unreadable
        self._image_counts = {catalog.name: len(catalog.dataset.images) for catalog in catalogs}
        self._unreadable_counts = Counter[str]()
        self._skipped_face_counts = Counter[str]()

    def record_result(self, result: StoreResult) -> None:
        """Count the result, and call `check_stored_parts` if this run has reached the limit."""
        if not (written_parts := result.output.written_parts):
            return
        dataset = layout.parse_keys(written_parts[0].path)["dataset"]
        self._skipped_face_counts[dataset] += int(result.metrics.get(SKIPPED_FACES, 0))
        self._unreadable_counts[dataset] += _count_unreadable(written_parts)
        if self._exceeds_limit(dataset, self._unreadable_counts[dataset]):
            self.check_stored_parts()

    def check_stored_parts(self) -> None:
        """Raise InputError if too many of a dataset's stored images are unreadable."""
        for dataset, image_count in self._image_counts.items():
            faces_parts = self._index.list_unchanged_parts(layout.get_faces_directory(dataset))
            if self._exceeds_limit(dataset, _count_unreadable(faces_parts)):
                failures = count_failures(faces_parts)
                counts = ", ".join(f"{count:,} {status}" for status, count in failures.items())
                raise InputError(
                    f"Over {self._max_unreadable:.0%} of the {image_count:,} images in dataset "
                    f"{dataset!r} cannot be used ({counts}). The faces table lists them. "
                    "Repair them and run with --retry-failed, or raise `max_unreadable` in [align]."
                )

    def print_skipped_faces(self, reporter: ProgressReporter) -> None:
        """Say how many faces were detected beside the subjects of the images that were aligned."""
        for dataset, count in (+self._skipped_face_counts).items():
            reporter.print_note(
                f"{dataset}: skipped {count:,} other detected face{'' if count == 1 else 's'}, "
                "since only each image's subject is processed. --all-faces processes every face"
            )

    def _exceeds_limit(self, dataset: str, unreadable_count: int) -> bool:
        limit = self._max_unreadable * self._image_counts[dataset]
        return unreadable_count > max(_ALWAYS_ALLOWED_UNREADABLE_COUNT, limit)


def _count_unreadable(faces_parts: Iterable[PartMetadata]) -> int:
    return sum(count for status, count in count_failures(faces_parts).items() if status != NO_FACE)
