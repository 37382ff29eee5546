"""A saved model or a bundle behind HTTP routes. Needs the `serve` extra."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from mlx.base.errors import listing, require
from mlx.base.limits import Limits
from mlx.base.version import __version__
from mlx.serving.batching import Batcher
from mlx.serving.bodies import SMALL_BODY, body_class, parse_body, placed_rows, read_body
from mlx.serving.monitoring import Monitor, Timing
from mlx.serving.of_bundle import ServedBundle
from mlx.serving.problems import Problem, answer_problems
from mlx.serving.served import Served

if TYPE_CHECKING:
    from mlx.model import Model

__all__ = ["Limits", "create_app"]


class Line(BaseModel):
    labels: list[str]
    review: list[str] = Field([], description="Present only with decision=review: the labels for a person to decide.")
    scores: dict[str, float]
    warnings: list[str] = Field([], description="Present only if the row has a value that training never saw.")


class Predictions(BaseModel):
    predictions: list[Line]
    model: str = Field(description="The id of the model that answered.")


def create_app(model: "Model | str | Path", limits: Limits | None = None) -> FastAPI:
    """Return the ASGI application that `mlx serve` runs, for a model or for the folder of a bundle."""
    served, limits = _served(model), limits or Limits()
    sizes = listing(f"{value:,} {name.replace('_', ' ')}" for name, value in vars(limits).items())
    app = FastAPIOffline(title="mlx", version=__version__, description=f"The limits are {sizes}.", redoc_url=None)
    answer_problems(app)
    app.add_middleware(Timing, monitor=(monitor := Monitor(served)))
    batcher, body_type = Batcher(served, limits, monitor), body_class(served)

    def documented(content_type: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {
            "response_model": Predictions,
            "responses": {status: {"model": Problem} for status in (413, 422, 503)},
            "openapi_extra": {"requestBody": {"required": True, "content": {content_type: {"schema": schema}}}},
        }

    @app.post("/predict", **documented("application/json", body_type.model_json_schema()))
    async def predict(request: Request) -> Response:
        """Each row's labels and probabilities, in the order of `inputs`."""
        batcher.refuse_if_full()
        content = await read_body(request, limits)
        parsing = (content, request.headers.get("content-type", ""), body_type, served, limits)
        # A large body is parsed on a thread, but not the model's, so that a refusal does not wait for other requests.
        body = parse_body(*parsing) if len(content) <= SMALL_BODY else await run_in_threadpool(parse_body, *parsing)
        rows, given = placed_rows(body.inputs, limits), body.given
        require(
            given is None or len(given) == len(rows), f"given must have an entry for each of the {len(rows):,} inputs"
        )
        reply = await batcher.answer(rows, body.top, len(content), given)
        return Response(reply, media_type="application/json")

    if served.takes_files:

        @app.post(
            f"/predict/{served.kind}", **documented("application/octet-stream", {"type": "string", "format": "binary"})
        )
        async def predict_file(request: Request, top: Annotated[int | None, Query(ge=0)] = None) -> Response:
            """The same for one input, whose file is the whole body."""
            batcher.refuse_if_full()
            content = await read_body(request, limits)
            return Response(
                await batcher.answer({"the body": content}, top, len(content)), media_type="application/json"
            )

    @app.get("/labels")
    async def labels() -> dict[str, list[str]]:
        """The label names, in the model's order."""
        return {"labels": served.labels}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """That the server is up, which model it has, what kind of input that takes, and its limits."""
        return {"status": "ok", "model": served.id, "kind": served.kind, "limits": vars(limits)}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Latency, batch sizes and how often each label is given, for Prometheus."""
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _served(model: "Model | str | Path") -> Served:
    if isinstance(model, str | Path):
        return ServedBundle(Path(model).expanduser())
    from mlx.serving.of_model import ServedModel

    return ServedModel(model)
