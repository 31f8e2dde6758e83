"""Tasks and a worker for the executors' tests. They import quickly in a Ray worker."""

import time
from dataclasses import dataclass

from midface.errors import JobError
from midface.execution.executor import TaskResult


@dataclass(frozen=True)
class SquareTask:
    number: int
    delay_seconds: float = 0

    def describe(self):
        return {"dataset": "a/b $(c)", "shard": self.number}


def create_square_worker(context):
    def square_number(task):
        time.sleep(task.delay_seconds)
        if task.number < 0:
            raise JobError(f"{task.number} is negative")
        return TaskResult(task.number**2, metrics={"val_accuracy": task.number / 10})

    return square_number
