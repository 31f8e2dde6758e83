"""Match the image names in a table to a dataset's image IDs."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress

import polars as pl

from midface.annotations.raw_table import RawTable
from midface.errors import InputError
from midface.io.spreadsheets import unescape_formula
from midface.io.text import fold_text, normalize_unicode
from midface.sources.image_names import IMAGE_EXTENSION_PATTERN
from midface.sources.image_table import ImageTable

_EXTENSION = re.compile(IMAGE_EXTENSION_PATTERN)
_OUTSIDE_DIRECTORY = re.compile(r"\.\.(/|$)|/|~/|[A-Za-z]:/|\w+://")
_NUMBER = re.compile(r"(0|[1-9]\d*)([.,]0+)?")  # A spreadsheet writes 000123 as 123, or 123.0.
_PLAIN_PATH_PATTERN = r"^[0-9A-Za-z_./-]*[0-9A-Za-z]$"
_AMBIGUOUS = ""  # Replaces the image ID where several images match.

_Normalizer = Callable[[str], str]


def _normalize_path(name: str) -> str:
    return posixpath.normpath(normalize_unicode(name).replace("\\", "/"))


def _normalize_stem(name: str) -> str:
    return _EXTENSION.sub("", fold_text(_normalize_path(name))).casefold()


def _normalize_basename(name: str) -> str:
    return _normalize_stem(name).rpartition("/")[2]


def _normalize_number(name: str) -> str:
    return _normalize_basename(name).lstrip("0") or "0"


def _normalize_numbers(names: pl.Series) -> pl.Series:
    """Apply `_normalize_number`. Names that any other normalizer makes equal are equal here too."""
    keys = names.str.split("/").list.last().str.replace(IMAGE_EXTENSION_PATTERN, "")
    keys = keys.str.to_lowercase().str.strip_chars_start("0").replace("", "0")
    other_indices = (~names.str.contains(_PLAIN_PATH_PATTERN)).arg_true()
    other_keys = pl.Series(map(_normalize_number, names.gather(other_indices)), dtype=pl.String)
    return keys.scatter(other_indices, other_keys)


def _list_prefixes(directory: str) -> list[str]:
    """Return each end of the path `directory`, with a trailing slash."""
    components = _normalize_path(directory).split("/")
    return ["/".join([*components[start:], ""]) for start in range(len(components))]


class ImageMatcher:
    """Finds the image that a name refers to.

    A name is compared exactly; then with normalized slashes and Unicode form; then ignoring
    letter case, typography and extension. It may start with the last components of the image
    directory's path. A number may lack its leading zeros. If all images are in subdirectories, a
    name without a directory is searched for in all of them. An absolute path may reach the
    directory or the image through other symbolic links than `url` does.

    Args:
        url: The path or URL of the image directory.
        image_ids: The image paths relative to that directory.
    """

    def __init__(self, url: str, image_ids: Iterable[str]) -> None:
        self.url = url
        self.image_ids = set(image_ids)
        self._real_root = os.path.realpath(url) if os.path.isabs(url) else None
        prefixes = {*_list_prefixes(url), *_list_prefixes(self._real_root or url)}
        self._prefixes = sorted(prefixes, key=len, reverse=True)
        self._root_alias_by_directory: dict[str, str | None] = {}
        self._lookup_tables: dict[_Normalizer, dict[str, str]] = {}

    def has_match(self, *names: str) -> bool:
        """Return whether any of `names` matches at least one image."""
        self._load_candidates(names)
        return any(
            name in self.image_ids or self._match_normalized(name, set()) is not None
            for name in names
        )

    def find_image(self, name: str) -> str | None:
        """Return the ID of the image that `name` matches, or None unless there is exactly one."""
        self._load_candidates([name])
        if name in self.image_ids:
            return name
        return self._match_normalized(name, set()) or None

    def match_column(self, table: RawTable, column_index: int) -> pl.Series:
        """Match every name in one column of `table`.

        Returns:
            The `image_id` of each row, or null if the directory does not contain the image.

        Raises:
            InputError: A name is empty, ambiguous or outside the directory, or no name matches.
        """
        cells = table.columns[column_index]
        if cells.has_nulls():
            message = "no image is named. Fill or delete the row."
            raise table.create_error(cells.is_null().arg_true()[0], column_index, message)
        names = cells.unique(maintain_order=True).to_list()
        self._load_candidates(names)
        # An image that one row names exactly cannot match another row's inexact name.
        exact_ids = self.image_ids.intersection(names)
        matches = [
            name if name in exact_ids else self._match_normalized(name, exact_ids) for name in names
        ]

        def create_error(name: str, problem: str) -> InputError:
            row_index = (cells == name).arg_true()[0]
            return table.create_error(row_index, column_index, f"{name!r} {problem}")

        if _AMBIGUOUS in matches:
            name = names[matches.index(_AMBIGUOUS)]
            raise create_error(name, "could be several images. Use the exact file name.")
        for name, image_id in zip(names, matches, strict=True):
            if image_id is None and _OUTSIDE_DIRECTORY.match(self._strip_directory(name)):
                problem = f"is outside the image directory. Use a path under {self.url}."
                raise create_error(name, problem)
        if not any(matches):
            example = names[0] if names else "no rows"
            raise InputError(
                f"{table.url} names none of the images in {self.url}: it has {example!r}, and the "
                f"directory has {min(self._list_all_ids())!r}. "
                "Name each image by its path under `images`."
            )
        if len(exact_ids) < len(names):
            cells = cells.replace_strict(names, pl.Series(matches, dtype=pl.String))
        return cells.alias("image_id")

    def _list_all_ids(self) -> Iterable[str]:
        return self.image_ids

    def _load_candidates(self, names: Sequence[str]) -> None:
        """Make sure that `image_ids` has every image that one of `names` can match."""

    @cached_property
    def _is_nested(self) -> bool:
        return all("/" in image_id for image_id in self._list_all_ids())

    def _list_spellings(self, name: str) -> list[str]:
        paths = (
            _normalize_path(name),
            self._strip_directory(name),
            _normalize_path(unescape_formula(name)),
        )
        return list(dict.fromkeys(paths))

    def _strip_directory(self, name: str) -> str:
        """Normalize `name`, and remove the longest end of the directory's path that starts it."""
        path = _normalize_path(name)
        for prefix in self._prefixes:
            if path.startswith(prefix):
                return path.removeprefix(prefix)
        if not self._real_root or not path.startswith("/") or "\0" in path:
            return path
        if root_alias := self._find_root_alias(posixpath.dirname(path)):
            return posixpath.relpath(path, root_alias)
        return self._image_id_by_real_path.get(os.path.realpath(path)) or path

    def _find_root_alias(self, directory: str) -> str | None:
        """Return `directory` or the ancestor of it that resolves to the image directory."""
        if directory not in self._root_alias_by_directory:
            alias = None
            if os.path.realpath(directory) == self._real_root:
                alias = directory
            elif (parent := posixpath.dirname(directory)) != directory:
                alias = self._find_root_alias(parent)
            self._root_alias_by_directory[directory] = alias
        return self._root_alias_by_directory[directory]

    @cached_property
    def _image_id_by_real_path(self) -> dict[str, str]:
        """The images by the files that they link to. It costs system calls for every image."""
        # An image in a shard file has no path.
        image_ids = (name for name in self._list_all_ids() if os.path.lexists(f"{self.url}/{name}"))
        return _index_image_ids(image_ids, lambda name: os.path.realpath(f"{self.url}/{name}"))

    def _match_normalized(self, name: str, excluded_ids: set[str]) -> str | None:
        """Return the matching image ID, _AMBIGUOUS or None."""
        unescaped_name = unescape_formula(name)  # As midface writes an ID to a CSV file.
        if unescaped_name in self.image_ids and name not in self.image_ids:
            return unescaped_name
        for path in self._list_spellings(name):
            if image_id := self._get_lookup_table(_normalize_path).get(path):
                return image_id
            normalizer: _Normalizer = _normalize_stem
            key = _normalize_stem(path)
            if number := _NUMBER.fullmatch(path):
                normalizer = _normalize_number
                key = number[1]
            elif self._is_nested and "/" not in path:
                normalizer = _normalize_basename
            image_id = self._get_lookup_table(normalizer).get(key)
            if image_id is None:
                continue
            if normalizer is _normalize_stem or self._is_nested or "/" not in image_id:
                return None if image_id in excluded_ids else image_id
        return None

    def _get_lookup_table(self, normalizer: _Normalizer) -> dict[str, str]:
        """Return the image IDs by their normalized form, building the table on first use."""
        if normalizer not in self._lookup_tables:
            self._lookup_tables[normalizer] = _index_image_ids(self.image_ids, normalizer)
        return self._lookup_tables[normalizer]


