"""Build the table that `predict` returns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from midface.inference.arrays import (
    create_optional_array,
    create_string_array,
    create_vector_array,
)
from midface.inference.batches import FaceBatch
from midface.inference.scoring import ModelScorer
from midface.models.model import LayerKey


def create_prediction_table(
    image_ids: Sequence[str],
    batch: FaceBatch,
    scorer: ModelScorer,
    *,
    all_faces: bool,
    embedding_layer: LayerKey | None,
) -> pa.Table:
    """Return a row for each of `batch.faces`: its status, its detection, probabilities and tags.

    Args:
        image_ids: The id of each image in the batch.
        batch: The faces, with the features that `scorer` reads.
        scorer: The model to apply.
        all_faces: Whether to add the `face_index` column.
        embedding_layer: The layer to add as the `embedding` column, if any.
    """
    faces, has_face = batch.faces, batch.has_face
    columns = {"image_id": create_string_array([image_ids[face.image_index] for face in faces])}
    if all_faces:
        columns["face_index"] = create_optional_array([face.face_index for face in faces], np.int32)
    columns["status"] = create_string_array([face.status for face in faces])
    columns["box"] = _create_coordinate_array([face.box for face in faces], 4)
    columns["landmarks"] = _create_coordinate_array([face.landmarks for face in faces], 10)
    columns["score"] = create_optional_array([face.score for face in faces], np.float32)
    columns["faces_seen"] = create_optional_array(
        [face.detection_count for face in faces], np.int32
    )
    columns |= scorer.compute_columns(batch.features.__getitem__, has_face)
    if embedding_layer:
        columns["embedding"] = create_vector_array(batch.features[embedding_layer], has_face)
    return pa.table(columns)


def _create_coordinate_array(rows: Sequence[ArrayLike | None], width: int) -> pa.Array:
    vectors = np.array([row for row in rows if row is not None], np.float32).reshape(-1, width)
    return create_vector_array(vectors, np.array([row is not None for row in rows], bool))
