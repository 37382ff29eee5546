"""The figures of /metrics, for Prometheus. They hold counts, and no value from a request."""

import time
from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Histogram, Info
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlx.serving.served import Line, Served

_MOST_LABELS = 2000  # Each is a time series of its own. Further ones are counted together.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Monitor:
    def __init__(self, served: Served) -> None:
        self.registry = registry = CollectorRegistry()
        Info("mlx_model", "The model that is served.", registry=registry).info({"id": served.id})
        self.seconds = Histogram(
            "mlx_request_seconds", "Of predictions.", ["status"], registry=registry, buckets=_SECONDS
        )
        sizes = [2**power for power in range(9)]
        self.batches = Histogram("mlx_batch_rows", "The rows that ran together.", registry=registry, buckets=sizes)
        self.rows = Counter("mlx_rows", "The rows that were tagged.", registry=registry)
        fired = Counter("mlx_label_rows", "The rows that got a label.", ["label"], registry=registry)
        self.by_label = {name: fired.labels(name) for name in served.labels[:_MOST_LABELS]}
        self.others = fired.labels("(others)") if len(served.labels) > _MOST_LABELS else None

    def predicted(self, lines: list[Line]) -> None:
        self.batches.observe(len(lines))
        self.rows.inc(len(lines))
        for name, count in Tally(name for line in lines for name in line["labels"]).items():
            if counter := self.by_label.get(name, self.others):
                counter.inc(count)


class Timing:
    """Times each request for a prediction, by the status of its answer."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self.app, self.monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith("/predict"):
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, noting)
        finally:
            self.monitor.seconds.labels(status).observe(time.perf_counter() - started)
