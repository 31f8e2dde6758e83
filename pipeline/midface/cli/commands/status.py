"""`midface status`: print the state of a store's partitions."""

import json
from dataclasses import asdict

from midface.cli.options import JobArgument, JsonFlag, PathOptions, VerboseFlag
from midface.execution.imports import freeze_new_objects


def show_store_status(
    job_path: JobArgument,
    /,
    *,
    paths: PathOptions = PathOptions(),
    check: bool = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> int:
    """Show each partition as complete, partial, stale, missing or unused.

    Args:
        check: Verify every file, and exit with code 1 if one is damaged or missing.
    """
    from midface.cli.job_settings import load_job_argument

    job = load_job_argument(job_path, paths)

    with freeze_new_objects():
        from midface.cli.display.partitions import print_status
        from midface.workflow.status import get_status

    status = get_status(job, check=check)
    if as_json:
        print(json.dumps(asdict(status), indent=2))
    else:
        print_status(status)
    return 1 if check and (status.damaged or status.missing) else 0