class TableMatcher(ImageMatcher):
    """An `ImageMatcher` whose `image_ids` has only those of `images` that the names could match.

    A call that has an inexact name takes one pass over `images`.
    """

    def __init__(self, url: str, images: ImageTable) -> None:
        super().__init__(url, ())
        self._images = images

    def _list_all_ids(self) -> Iterable[str]:
        for batch in self._images.read_batches(["image_id"]):
            yield from batch["image_id"].to_list()

    def _load_candidates(self, names: Sequence[str]) -> None:
        name_series = pl.Series(names, dtype=pl.String)
        is_exact = self._images.find_rows(name_series)["index"].is_not_null()
        self.image_ids = set(compress(names, is_exact))
        self._lookup_tables.clear()
        paths = [
            path for name in name_series.filter(~is_exact) for path in self._list_spellings(name)
        ]
        keys = set(map(_normalize_number, paths))
        keys.update(number[1] for path in paths if (number := _NUMBER.fullmatch(path)))
        if keys:
            key_frame = pl.DataFrame({"key": list(keys)})
            for batch in self._images.read_batches(["image_id"]):
                batch = batch.with_columns(key=_normalize_numbers(batch["image_id"]))
                self.image_ids.update(batch.join(key_frame, on="key", how="semi")["image_id"])


def _index_image_ids(image_ids: Iterable[str], normalizer: _Normalizer) -> dict[str, str]:
    lookup_table: dict[str, str] = {}
    for image_id in image_ids:
        key = normalizer(image_id)
        lookup_table[key] = _AMBIGUOUS if key in lookup_table else image_id
    return lookup_table
