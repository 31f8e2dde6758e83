"""An actor on the driver's node that serves a pool's tasks and counts its workers' crashes."""

import asyncio
import pickle
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from midface.errors import JobError

_STOP_TIMEOUT_SECONDS = 10
# Each waiting worker takes a slot. At Ray's limit of 1,000, the driver could not answer any.
_MAX_CONCURRENCY = 1_000_000


class _CoordinatorActor:
    """Relays tasks as bytes, so that its process imports none of their libraries."""

    def __init__(self) -> None:
        self.requests = asyncio.Queue[int | None]()
        self.replies: dict[int, asyncio.Future[bytes]] = {}
        self.unfinished_counts = Counter[str]()

    async def get_task(self, task_index: int) -> bytes:
        if task_index not in self.replies:
            self.replies[task_index] = asyncio.Future()
            self.requests.put_nowait(task_index)
        return await asyncio.shield(self.replies[task_index])

    async def exchange_request(self, reply: tuple[int, bytes] | None) -> int | None:
        """Deliver the task that was last requested, and wait for the next request."""
        if reply:
            self.replies.pop(reply[0]).set_result(reply[1])
        return await self.requests.get()

    def wake_driver(self, _: None) -> None:
        self.requests.put_nowait(None)

    def reset_state(self, _: None) -> None:
        self.requests, self.replies = asyncio.Queue(), {}
        self.unfinished_counts.clear()

    def count_unfinished(self, key: str) -> int:
        return self.unfinished_counts[key]

    def enter_block(self, key: str) -> int:
        self.unfinished_counts[key] += 1
        return self.unfinished_counts[key] - 1

    def exit_block(self, key: str) -> None:
        del self.unfinished_counts[key]


@dataclass(frozen=True)
class Coordinator:
    """A picklable handle to the actor. It implements `CrashCounter`."""

    actor: Any

    @classmethod
    def start_actor(cls) -> Self:
        """Start the actor on the driver's node, so that it outlives any worker node."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        node_id = ray.get_runtime_context().get_node_id()
        actor_class: Any = ray.remote(_CoordinatorActor)
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
        actor_class = actor_class.options(
            num_cpus=0, scheduling_strategy=strategy, max_concurrency=_MAX_CONCURRENCY
        )
        return cls(actor_class.remote())

    def stop_actor(self) -> None:
        """Kill the actor."""
        import ray

        ray.kill(self.actor)

    @contextmanager
    def serve_tasks(self, tasks: Sequence[object]) -> Iterator[None]:
        """Reset the crash counts, and answer `fetch_task` for the duration of the block.

        A thread pickles each task when a worker asks for it, so that no process holds them all.
        """
        has_ended = threading.Event()

        def answer_requests() -> None:
            reply = None
            try:
                while not has_ended.is_set():
                    index = self._call_actor("exchange_request", reply)
                    reply = None if index is None else (index, _pickle_task(tasks[index]))
            except BaseException:
                if not has_ended.is_set():
                    self.stop_actor()  # The workers then fail, instead of waiting without limit.
                    raise

        self._call_actor("reset_state", None)
        thread = threading.Thread(target=answer_requests, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            self.actor.wake_driver.remote(None)
            thread.join(_STOP_TIMEOUT_SECONDS)

    def fetch_task(self, task_index: int) -> Any:
        """Return the task at `task_index`, or the JobError that creating it raised."""
        return pickle.loads(self._call_actor("get_task", task_index))

    def count_crashes(self, key: str) -> int:
        """Return how many processes in a row entered the block `key` and never left it."""
        return int(self._call_actor("count_unfinished", key))

    @contextmanager
    def track_block(self, key: str) -> Iterator[int]:
        """Record that this process is in the block `key`, and yield its earlier crash count."""
        crash_count = self._call_actor("enter_block", key)
        try:
            yield crash_count
        finally:
            self._call_actor("exit_block", key)

    def _call_actor(self, method: str, argument: object) -> Any:
        import ray

        return ray.get(getattr(self.actor, method).remote(argument))


def _pickle_task(task: object) -> bytes:
    from ray import cloudpickle

    try:
        return bytes(cloudpickle.dumps(task))
    except Exception as error:
        return pickle.dumps(JobError(f"The driver cannot create a task: {error!r}"))
