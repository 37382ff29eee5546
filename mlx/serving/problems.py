"""Whatever goes wrong with a request, the answer is `{"detail": one line}`, and nothing but a bug is logged."""

import asyncio
from contextlib import suppress

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlx.base.errors import MlxError
from mlx.base.limits import TooLarge

BODY_ADVICE = 'send {"inputs": [...]} with Content-Type: application/json'


class Problem(BaseModel):
    detail: str


def answer_problems(app: FastAPI) -> None:
    for kind in (MlxError, RequestValidationError, ValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(_QuietShutdown)


async def _answer(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError | ValidationError):  # Their own text would send the whole input back.
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])[1:]
        return _problem(f"{place[:200]}: {first['msg']}" if place else f"the body: {first['msg']}; {BODY_ADVICE}", 422)
    if isinstance(error, MlxError):
        return _problem(str(error), 413 if isinstance(error, TooLarge) else 422)
    if isinstance(error, ClientDisconnect):
        return _problem("the connection was closed before the body was complete", 400)
    return _problem("the server failed on this request; its log has the cause", 500)


def _problem(message: str, status: int) -> JSONResponse:
    return JSONResponse({"detail": message[:2000].encode(errors="backslashreplace").decode()}, status)


class _QuietShutdown:
    """Answers 503 to a request that a shutdown cancels, for which uvicorn would log a traceback."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent: list[str] = []

        async def noting(message: Message) -> None:
            sent.append(message["type"])
            await send(message)

        try:
            await self.app(scope, receive, noting)
        except asyncio.CancelledError:
            if scope["type"] == "http" and not sent:
                with suppress(TimeoutError):
                    await asyncio.wait_for(_problem("the server is shutting down", 503)(scope, receive, send), 1)
