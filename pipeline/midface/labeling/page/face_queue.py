"""Assign batches of faces to browser tabs, so that no face is on two tabs."""

import random
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from midface.labeling.face_lookup import FaceKey
from midface.labeling.session import LabelingSession
from midface.report.crops import FaceId

BATCH_SIZE = 12
SAMPLE_SIZE = 3  # The faces in a batch that are for the quality estimate, once there is a model.
# A browser runs a background tab's timers about once a minute.
LEASE_TIMEOUT_SECONDS = 300


@dataclass
class _Lease:
    """The faces that one tab has received. Answered ones stay, because an answer can be undone."""

    faces: set[FaceId] = field(default_factory=set)
    expiry_time: float = 0


class FaceQueue:
    """Mixes a session's suggestions and sampled faces into batches. It is thread-safe.

    Args:
        session: Chooses the faces.
        all_faces: Whether the session's dataset has `all_faces`.
        examples: Faces to start from. Those that have no answer begin the first batch.
    """

    def __init__(
        self, session: LabelingSession, *, all_faces: bool, examples: Sequence[FaceId] = ()
    ) -> None:
        self._session = session
        self._all_faces = all_faces
        self._examples = list(dict.fromkeys(examples))
        self._leases: dict[str, _Lease] = {}
        self._sampled_faces: list[FaceId] = []
        self._random = random.Random(0)
        self._lock = threading.RLock()

    def get_key(self, face: FaceId) -> FaceKey:
        """Return the session's key of `face`."""
        return face if self._all_faces else face[0]

    def assign_batch(self, tab_id: str) -> list[FaceId]:
        """Return up to BATCH_SIZE unanswered faces that no open tab has, and lease them."""
        with self._lock:
            self.renew_lease(tab_id)
            leased_faces = {face for lease in self._leases.values() for face in lease.faces}
            answered_faces = set(list_faces(self._session.get_labels()))
            unavailable_faces = leased_faces | answered_faces
            examples = [face for face in self._examples if face not in unavailable_faces]
            examples = examples[:BATCH_SIZE]
            # A closed tab's sampled faces return, since omitting them could bias the estimate.
            sampled_faces = [face for face in self._sampled_faces if face not in unavailable_faces]
            excluded_faces = {*leased_faces, *examples, *self._sampled_faces}
            sample_count = min(SAMPLE_SIZE, BATCH_SIZE - len(examples))
            if self._session.has_model and len(sampled_faces) < sample_count:
                rows = self._session.sample_faces(
                    sample_count - len(sampled_faces), exclude=self._list_keys(excluded_faces)
                )
                new_faces = list_faces(rows)
                self._sampled_faces += new_faces
                sampled_faces += new_faces
                excluded_faces.update(new_faces)
            faces = sampled_faces[:sample_count]
            if suggestion_count := BATCH_SIZE - len(examples) - len(faces):
                rows = self._session.suggest_faces(
                    suggestion_count,
                    exclude=self._list_keys(excluded_faces),
                    like=[self.get_key(face) for face in self._examples],
                )
                faces += list_faces(rows)
            self._random.shuffle(faces)  # A position must not reveal why its face was chosen.
            self._leases[tab_id].faces.update(examples, faces)
            return examples + faces

    def get_sampled_faces(self) -> set[FaceId]:
        """Return the faces that were drawn for the quality estimate since the server started."""
        with self._lock:
            return set(self._sampled_faces)

    def renew_lease(self, tab_id: str) -> None:
        """Extend the lease of `tab_id` by LEASE_TIMEOUT_SECONDS, and drop the expired leases."""
        with self._lock:
            now = time.monotonic()
            self._leases.setdefault(tab_id, _Lease()).expiry_time = now + LEASE_TIMEOUT_SECONDS
            self._leases = {
                key: lease for key, lease in self._leases.items() if lease.expiry_time >= now
            }

    def release_lease(self, tab_id: str) -> None:
        """Make the unanswered faces of `tab_id` available to other tabs."""
        with self._lock:
            self._leases.pop(tab_id, None)

    def _list_keys(self, faces: set[FaceId]) -> list[FaceKey]:
        return [self.get_key(face) for face in faces]


def list_faces(rows: pl.DataFrame) -> list[FaceId]:
    """Return the face of each of `rows`, which is a frame from a `LabelingSession`."""
    if "face_index" in rows:
        return list(zip(rows["image_id"], rows["face_index"], strict=True))
    return [(image_id, 0) for image_id in rows["image_id"]]
