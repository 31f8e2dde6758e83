import numpy as np
import pytest

from midface.labeling.page import face_queue
from midface.labeling.page.face_queue import BATCH_SIZE, SAMPLE_SIZE, FaceQueue
from midface.labeling.session import LabelingSession
from tests.support.synthetic_store import write_synthetic_store

FACE_COUNT = 100


@pytest.fixture
def session(tmp_path):
    latents = np.random.default_rng(0).standard_normal((FACE_COUNT, 4))
    store = write_synthetic_store(tmp_path / "store", [latents])
    session = LabelingSession(store, "Hat", labels_path=tmp_path / "out.csv")
    session.add_labels({"0.jpg": True, "1.jpg": False})
    return session


def test_batch_records_a_quarter_of_its_faces_as_the_sample(session):
    faces = FaceQueue(session, all_faces=False).assign_batch("a")
    session.add_labels({image_id: True for image_id, _ in faces})
    samplings = session.get_labels()["sampling"][2:].to_list()
    assert samplings.count("random") + samplings.count("stratified") == SAMPLE_SIZE
    assert samplings.count("suggested") == BATCH_SIZE - SAMPLE_SIZE


def test_each_face_is_assigned_once(session):
    queue = FaceQueue(session, all_faces=False, examples=[("0.jpg", 0), ("5.jpg", 0)])
    faces = [face for tab_id in "abababababab" for face in queue.assign_batch(tab_id)]
    assert faces[0] == ("5.jpg", 0)
    assert sorted(faces) == sorted((f"{number}.jpg", 0) for number in range(2, FACE_COUNT))


@pytest.mark.parametrize("is_expired", [False, True])
def test_sampled_faces_of_a_closed_tab_are_assigned_again(session, monkeypatch, is_expired):
    queue = FaceQueue(session, all_faces=False)
    if is_expired:
        monkeypatch.setattr(face_queue, "LEASE_TIMEOUT_SECONDS", 0)
    queue.assign_batch("a")
    sampled_faces = queue.get_sampled_faces()
    if not is_expired:
        queue.release_lease("a")
    assert len(sampled_faces) == SAMPLE_SIZE
    assert sampled_faces <= set(queue.assign_batch("b"))
    assert queue.get_sampled_faces() == sampled_faces
