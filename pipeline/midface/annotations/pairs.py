"""Read LFW's list of pairs: NAME N1 N2 for one person, and NAME1 N1 NAME2 N2 for two."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from midface.annotations.formats.compression import read_decompressed
from midface.errors import InputError
from midface.io.locations import Location
from midface.io.text import decode_text, fold_text

FOLD_COUNT = 10
_MAX_PAIRS_FILE_BYTES = 2**28
_MAX_QUOTED_CHARACTERS = 80


@dataclass(frozen=True)
class Pairs:
    """Image pairs for face verification.

    Attributes:
        names: The two image paths of each pair, in LFW's layout "NAME/NAME_0001.jpg".
        is_same_person: `(pair_count,)`, whether both images show one person.
    """

    names: list[tuple[str, str]]
    is_same_person: NDArray[np.bool_]

    @property
    def folds(self) -> NDArray[np.int64]:
        """The `(pair_count,)` fold indices.

        Matched and mismatched pairs are each divided into ten consecutive blocks, which
        reproduces the official folds of pairs.txt.
        """
        folds = np.empty(len(self.is_same_person), np.int64)
        for mask in (self.is_same_person, ~self.is_same_person):
            folds[mask] = np.arange(mask.sum()) * FOLD_COUNT // mask.sum()
        return folds


def read_pairs(url: str) -> Pairs:
    """Read the pairs file at `url`.

    Raises:
        InputError: The file is missing, has a malformed line, contradicts the count in its
            header, or has fewer than FOLD_COUNT matched or mismatched pairs.
    """
    if Location(url).get_type() != "file":
        raise InputError(f"There is no pairs file at {url}. Correct the path.")
    lines = decode_text(url, read_decompressed(url, _MAX_PAIRS_FILE_BYTES)).splitlines()
    names: list[tuple[str, str]] = []
    is_same_person: list[bool] = []
    header_counts: list[int] = []
    for line_number, line in enumerate(lines, 1):
        cells = [cell.removesuffix(".0") for cell in re.findall(r'[^\s,;"]+', fold_text(line))]
        if not cells:
            continue
        fields = [cells[0], cells[1], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(fields) == 4 and fields[1].isdecimal() and fields[3].isdecimal():
            names.append((_format_image_path(*fields[:2]), _format_image_path(*fields[2:])))
            is_same_person.append(fields[0] == fields[2])
        elif not names and not any(map(str.isdecimal, cells)):
            continue  # A title, or the column names.
        elif not names and len(cells) <= 2 and all(map(str.isdecimal, cells)):
            header_counts = [int(cell) for cell in cells]
        else:
            raise InputError(
                f"{url}, line {line_number}: {line[:_MAX_QUOTED_CHARACTERS]!r} is no pair. "
                "Write NAME N1 N2, or NAME1 N1 NAME2 N2."
            )
    if header_counts:
        # The header holds the number of folds, if any, and of each kind of pair in a fold.
        declared_count = 2 * int(np.prod(header_counts))
        if declared_count != len(names):
            raise InputError(
                f"{url} has {len(names):,} pairs, and its first line promises {declared_count:,}. "
                "Download the complete file, or remove that line."
            )
    matched_count = sum(is_same_person)
    if min(matched_count, len(names) - matched_count) < FOLD_COUNT:
        raise InputError(
            f"{url} needs at least {FOLD_COUNT} pairs of each kind, for {FOLD_COUNT} folds."
        )
    return Pairs(names, np.array(is_same_person))


def _format_image_path(person: str, image_number: str) -> str:
    return f"{person}/{person}_{int(image_number):04d}.jpg"
