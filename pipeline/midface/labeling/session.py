"""Teach a new attribute by active learning: the public `LabelingSession`."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from midface.annotations.sampling import SELECTED, SUGGESTED
from midface.api.output_guard import check_output
from midface.errors import InputError
from midface.io.locations import Location
from midface.labeling import acquisition
from midface.labeling.face_components import read_face_components, select_dataset
from midface.labeling.face_lookup import FaceKey, find_face_rows
from midface.labeling.label_file import LabelFile
from midface.labeling.learner import Rows
from midface.labeling.quality import Mask, QualityEstimate, select_threshold
from midface.labeling.sampling import draw_faces, mark_reserved_faces
from midface.labeling.state import LabelingState
from midface.models.model import PROBABILITIES_SUFFIX
from midface.query.store import Store
from midface.sources.registry import find_source

MAX_FACE_COUNT = 1000  # of one call that chooses faces to label


class LabelingSession:
    """Active learning of one attribute on a store's features. It needs no labels to start.

    The model is refitted in this process whenever the labels change. Methods are thread-safe. They
    name a face by its `image_id`, or by `(image_id, face_index)` in a dataset with `all_faces`,
    whose frames also have a `face_index` column.

    Args:
        store: A store, or its path or URL. The session only reads it.
        attribute: The attribute's name, which is its column in the label file.
        labels_path: The local CSV file of the labels. An existing one is resumed.
        dataset: The dataset to label. Needed only if the store has several.
        classes: The class names of a categorical attribute. The default is a yes/no attribute, or
            the classes in the label file.
        layers: The layers to learn from. The default is three middle layers of each backbone.
        seed: The seed of the random choices.

    Attributes:
        store: The store.
        dataset: The dataset's name.
        attribute: The attribute's name.
        labels_path: The label file's absolute path.

    Raises:
        InputError: The store has no usable face, a name is wrong, or the label file is unusable.

    Example:
        >>> session = midface.LabelingSession("runs/mine", "Wearing_Hat", labels_path="labels.csv")
        >>> session.add_labels({"a.jpg": True, "b.jpg": False})
        >>> session.suggest_faces(10)
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        attribute: str,
        *,
        labels_path: str | os.PathLike[str],
        dataset: str | None = None,
        classes: Sequence[str] | None = None,
        layers: Sequence[str] | None = None,
        seed: int = 0,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self.dataset = select_dataset(self.store, dataset)
        self.attribute = attribute
        labels_file = Location.from_user_path(labels_path)
        if not labels_file.is_local:
            raise InputError(f"`labels_path` must be a local file, got {labels_file}.")
        check_output(labels_file)
        self.labels_path = Path(labels_file.resolve_filesystem()[1])
        layer_names = [layers] if isinstance(layers, str) else layers
        self._faces, components = read_face_components(self.store, self.dataset, layer_names)
        catalog = self.store.catalog(dataset=self.dataset).select("image_id", "split").collect()
        self._file = LabelFile(
            self.labels_path,
            attribute,
            self._faces,
            catalog["image_id"],
            classes=classes,
            images_root=self._find_images_root(),
        )
        test_ids = catalog.filter(split="test")["image_id"].implode()
        self._is_in_test_split = self._faces["image_id"].is_in(test_ids).to_numpy()
        is_reserved = mark_reserved_faces(self._faces["image_id"])
        labels = self._file.read_labels()
        self._state = LabelingState(components, is_reserved, labels, self._count_classes())
        # A resumed session must not repeat the random numbers of its earlier draws.
        self._generator = np.random.default_rng([seed, labels.height])
        self._sampling_by_row: dict[int, str] = {}  # of the faces that were offered, or unlabelled
        self._last_draw_number = 0
        self._lock = threading.RLock()

    @property
    def face_count(self) -> int:
        """The number of usable faces in the dataset."""
        return self._faces.height

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class names, or None for a yes/no attribute."""
        return self._file.classes

    @property
    def has_model(self) -> bool:
        """Whether two different labels exist, apart from those of `sample_faces`."""
        with self._lock:
            return self._get_state().has_model

    def add_labels(self, labels: Mapping[FaceKey, bool | str | None]) -> None:
        """Write labels to the file. They are all on disk when this returns, or else none is.

        Args:
            labels: For each face, True or False, or a class name. None skips the face, so that it
                is not offered again. A face's earlier label is replaced.

        Raises:
            InputError: A face is unknown, or a value is not a label of the attribute.
        """
        rows = find_face_rows(self._faces, labels).tolist()
        with self._lock:
            sampling_by_row = self._sampling_by_row | self._read_samplings(rows)
            self._file.write_labels(
                {
                    row: (self._encode_label(key, value), sampling_by_row.get(row, SELECTED))
                    for row, (key, value) in zip(rows, labels.items(), strict=True)
                }
            )

    def remove_labels(self, faces: Iterable[FaceKey]) -> None:
        """Erase the label or skip of each of `faces`, which undoes `add_labels`.

        Raises:
            InputError: A face is unknown.
        """
        rows = find_face_rows(self._faces, faces).tolist()
        with self._lock:
            self._sampling_by_row |= self._read_samplings(rows)
            self._file.write_labels(dict.fromkeys(rows))

    def get_labels(self) -> pl.DataFrame:
        """Return each labelled face's `image_id`, `label` (null for a skip) and `sampling`.

        `sampling` is "suggested", "selected", "random", "stratified", or null for a label that the
        session did not write.
        """
        with self._lock:
            labels = self._get_state().labels
            values = pl.Series("label", self.classes or [False, True])
        return self._faces[labels["row"]].with_columns(
            values.gather(labels["label"]), labels["sampling"].str.split(" ").list.first()
        )

    def suggest_faces(
        self, count: int = 10, *, exclude: Iterable[FaceKey] = (), like: Iterable[FaceKey] = ()
    ) -> pl.DataFrame:
        """Return unlabelled faces whose labels would improve the model most, the best first.

        Until there is a model, they are a diverse sample. Every second one then resembles the
        examples, if there are any: the faces in `like`, and those labelled True.

        Args:
            count: How many to return, up to 1,000. Fewer are returned if no more are left.
            exclude: Faces not to return, such as those that are being labelled.
            like: Example faces of the attribute.

        Returns:
            `image_id` and `probability`, which is null until there is a model. For a categorical
            attribute, it is that of the `predicted_class`.

        Raises:
            InputError: `count` is out of range, or a face is unknown.
        """
        _check_count(count, MAX_FACE_COUNT)
        examples = find_face_rows(self._faces, like)
        with self._lock:
            state = self._get_state()
            is_available = self._mark_available_faces(state, exclude)
            is_held_out = state.is_reserved | self._is_in_test_split
            rows = np.flatnonzero(is_available & ~is_held_out)
            selected_rows = self._select_faces(state, rows, count, examples)
            if missing_count := count - len(selected_rows):
                rows = np.flatnonzero(is_available & is_held_out)
                held_out_rows = self._select_faces(state, rows, missing_count, examples)
                selected_rows = np.concatenate([selected_rows, held_out_rows])
            self._sampling_by_row |= dict.fromkeys(selected_rows.tolist(), SUGGESTED)
            return self._describe_faces(state, selected_rows)

    def sample_faces(self, count: int = 10, *, exclude: Iterable[FaceKey] = ()) -> pl.DataFrame:
        """Draw unlabelled faces for `estimate_quality`. Label all of them, in this session.

        Their labels calibrate and score the model, and do not train it.

        Args:
            count: How many to return, up to 1,000. Fewer are returned if no more are left.
            exclude: Faces not to return, such as those that are being labelled.

        Returns:
            Their `image_id`.

        Raises:
            InputError: `count` is out of range, or a face is unknown.
        """
        _check_count(count, MAX_FACE_COUNT)
        with self._lock:
            state = self._get_state()
            rows = np.flatnonzero(self._mark_available_faces(state, exclude) & state.is_reserved)
            probabilities = state.probabilities[:, rows] if state.has_model else None
            last_number = max([self._last_draw_number, *(draw.number for draw in state.draws)])
            draws = draw_faces(rows, probabilities, count, last_number + 1, self._generator)
            self._last_draw_number = last_number + len(draws)
            self._sampling_by_row |= {row: str(draw) for row, draw in draws.items()}
        return self._faces[np.array(list(draws), np.intp)]

    def find_top_faces(self, count: int = 10, *, class_name: str | None = None) -> pl.DataFrame:
        """Return the `image_id` and `probability` of the likeliest faces, labelled or not.

        Args:
            count: How many to return. With no model, none is returned.
            class_name: The class, if the attribute is categorical.

        Raises:
            InputError: `count` is below 1, or `class_name` is wrong.
        """
        _check_count(count)
        with self._lock:
            state = self._get_state()
            classifier = self._find_classifier(class_name)
            probabilities = state.probabilities[classifier] if state.has_model else np.empty(0)
        rows = acquisition.find_largest(probabilities, count)
        return self._faces[rows].with_columns(probability=probabilities[rows].astype(np.float32))

    def predict_probabilities(self) -> pl.DataFrame:
        """Return the model's prediction for every face, labelled or not.

        Returns:
            `image_id`, `probability`, and `is_positive`, at the threshold with the best expected
            F1. For a categorical attribute: `image_id`, `predicted_class`, its `probability`, and
            `class_probabilities`, a struct with a field for each class.

        Raises:
            InputError: There is no model yet.
        """
        with self._lock:
            state = self._get_state()
            if not state.has_model:
                raise InputError(
                    f"{self.attribute!r} has no model yet. Label two faces with different values."
                )
            frame = self._describe_faces(state, np.arange(self.face_count))
            if self.classes:
                columns = dict(
                    zip(self.classes, state.probabilities.astype(np.float32), strict=True)
                )
                return frame.with_columns(
                    pl.DataFrame(columns).to_struct("class" + PROBABILITIES_SUFFIX)
                )
            (probabilities,) = state.probabilities
        return frame.with_columns(is_positive=probabilities >= select_threshold(probabilities))

    def estimate_quality(self, class_name: str | None = None) -> QualityEstimate | None:
        """Estimate the threshold, precision and recall, from the labels of `sample_faces`.

        Args:
            class_name: The class, if the attribute is categorical.

        Returns:
            The estimate, or None until there is a model and the sample has a positive face.

        Raises:
            InputError: `class_name` is wrong.
        """
        with self._lock:
            return self._get_state().estimate_quality(self._find_classifier(class_name))

    def get_learning_curve(self, class_name: str | None = None) -> pl.DataFrame:
        """Return the sample's `average_precision` for models of the first `label_count` labels.

        Args:
            class_name: The class, if the attribute is categorical.

        Raises:
            InputError: `class_name` is wrong.
        """
        with self._lock:
            return self._get_state().compute_learning_curve(self._find_classifier(class_name))

    def _get_state(self) -> LabelingState:
        """Return the state of the labels on disk, which another program may have changed."""
        labels, state, class_count = self._file.read_labels(), self._state, self._count_classes()
        if class_count != state.class_count or not labels.equals(state.labels):
            self._state = LabelingState(
                state.components, state.is_reserved, labels, class_count, state
            )
        return self._state

    def _find_images_root(self) -> str:
        """Return the path that the names in an existing label file may start with."""
        url = self.store.manifest.job.datasets[self.dataset].images
        source = find_source(url) if self.labels_path.exists() else None
        return source.get_root_path() if source else url

    def _count_classes(self) -> int | None:
        return len(self.classes) if self.classes else None

    def _read_samplings(self, rows: list[int]) -> dict[int, str]:
        labels = self._file.read_labels().filter(pl.col("row").is_in(rows))
        return dict(labels.select("row", "sampling").drop_nulls().iter_rows())

    def _encode_label(self, key: FaceKey, value: object) -> int | None:
        if value is None:
            return None
        valid_values: list[object] = [*self.classes] if self.classes else [False, True]
        if value not in valid_values:
            raise InputError(
                f"The label of {key!r} must be one of {[*valid_values, None]}, got {value!r}."
            )
        return valid_values.index(value)

    def _find_classifier(self, class_name: str | None) -> int:
        if class_name is None and not self.classes:
            return 0
        if not self.classes or class_name not in self.classes:
            raise InputError.from_unknown_name("class", class_name, self.classes or ())
        return self.classes.index(class_name)

    def _mark_available_faces(self, state: LabelingState, exclude: Iterable[FaceKey]) -> Mask:
        is_available = state.is_unlabelled.copy()
        is_available[find_face_rows(self._faces, exclude)] = False
        return is_available

    def _select_faces(self, state: LabelingState, rows: Rows, count: int, examples: Rows) -> Rows:
        if not (count := min(count, len(rows))):
            return rows
        if state.has_model:
            return acquisition.select_informative_faces(
                state.learner, state.components, rows, count, self._generator
            )
        if not self.classes:
            examples = np.union1d(examples, state.train_rows[state.train_targets[0]])
        return acquisition.select_first_faces(
            state.components,
            examples,
            np.flatnonzero(~state.is_unlabelled),
            rows,
            count,
            self._generator,
        )

    def _describe_faces(self, state: LabelingState, rows: Rows) -> pl.DataFrame:
        """Return the keys of `rows`, with the prediction for each, or nulls."""
        schema = {"predicted_class": pl.String, "probability": pl.Float32}
        predictions = pl.DataFrame(schema=schema).clear(len(rows))
        if state.has_model:
            probabilities = state.probabilities[:, rows]
            names = pl.Series(self.classes or [self.attribute])
            columns = names.gather(probabilities.argmax(axis=0)), probabilities.max(axis=0)
            predictions = pl.DataFrame(dict(zip(schema, columns, strict=True)), schema)
        return self._faces[rows].hstack(
            predictions if self.classes else predictions[["probability"]]
        )


def _check_count(count: int, max_count: int | None = None) -> None:
    if count < 1:
        raise InputError(f"`count` must be at least 1, got {count}.")
    if max_count and count > max_count:
        raise InputError(f"`count` must be at most {max_count:,}, got {count:,}.")
