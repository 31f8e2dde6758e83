"""A part of a task that takes memory only while the task is sent or run."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Deferred[T]:
    """A value that `get` computes on every call. Pickling computes it, and sends the result."""

    get: Callable[[], T]

    def __reduce__(self) -> tuple[object, ...]:
        return _wrap_value, (self.get(),)


def _wrap_value[T](value: T) -> Deferred[T]:
    return Deferred(lambda: value)
