"""A saved model behind HTTP routes. Needs the `serve` extra."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from mlx import __version__
from mlx.datasets import Inputs
from mlx.datasets.limits import Limits, TooLarge
from mlx.datasets.modalities import modality
from mlx.errors import MlxError
from mlx.model import Model
from mlx.serving.bodies import body_class, inputs_of, read_rows

__all__ = ["Limits", "create_app"]


class Line(BaseModel):
    labels: list[str]
    scores: dict[str, float]


class Predictions(BaseModel):
    predictions: list[Line]


class Problem(BaseModel):
    detail: str


def create_app(model: Model, limits: Limits | None = None) -> FastAPI:
    limits = limits or Limits()
    sizes = f"{limits.rows:,} rows, {limits.megabytes:g} MB and {limits.megapixels:g} megapixels of images"
    description = f"One request holds at most {sizes}."
    app = FastAPIOffline(title="mlx", version=__version__, description=description, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=int(limits.megabytes * 1e6))
    app.add_exception_handler(MlxError, _refusal)
    app.add_exception_handler(RequestValidationError, _refusal)
    # One thread, since tokenizers cannot be shared, and so that /health answers while the model works.
    worker, body_type = ThreadPoolExecutor(1), body_class(model.schema)
    documented: dict[str, Any] = {"response_model": Predictions, "responses": {422: {"model": Problem}}}

    async def answer(read: Callable[[], Inputs], top: int | None) -> JSONResponse:
        def work() -> JSONResponse:
            return JSONResponse({"predictions": list(model.lines(read(), top))})

        return await asyncio.get_running_loop().run_in_executor(worker, work)

    @app.post("/predict", **documented)
    async def predict(body: body_type) -> JSONResponse:  # type: ignore[valid-type]
        """Each row's labels and probabilities, in the order of `inputs`."""
        given: Any = body
        return await answer(lambda: inputs_of(given.inputs, model, limits), given.top)

    if modality(model.schema.kind).is_file_in_request:
        raw = {
            "required": True,
            "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
        }

        @app.post(f"/predict/{model.schema.kind}", openapi_extra={"requestBody": raw}, **documented)
        async def predict_file(request: Request, top: Annotated[int | None, Query(ge=0)] = None) -> JSONResponse:
            """The same for one input, whose file is the whole body."""
            content = await request.body()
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


async def _refusal(request: Request, error: Exception) -> JSONResponse:
    """One line that names the cause. FastAPI's own answer would send the whole input back."""
    message = str(error) if isinstance(error, MlxError) else ""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])[1:]
        message = f"{place}: {first['msg']}"
        if first["loc"] == ("body",) or first["type"] == "json_invalid":
            message += '; send {"inputs": [...]} with Content-Type: application/json'
    detail = message[:2000].encode(errors="backslashreplace").decode()
    return JSONResponse({"detail": detail}, 413 if isinstance(error, TooLarge) else 422)
