"""Running the requests that are waiting as one batch. None waits for company, so an idle server answers at once."""

import asyncio
import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException

from mlx.base.limits import Limits
from mlx.serving.monitoring import Monitor
from mlx.serving.served import Line, Part, Served

_ROWS_OF_A_BATCH, _BYTES_OF_A_BATCH = 128, 65_536  # The latter is about 16,000 tokens.
_BYTES_OF_A_FILE = 2_000  # An image or a recording counts as this, whatever its size.
_BODIES_WAITING = 8  # The queue's memory, in requests of the largest size.


@dataclass
class _Job:
    rows: dict[str, Any]
    top: int | None
    given: list[Any] | None
    size: int
    future: "asyncio.Future[bytes]"


class Batcher:
    """One thread does all the model's work, since tokenizers cannot be shared, and so that /health always answers."""

    def __init__(self, served: Served, limits: Limits, monitor: Monitor) -> None:
        self.served, self.limits, self.monitor = served, limits, monitor
        self.waiting: deque[_Job] = deque()
        self.lock, self.is_working, self.rows, self.size = threading.Lock(), False, 0, 0
        self.has_work = threading.Condition(self.lock)

    def refuse_if_full(self) -> None:
        if self.rows >= self.limits.waiting_rows or self.size >= _BODIES_WAITING * self.limits.megabytes * 1e6:
            raise HTTPException(503, "too many requests are waiting; try again shortly", {"Retry-After": "1"})

    async def answer(self, rows: dict[str, Any], top: int | None, size: int, given: list[Any] | None = None) -> bytes:
        """Return the body of the reply to a request of `size` bytes."""
        self.refuse_if_full()
        job = _Job(rows, top, given, size, asyncio.get_running_loop().create_future())
        with self.lock:
            self.waiting.append(job)
            self.rows, self.size = self.rows + len(rows), self.size + size
            if not self.is_working:
                self.is_working = True
                threading.Thread(target=self._work, daemon=True).start()
            self.has_work.notify()
        return await job.future

    def _work(self) -> None:
        while jobs := self._next_batch():
            outcomes = self._outcomes(jobs)
            for loop in {job.future.get_loop() for job in jobs}:
                own = [pair for pair in zip(jobs, outcomes, strict=True) if pair[0].future.get_loop() is loop]
                with suppress(RuntimeError):  # The server has stopped.
                    loop.call_soon_threadsafe(_deliver, own)

    def _next_batch(self) -> list[_Job]:
        """Wait for a request, and take those behind it that fit. The thread ends after a quiet minute."""
        jobs: list[_Job] = []
        rows = size = 0
        with self.lock:
            self.is_working = self.has_work.wait_for(lambda: bool(self.waiting), 60)
            while self.waiting:
                job = self.waiting[0]
                rows += len(job.rows)
                size += _BYTES_OF_A_FILE * len(job.rows) if self.served.takes_files else job.size
                if jobs and (rows > _ROWS_OF_A_BATCH or size > _BYTES_OF_A_BATCH):
                    break
                jobs.append(self.waiting.popleft())
                self.rows, self.size = self.rows - len(job.rows), self.size - job.size
        return jobs

    def _outcomes(self, jobs: list[_Job]) -> list[bytes | Exception]:
        """Each job's reply or its error. If the batch fails, its jobs run one by one, so that a bad one fails alone."""
        outcomes: dict[int, bytes | Exception] = {}
        parts = {}
        for index, job in enumerate(jobs):
            try:
                given = self.served.read_given(job.given) if job.given else [None] * len(job.rows)
                parts[index] = Part(self.served.read(job.rows, self.limits), job.top, given)
            except Exception as error:
                outcomes[index] = error
        batches = [list(parts)] if parts else []
        for batch in batches:
            try:
                replies = list(map(self._reply, answers := self.served.answer([parts[index] for index in batch])))
            except Exception as error:
                outcomes[batch[0]] = error
                batches += [[index] for index in batch if len(batch) > 1]
            else:
                outcomes |= zip(batch, replies, strict=True)
                self.monitor.predicted([line for lines in answers for line in lines])
        return [outcomes[index] for index in range(len(jobs))]

    def _reply(self, lines: list[Line]) -> bytes:
        return json.dumps(
            {"predictions": lines, "model": self.served.id}, allow_nan=False, separators=(",", ":")
        ).encode()


def _deliver(outcomes: list[tuple[_Job, bytes | Exception]]) -> None:
    for job, outcome in outcomes:
        if not job.future.done():
            job.future.set_exception(outcome) if isinstance(outcome, Exception) else job.future.set_result(outcome)
