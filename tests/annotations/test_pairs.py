import gzip

import numpy as np
import pytest

from midface.annotations.pairs import read_pairs
from midface.errors import InputError

FOLD_LINES = ["Ann_Lee\t1\t2", "Bo\t3\t12", "Ann_Lee\t1\tBo\t3", "Bo\t1\tCy\t1"]
PAIRS_TEXT = "\n".join(["10\t2", *FOLD_LINES * 10])


@pytest.mark.parametrize(
    "text",
    [
        PAIRS_TEXT,
        "\ufeff" + PAIRS_TEXT.replace("\n", "\r\n\r\n"),
        "name,imagenum1,imagenum2,\n" + ",\n".join(FOLD_LINES * 10).replace("\t", ","),
        PAIRS_TEXT.replace("Ann_Lee", "Ann_\u200bLee\u00a0"),
    ],
    ids=["text", "bom_and_blank_lines", "csv", "invisible_characters"],
)
def test_pairs_are_read_into_their_official_folds(tmp_path, text):
    (tmp_path / "pairs").write_text(text)
    pairs = read_pairs(str(tmp_path / "pairs"))
    assert pairs.names[1:3] == [
        ("Bo/Bo_0003.jpg", "Bo/Bo_0012.jpg"),
        ("Ann_Lee/Ann_Lee_0001.jpg", "Bo/Bo_0003.jpg"),
    ]
    assert pairs.is_same_person.tolist() == [True, True, False, False] * 10
    assert pairs.folds.tolist() == np.arange(10).repeat(4).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAIRS_TEXT.rpartition("\n")[0], "promises 40"),
        (PAIRS_TEXT + "\nBo 1", "line 42"),
        ("", "at least 10"),
    ],
    ids=["missing_pair", "incomplete_pair", "empty"],
)
def test_invalid_pairs_file_is_rejected(tmp_path, text, message):
    (tmp_path / "pairs").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pairs(str(tmp_path / "pairs"))


def test_compressed_pairs_file_is_read(tmp_path):
    (tmp_path / "pairs.txt.gz").write_bytes(gzip.compress(PAIRS_TEXT.encode()))
    assert len(read_pairs(str(tmp_path / "pairs.txt.gz")).names) == 40
