"""Keep what was read from a shard file in the user's cache directory, until the file changes."""

import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from platformdirs import user_cache_path

from midface.io.atomic import open_atomic
from midface.io.hashing import compute_fingerprint
from midface.sources.shards.files import ShardFile

_FORMAT_VERSION = 1


def read_cached_table(shard: ShardFile, key: object) -> pa.Table | None:
    """Return the table that was cached for `shard` under `key`, or None if it is not intact."""
    with suppress(OSError, pa.ArrowException):
        content = _get_path(shard, key).read_bytes()
        return pa.ipc.open_file(content).read_all()
    return None


def write_cached_table(shard: ShardFile, key: object, table: pa.Table) -> bool:
    """Cache `table`, and drop those of other versions. Return False if it could not be cached."""
    if shard.version.endswith(":"):  # The storage gives no tag, so a change could go unnoticed.
        return False
    path = _get_path(shard, key)
    with suppress(OSError):
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for directory in set(path.parent.parent.iterdir()) - {path.parent}:
            shutil.rmtree(directory)
        options = pa.ipc.IpcWriteOptions(compression="zstd", unify_dictionaries=True)
        with (
            open_atomic(path) as stream,
            pa.ipc.new_file(stream, table.schema, options=options) as writer,
        ):
            writer.write_table(table)
        return True
    return False


def delete_cached_tables(shard: ShardFile) -> None:
    """Forget `shard`, whose contents have changed although its version has not."""
    shutil.rmtree(_get_path(shard, None).parent, ignore_errors=True)


def _get_path(shard: ShardFile, key: object) -> Path:
    directory = user_cache_path("midface") / "shards" / compute_fingerprint(shard.location.url)
    version = compute_fingerprint(shard.version, _FORMAT_VERSION)
    return directory / version / f"{compute_fingerprint(key)}.arrow"
