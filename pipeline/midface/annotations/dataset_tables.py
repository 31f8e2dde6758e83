"""Read a dataset's annotation tables, each from its own file or from among the images."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from midface.annotations.raw_table import RawTable
from midface.annotations.shard_tables import read_source_table
from midface.annotations.table_files import read_table
from midface.config.job import ImageSetSettings
from midface.sources.container import ContainerSource


@dataclass(frozen=True)
class DatasetTables:
    """The tables that `settings` names. `source` is the dataset's images."""

    settings: ImageSetSettings
    source: ContainerSource

    def is_in_source(self, key: str) -> bool:
        """Return whether the job key `key`, such as "labels", names the location of the images."""
        url = self.settings.get_table_paths().get(key, "")
        return bool(url.rstrip("/") == self.settings.images.rstrip("/"))

    def read_table(self, key: str, declared_columns: Collection[str] = ()) -> RawTable:
        """Return the table of the job key `key`. See `read_table` for `declared_columns`."""
        if self.is_in_source(key):
            return self._source_table
        urls = self.settings.get_table_paths()
        labels_url = urls.get("labels") if key == "splits" else None
        return read_table(urls[key], labels_url, declared_columns)

    @cached_property
    def _source_table(self) -> RawTable:
        """The images' own table, without empty columns such as img2dataset's `error_message`."""
        table = read_source_table(self.source)
        indices = [index for index, cells in enumerate(table.columns) if cells.count()]
        return replace(
            table,
            header=table.header and [table.header[index] for index in indices],
            columns=[table.columns[index] for index in indices],
            image_index=0,
        )
