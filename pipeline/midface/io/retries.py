"""Retry a storage operation after transient errors, with exponential backoff and jitter."""

import logging
import re
from collections.abc import Callable

from midface.io.storage_errors import (
    find_masked_error,
    is_transient_error,
    summarize_error,
    translate_storage_errors,
)

MAX_ATTEMPTS = 5
# The minimum waits are 0.1, 0.3, 0.9 and 2.7 s, and jitter adds up to 100% to each: 6 s on average
# in total. Tests set BASE_WAIT_SECONDS to 0.
BASE_WAIT_SECONDS = 0.1
_BACKOFF_FACTOR = 3

_logger = logging.getLogger(__name__)


def call_with_retries[T](operation: Callable[[], T], url: str) -> T:
    """Call `operation`, up to MAX_ATTEMPTS times while it raises transient errors.

    Programming errors, JobErrors and errors about the path, such as FileNotFoundError, propagate
    at once and unchanged.

    Args:
        operation: A storage operation that is safe to repeat.
        url: The path or URL that `operation` accesses, for messages.

    Returns:
        The result of `operation`.

    Raises:
        StorageError: A permanent storage error occurred, or the last attempt failed. Its
            `__cause__` is the original exception.
    """
    # Every image read passes through here, so the first attempt bypasses tenacity.
    try:
        return _call_unmasked(operation)
    except Exception as error:
        with translate_storage_errors(url):
            if not is_transient_error(error):
                raise
            return _retry_operation(operation, url, error)


def _call_unmasked[T](operation: Callable[[], T]) -> T:
    try:
        return operation()
    except OSError as error:
        if (masked_error := find_masked_error(error)) is None:
            raise
    raise masked_error


def _retry_operation[T](operation: Callable[[], T], url: str, first_error: Exception) -> T:
    import tenacity

    unreported_errors = [first_error]

    def run_attempt() -> T:
        # Replaying the first failure lets tenacity count it and wait after it.
        if unreported_errors:
            raise unreported_errors.pop()
        return _call_unmasked(operation)

    def log_retry(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            _logger.info(
                "Attempt %d of %d at %s failed with %s. Retrying in %.1f s.",
                state.attempt_number,
                MAX_ATTEMPTS,
                _redact_url(url),
                summarize_error(error),
                state.upcoming_sleep,
            )

    backoff = tenacity.wait_exponential(BASE_WAIT_SECONDS, exp_base=_BACKOFF_FACTOR)
    jitter = tenacity.wait_random_exponential(BASE_WAIT_SECONDS, exp_base=_BACKOFF_FACTOR)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient_error),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=backoff + jitter,
        before_sleep=log_retry,
        reraise=True,
    )
    return retrying(run_attempt)


def _redact_url(url: str) -> str:
    """Remove the query and the user information from `url`. Either may be a credential."""
    if "://" not in url:
        return url
    return re.sub(r"://[^/]*@", "://", url.partition("?")[0])
