"""Read the splits that the names of shard files and directories give."""

import re
from collections.abc import Iterable

from midface.annotations.split_columns import SPLIT_BY_WORD
from midface.sources.shards.files import is_shard_name

_WORD = "|".join(SPLIT_BY_WORD)
_SHARD_WORD = re.compile(f"(?<![a-z])({_WORD})(?![a-z])")
# A directory's name has nothing else, because "Val_Kilmer" is a person.
_FILLER = r"(?:[\W\d_]|split|set|data|images|shards|of)*"
_DIRECTORY_NAME = re.compile(f"{_FILLER}({_WORD}){_FILLER}")


def find_split(path: str) -> str | None:
    """Return the split that the relative `path` of a shard file or an image names, if any.

    "train-00000-of-00002.parquet", "celeba_train_01.tar", "train/000.tar" and "train/cat/1.jpg"
    all give "train". A file with two splits in its name, such as "train_val.tar", has none.
    """
    *directories, file_name = path.lower().split("/")
    if is_shard_name(file_name) and (words := _SHARD_WORD.findall(file_name)):
        splits = {SPLIT_BY_WORD[word] for word in words}
        return splits.pop() if len(splits) == 1 else None
    matches = filter(None, map(_DIRECTORY_NAME.fullmatch, directories))
    return next((SPLIT_BY_WORD[match[1]] for match in matches), None)


def find_splits_of_paths(paths: Iterable[str]) -> dict[str, str | None] | None:
    """Return the split of each of `paths`, or None if they name no split but train.

    Hugging Face calls a dataset that is not divided "train".
    """
    splits = {path: find_split(path) for path in paths}
    return splits if set(splits.values()) - {"train", None} else None
