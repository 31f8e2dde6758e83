"""A session's label file: a CSV that `midface run` reads, shared safely with other writers."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from midface.annotations.name_matching import ImageMatcher
from midface.annotations.sampling import SAMPLING_METHODS
from midface.annotations.table_files import MAX_TABLE_BYTES
from midface.errors import InputError, StorageError
from midface.io.atomic import open_atomic
from midface.io.locations import read_with_limit
from midface.io.storage_errors import translate_storage_errors
from midface.labeling.label_column import check_attribute_name, check_class_names
from midface.labeling.label_document import LabelChange, LabelTarget, parse_label_document

_LOCK_TIMEOUT_SECONDS = 30
_NEW_FILE_SUFFIXES = ("", ".csv", ".tsv", ".txt")


class LabelFile:
    """One attribute's labels in a CSV file, whose other rows and columns are preserved.

    The file is created by the first write. Several processes may use it at once, and an instance
    by one thread at a time.

    Args:
        path: The file.
        attribute: The attribute's name.
        faces: `image_id` and, if the dataset has `all_faces`, `face_index` of the usable faces.
        catalog_ids: Every image of the dataset.
        classes: The classes of a categorical attribute. With None, an existing column decides
            whether it is categorical.
        images_root: The path to which image ids are relative. The file's names may start with it.

    Raises:
        InputError: `attribute` or a class has an unusable name, the attribute's column is numeric,
            or the file is invalid or cannot be rewritten.
    """

    def __init__(
        self,
        path: Path,
        attribute: str,
        faces: pl.DataFrame,
        catalog_ids: pl.Series,
        *,
        classes: Sequence[str] | None,
        images_root: str = "",
    ) -> None:
        check_attribute_name(attribute)
        check_class_names(classes or ())
        self._path = Path(os.path.realpath(path.expanduser()))  # A write must not replace a link.
        _check_writable(self._path)
        faces = faces.select(name for name in ("image_id", "face_index") if name in faces)
        matcher = ImageMatcher(images_root, catalog_ids.to_list())
        self._target = LabelTarget(str(self._path), attribute, faces, matcher)
        self._lock = FileLock(self._path.with_name(f".{self._path.name}.lock"))
        self._appended_rows: set[int] = set()
        self._data = self._read_bytes()
        self._document = parse_label_document(
            self._target, self._data, None if classes is None else tuple(classes), infers_kind=True
        )
        self._labels: pl.DataFrame | None = None
        if self.classes is not None and len(self.classes) < 2:
            raise InputError(
                f"The categorical attribute {attribute!r} needs at least two classes, got "
                f"{list(self.classes)}. List them all in `classes`."
            )

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The classes, or None for yes/no. One that another writer adds to the file is appended."""
        return self._document.classes

    def read_labels(self) -> pl.DataFrame:
        """Return the faces that have a label or were skipped, in the file's order.

        Returns:
            `row` (an index into `faces`), `label` (0 or 1, or an index into `classes`; null for a
            skip) and `sampling` (null where the user wrote the label). It is the same object
            until the file changes.

        Raises:
            InputError: An edit has made the file invalid.
        """
        self._reload_if_changed()
        if self._labels is None:
            self._labels = self._document.list_labels()
        return self._labels

    def write_labels(self, changes: Mapping[int, LabelChange]) -> None:
        """Apply all of `changes` or none. They are on disk when this returns.

        Args:
            changes: For each row of `faces`, its label and sampling, or None to erase both.

        Raises:
            InputError: An edit has made the file invalid.
            StorageError: The file cannot be written.
        """
        for row, change in changes.items():
            self._check_change(row, change)
        with translate_storage_errors(self._target.url):
            try:
                with self._lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
                    self._write_changes(changes)
            except Timeout:
                raise StorageError(
                    f"Another process has locked {self._path} for {_LOCK_TIMEOUT_SECONDS} s, so "
                    "these labels were not saved. Stop that process, and try again."
                ) from None

    def _write_changes(self, changes: Mapping[int, LabelChange]) -> None:
        self._reload_if_changed()
        document = self._document.apply_changes(changes, self._appended_rows)
        if document.text == self._document.text:
            return
        data = document.text.encode()
        _replace_durably(self._path, data)
        self._appended_rows.update(set(changes) - self._document.records_by_row.keys())
        self._data, self._document, self._labels = data, document, None

    def _check_change(self, row: int, change: LabelChange) -> None:
        if not 0 <= row < self._target.faces.height:
            raise ValueError(f"`row` must be below {self._target.faces.height}, got {row}.")
        label, sampling = change or (None, None)
        class_count = 2 if self.classes is None else len(self.classes)
        if label is not None and not 0 <= label < class_count:
            raise ValueError(f"`label` must be from 0 to {class_count - 1}, got {label}.")
        if sampling is not None and sampling.partition(" ")[0] not in SAMPLING_METHODS:
            raise ValueError(f"`sampling` must start with one of {SAMPLING_METHODS}: {sampling!r}.")

    def _reload_if_changed(self) -> None:
        # Two writes can have the same size and modification time, so the contents are compared.
        if (data := self._read_bytes()) != self._data:
            document = parse_label_document(self._target, data, self.classes, infers_kind=False)
            self._data, self._document, self._labels = data, document, None

    def _read_bytes(self) -> bytes:
        try:
            return read_with_limit(self._target.url, MAX_TABLE_BYTES)
        except FileNotFoundError:
            return b""


def _check_writable(path: Path) -> None:
    """Raise InputError unless `path` can be created or replaced. This creates its directory."""
    try:
        if not path.exists() and path.suffix.lower() not in _NEW_FILE_SUFFIXES:
            raise InputError(f"The label file {path} will be CSV. End its name in .csv.")
        if path.exists() and not path.is_file():
            raise InputError(f"The label file {path} is not a regular file. Name a .csv file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write the label file {path}: {error.strerror}.") from None
    for entry in (path.parent, path):
        if entry.exists() and not os.access(entry, os.R_OK | os.W_OK):
            raise InputError(f"There is no permission to write {entry}. Name another label file.")


def _replace_durably(path: Path, data: bytes) -> None:
    """Replace `path` atomically, with its permissions, so that `data` survives a power failure."""
    with open_atomic(path) as stream:
        stream.write(data)
        stream.flush()
        with suppress(FileNotFoundError):
            os.fchmod(stream.fileno(), stat.S_IMODE(path.stat().st_mode))
        os.fsync(stream.fileno())
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
