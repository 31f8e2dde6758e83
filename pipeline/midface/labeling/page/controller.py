"""Answer the page's requests from a `LabelingSession`, with values that serialize to JSON."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import polars as pl
from PIL import Image

from midface.config.job import Job
from midface.errors import InputError
from midface.labeling.page.face_queue import FaceQueue, list_faces
from midface.labeling.page.messages import (
    FaceMessage,
    InsightsQuery,
    LabelChanges,
    Message,
    TabMessage,
)
from midface.labeling.page.run_command import create_run_command
from midface.labeling.session import LabelingSession
from midface.query.store import read_recorded_job
from midface.report.crops import HEAD_CROP, FaceId, FaceImageReader, scan_usable_faces
from midface.sources.registry import find_source
from midface.vision.alignment import Crop

JsonObject = dict[str, Any]

_GRID_CROP = HEAD_CROP.scale_to_height(288)
_TOP_HIT_CROP = HEAD_CROP.scale_to_height(144)
_TOP_HIT_COUNT = 12
_MAX_IMAGE_SIDE = 1600
_MAX_CURVE_POINT_COUNT = 200
_JPEG_QUALITY = 88


class PageController:
    """The state of one `midface label` server. Each public method handles one route.

    Args:
        session: The session to label in.
        examples: Faces to start from, each named IMAGE_ID or IMAGE_ID#FACE_INDEX.

    Attributes:
        run_command: The command that fits the attribute on the saved labels.

    Raises:
        InputError: The dataset's images are missing, or an example is not a stored face.
    """

    def __init__(self, session: LabelingSession, examples: Sequence[str] = ()) -> None:
        job = read_recorded_job(session.store.location) or session.store.manifest.job
        self._session = session
        # Another writer can add a class to the file, and open tabs rely on this order.
        self._classes = session.classes
        self._reader = _open_reader(session, job)
        self._all_faces = job.datasets[session.dataset].all_faces
        self._queue = FaceQueue(
            session, all_faces=self._all_faces, examples=list(map(self._find_face, examples))
        )
        self.run_command = create_run_command(session, job)

    def describe_session(self, _: Message) -> JsonObject:
        """Return what is constant while the server runs."""
        session = self._session
        return {
            "attribute": session.attribute,
            "classes": self._classes,
            "dataset": session.dataset,
            "face_count": session.face_count,
            "all_faces": self._all_faces,
            "labels_path": str(session.labels_path),
            "command": self.run_command.text,
            "notes": self.run_command.notes,
        }

    def assign_batch(self, message: TabMessage) -> JsonObject:
        """Return the tab's next faces. They carry no prediction, which would bias the answers."""
        return {"faces": self._describe_faces(self._queue.assign_batch(message.tab_id), _GRID_CROP)}

    def change_labels(self, changes: LabelChanges) -> JsonObject:
        """Write `changes` to the label file, and then return the counts. A retry is harmless."""
        get_key = self._queue.get_key
        if changes.added:
            self._session.add_labels({get_key(row.face): row.label for row in changes.added})
        if changes.removed:
            self._session.remove_labels([get_key(row.face) for row in changes.removed])
        return self._count_labels()

    def get_status(self, message: TabMessage) -> JsonObject:
        """Renew the tab's lease, and return the counts."""
        self._queue.renew_lease(message.tab_id)
        return self._count_labels()

    def release_tab(self, message: TabMessage) -> JsonObject:
        """Make the unanswered faces of a closed tab available again."""
        self._queue.release_lease(message.tab_id)
        return {}

    def compute_insights(self, query: InsightsQuery) -> JsonObject:
        """Return the quality estimate, the learning curve and the top hits."""
        session = self._session
        if not session.has_model:
            return {"has_model": False, "estimate": None, "learning_curve": [], "top_hits": []}
        return {
            "has_model": True,
            "estimate": self._describe_estimate(query.class_name),
            "learning_curve": _list_curve_points(session.get_learning_curve(query.class_name)),
            "top_hits": self._describe_top_hits(query.class_name),
        }

    def read_full_image(self, message: FaceMessage) -> JsonObject:
        """Return the whole image of a stored face, and the face's box."""
        if (full_image := self._reader.read_full_image(message.face, _MAX_IMAGE_SIDE)) is None:
            raise InputError(f"{message.image_id!r} is not a readable image of the store.")
        return {"image": _encode_data_url(full_image.image), "box": full_image.box}

    def _find_face(self, name: str) -> FaceId:
        image_id, _, face_index = name.rpartition("#")
        candidates = [(name, 0)]
        if face_index.isdecimal():
            candidates.append((image_id, int(face_index)))
        for face in filter(self._reader.has_face, candidates):
            return face
        raise InputError(
            f"Dataset {self._session.dataset!r} has no face {name!r}. Pass --like an `image_id` "
            "of the store's faces table, which is a path relative to the images' directory."
        )

    def _count_labels(self) -> JsonObject:
        labels = self._session.get_labels()["label"]
        counts = dict(labels.value_counts().iter_rows())
        answers = [*(self._classes or (True, False)), None]
        return {"counts": [counts.get(answer, 0) for answer in answers]}

    def _describe_faces(self, faces: list[FaceId], crop: Crop) -> list[JsonObject]:
        """The crops are inline, so that a face is never on screen before its pixels are."""
        crops = self._reader.read_crops(faces, crop)
        return [
            {
                "image_id": face[0],
                "face_index": face[1],
                "image": _encode_data_url(crops[face]) if face in crops else None,
            }
            for face in faces
        ]

    def _describe_estimate(self, class_name: str | None) -> JsonObject | None:
        if (estimate := self._session.estimate_quality(class_name)) is None:
            return None
        intervals = {
            "precision": estimate.precision,
            "recall": estimate.recall,
            "prevalence": estimate.prevalence,
        }
        return {
            "threshold": float(estimate.threshold),
            "sample_count": int(estimate.sample_count),
            "positive_count": int(estimate.positive_count),
            "curve": _list_curve_points(estimate.curve.select("recall", "precision")),
        } | {
            name: [float(interval.value), float(interval.low), float(interval.high)]
            for name, interval in intervals.items()
        }

    def _describe_top_hits(self, class_name: str | None) -> list[JsonObject]:
        answers = self._session.get_labels()
        labels = dict(zip(list_faces(answers), answers["label"], strict=True))
        # The model's opinion of a sampled face stays hidden until that face has an answer.
        hidden_faces = self._queue.get_sampled_faces() - labels.keys()
        rows = self._session.find_top_faces(
            _TOP_HIT_COUNT + len(hidden_faces), class_name=class_name
        )
        probabilities = dict(zip(list_faces(rows), rows["probability"], strict=True))
        faces = [face for face in probabilities if face not in hidden_faces][:_TOP_HIT_COUNT]
        hits = self._describe_faces(faces, _TOP_HIT_CROP)
        for face, hit in zip(faces, hits, strict=True):
            hit["probability"] = probabilities[face]
            if face in labels:
                hit["label"] = labels[face]
        return hits


def _open_reader(session: LabelingSession, job: Job) -> FaceImageReader:
    if (settings := job.datasets.get(session.dataset)) is None:
        raise InputError.from_unknown_name("dataset", session.dataset, job.datasets)
    source = find_source(settings.images, settings.image_column, settings.id_column)
    if source is None:
        raise InputError(
            f"The images of dataset {session.dataset!r} are no longer at {settings.images}. Check "
            "the mount, or record their new location with `midface run STORE --images DIR`."
        )
    face_rows = scan_usable_faces(session.store, session.dataset).collect()
    return FaceImageReader(source, face_rows.lazy())


def _list_curve_points(curve: pl.DataFrame) -> list[tuple[float, ...]]:
    """Return about _MAX_CURVE_POINT_COUNT rows at most. JSON cannot represent NaN."""
    points = curve.drop_nulls().drop_nans().rows()
    step = max(1, math.ceil(len(points) / _MAX_CURVE_POINT_COUNT))
    return points[:-1:step] + points[-1:]


def _encode_data_url(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=_JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
