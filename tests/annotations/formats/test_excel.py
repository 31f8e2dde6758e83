import io

import pytest
import xlsxwriter

from midface.errors import InputError
from tests.annotations.frames import list_signs

TABLE = [["Image", "Hat", "Smile"], [1, True, " no"], [], ["002.jpg", 0, 1.0]]


def create_workbook(*worksheets, origin=(0, 0)):
    with xlsxwriter.Workbook(file := io.BytesIO()) as workbook:
        for rows in worksheets:
            worksheet = workbook.add_worksheet()
            for row_index, row in enumerate(rows):
                worksheet.write_row(origin[0] + row_index, origin[1], row)
    return file.getvalue()


@pytest.mark.parametrize(
    "labels",
    [
        create_workbook(TABLE),
        create_workbook([], [["My labels"], [], *TABLE], origin=(2, 1)),
        create_workbook([["Notes", "on these"]], TABLE),
    ],
    ids=["table only", "titled", "with notes"],
)
def test_table_is_found_in_the_workbook(build_dataset, labels):
    dataset = build_dataset(labels)
    assert dataset.attributes == ["Hat", "Smile"]
    assert list_signs(dataset) == [[1, -1], [-1, 1], None]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (create_workbook(TABLE, TABLE), "several worksheets .*: Sheet1, Sheet2"),
        (create_workbook([*TABLE, [3, "maybe", 1]], origin=(2, 1)), "row 7, column 'Hat'"),
        (create_workbook([]), "no rows"),
        (create_workbook(TABLE)[:900], "not a readable workbook"),
        (
            create_workbook([["a"], *[[]] * 200_000, [*[None] * 4000, "far"]]),
            "cells, and the limit",
        ),
    ],
    ids=["two tables", "invalid cell", "empty", "truncated", "far cell"],
)
def test_invalid_workbook_is_rejected_with_the_cause(build_dataset, labels, message):
    with pytest.raises(InputError, match=message):
        build_dataset(labels)
