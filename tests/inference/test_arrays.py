import numpy as np
import pyarrow as pa
import pytest

from midface.inference.arrays import (
    create_optional_array,
    create_string_array,
    create_vector_array,
)


@pytest.mark.parametrize("values", [[], [None], [1, None, 0] * 5])
def test_optional_numbers_equal_those_of_pyarrow(values):
    assert create_optional_array(values, np.int32) == pa.array(values, pa.int32())


@pytest.mark.parametrize("values", [[], [""], ["a.jpg", "", "Zoë/顔.png"]])
def test_strings_equal_those_of_pyarrow(values):
    assert create_string_array(values) == pa.array(values, pa.string())


@pytest.mark.parametrize("rows", [[], [None], [[1, 2]], [None, [1, 2], None, [3, 4]]])
def test_vectors_equal_those_of_pyarrow(rows):
    vectors = np.asfortranarray(np.float32([row for row in rows if row]).reshape(-1, 2))
    actual = create_vector_array(vectors, np.array([bool(row) for row in rows], bool))
    assert actual == pa.array(rows, pa.list_(pa.float32(), 2))
