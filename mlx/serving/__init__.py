"""A saved model behind HTTP routes. Needs the `serve` extra."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from mlx.base.errors import listing
from mlx.base.version import __version__
from mlx.datasets import Inputs
from mlx.datasets.limits import Limits
from mlx.datasets.modalities import modality
from mlx.model import Model
from mlx.serving.bodies import body_class, inputs_of, parse_body, read_body, read_rows
from mlx.serving.problems import Problem, answer_problems

__all__ = ["Limits", "create_app"]


class Line(BaseModel):
    labels: list[str]
    review: list[str] = Field([], description="Present only with decision=review: the labels for a person to decide.")
    scores: dict[str, float]
    warnings: list[str] = Field([], description="Present only if the row has a value that training never saw.")


class Predictions(BaseModel):
    predictions: list[Line]


def create_app(model: Model, limits: Limits | None = None) -> FastAPI:
    """Return the ASGI application that `mlx serve` runs."""
    limits = limits or Limits()
    sizes = listing(f"{value:,} {name}" for name, value in vars(limits).items())
    app = FastAPIOffline(
        title="mlx", version=__version__, description=f"One request holds at most {sizes}.", redoc_url=None
    )
    answer_problems(app)
    # One thread, since tokenizers cannot be shared, and so that /health answers while the model works.
    worker, body_type = ThreadPoolExecutor(1), body_class(model.schema)

    def documented(content_type: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {
            "response_model": Predictions,
            "responses": {status: {"model": Problem} for status in (413, 422)},
            "openapi_extra": {"requestBody": {"required": True, "content": {content_type: {"schema": schema}}}},
        }

    async def answer(read: Callable[[], Inputs], top: int | None) -> JSONResponse:
        def work() -> JSONResponse:
            lines = list(model.lines(inputs := read(), top))
            for row, warning in model.encoder.unseen_values(inputs):
                lines[row].setdefault("warnings", []).append(warning)
            return JSONResponse({"predictions": lines})

        return await asyncio.get_running_loop().run_in_executor(worker, work)

    @app.post("/predict", **documented("application/json", body_type.model_json_schema()))
    async def predict(request: Request) -> JSONResponse:
        """Each row's labels and probabilities, in the order of `inputs`."""
        content, content_type = await read_body(request, limits), request.headers.get("content-type", "")
        # Not on the model's thread, so that a refusal does not wait for other requests.
        body = await run_in_threadpool(parse_body, content, content_type, body_type, model.schema, limits)
        return await answer(lambda: inputs_of(body.inputs, model, limits), body.top)

    if modality(model.schema.kind).is_file_in_request:
        as_file = documented("application/octet-stream", {"type": "string", "format": "binary"})

        @app.post(f"/predict/{model.schema.kind}", **as_file)
        async def predict_file(request: Request, top: Annotated[int | None, Query(ge=0)] = None) -> JSONResponse:
            """The same for one input, whose file is the whole body."""
            content = await read_body(request, limits)
            return await answer(lambda: read_rows({"the body": content}, model, limits), top)

    @app.get("/labels")
    async def labels() -> dict[str, list[str]]:
        """The label names, in the model's order."""
        return {"labels": model.labels}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """That the server is up, what kind of input it takes, and its limits."""
        return {"status": "ok", "kind": model.schema.kind, "limits": vars(limits)}

    return app
