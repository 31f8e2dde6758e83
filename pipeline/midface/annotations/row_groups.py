"""Reduce the rows of a table that describe one image or face to a single row."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from midface.annotations.raw_table import RawTable


@dataclass(frozen=True)
class RowGroups:
    """A division of a table's rows by the image, or the face, that they describe.

    Attributes:
        table: The table, for messages.
        image_ids: Each row's `image_id`. A row with a null one is in no group.
        first_rows: For each row, the index of the first row of its group.
    """

    table: RawTable
    image_ids: pl.Series
    first_rows: pl.Series

    @classmethod
    def from_image_ids(cls, table: RawTable, image_ids: pl.Series) -> Self:
        """Group the rows of `table` by their `image_ids`."""
        return cls(table, image_ids, _find_first_rows([image_ids]))

    def subdivide(self, keys: list[pl.Series]) -> "RowGroups":
        """Divide each group by the values of `keys`, which have one for each row."""
        return RowGroups(self.table, self.image_ids, _find_first_rows([self.first_rows, *keys]))

    def select_first_rows(self, columns: list[pl.Series], conflict_hint: str) -> pl.DataFrame:
        """Return `image_id` and `columns` for the first row of each group.

        Raises:
            InputError: A group's rows differ in a column. The message ends with `conflict_hint`.
        """
        is_first = self._mark_first_rows()
        other_rows = (self.image_ids.is_not_null() & ~is_first).arg_true()
        first_rows = self.first_rows.gather(other_rows)
        for values in columns:
            if not values.count():
                continue
            is_conflict = values.gather(other_rows).ne_missing(values.gather(first_rows))
            if is_conflict.any():
                row_index = other_rows[is_conflict.arg_true()[0]]
                first_number = self.table.row_numbers[self.first_rows[row_index]]
                message = (
                    f"{self.image_ids[row_index]!r} differs from its row {first_number} in its "
                    f"{values.name}. {conflict_hint}"
                )
                raise self.table.create_error(row_index, None, message)
        return pl.DataFrame([self.image_ids, *columns]).filter(is_first)

    def compute_positions(self) -> pl.Series:
        """Return the index of each row's group in the result of `select_first_rows`, or null."""
        positions = self._mark_first_rows().cum_sum().gather(self.first_rows) - 1
        return positions.set(self.image_ids.is_null(), None)

    def _mark_first_rows(self) -> pl.Series:
        row_indices = pl.int_range(len(self.first_rows), dtype=pl.UInt32, eager=True)
        return (self.first_rows == row_indices) & self.image_ids.is_not_null()


def _find_first_rows(keys: list[pl.Series]) -> pl.Series:
    frame = pl.DataFrame({str(index): values for index, values in enumerate(keys)})
    return frame.with_row_index("row").select(pl.col("row").min().over(frame.columns))["row"]
