"""Copy an object within an object store, and return only when the copy is complete."""

import asyncio
import errno
from typing import Any

from fsspec.asyn import sync

_AZURE_POLL_SECONDS = 0.2
_AZURE_COPY_TIMEOUT_SECONDS = 600


def copy_object(filesystem: Any, source_path: str, target_path: str) -> str | None:
    """Copy `source_path` to `target_path`, which are paths of the fsspec `filesystem`.

    Returns:
        The copy's ETag, if a response had it.

    Raises:
        FileNotFoundError: The source does not exist.
    """
    if "s3" in filesystem.protocol:
        return _copy_s3_object(filesystem, source_path, target_path)
    filesystem.cp_file(source_path, target_path)
    if "abfs" in filesystem.protocol:  # adlfs only starts the copy.
        arguments = _wait_for_azure_copy, filesystem, target_path
        sync(filesystem.loop, *arguments, timeout=_AZURE_COPY_TIMEOUT_SECONDS)
    return None


def _copy_s3_object(filesystem: Any, source_path: str, target_path: str) -> str:
    """Send one request. The `cp_file` of s3fs sends another for the size, and drops the ETag."""
    source_bucket, source_key, _ = filesystem.split_path(source_path)
    bucket, key, _ = filesystem.split_path(target_path)
    response = filesystem.call_s3(
        "copy_object",
        Bucket=bucket,
        Key=key,
        CopySource={"Bucket": source_bucket, "Key": source_key},
        **filesystem.req_kw,
    )
    filesystem.invalidate_cache(target_path)
    return str(response["CopyObjectResult"]["ETag"])


async def _wait_for_azure_copy(filesystem: Any, target_path: str) -> None:
    container, blob_name, _ = filesystem.split_path(target_path)
    blob = filesystem.service_client.get_blob_client(container, blob_name)
    while (copy := (await blob.get_blob_properties()).copy).status == "pending":
        await asyncio.sleep(_AZURE_POLL_SECONDS)
    if copy.status in ("failed", "aborted"):
        raise OSError(errno.EIO, f"The copy is {copy.status}: {copy.status_description}")
