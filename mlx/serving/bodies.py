"""From a request's body to its rows."""

import asyncio
import json
from typing import Any

import numpy as np
import starlette.requests
from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, create_model

from mlx.base.errors import MlxError, require
from mlx.base.limits import Limits, TooLarge
from mlx.serving.problems import BODY_ADVICE
from mlx.serving.served import Served

SMALL_BODY = 2000  # In bytes. It cannot hold enough values to matter.
_STALL_SECONDS = 30
_SPARE_VALUES = 2_000  # In each row, beside the model's columns: for lists of names, and for keys that it does not use.
_SHARE_AS_JSON = 0.25  # Of the limit on samples. Parsing more would stall the server for seconds.
_LONGEST_KEY = 1_000
_BYTES_AT_ONCE = 1 << 20
_GIVEN = "For each input, the labels that are already known: a list of those that hold, or {name: 0 or 1}."


def body_class(served: Served) -> type[BaseModel]:
    """Return the type of /predict's body for a model's inputs, with an example for the OpenAPI page."""
    item, description, example = served.row
    return create_model(
        "Rows",
        __config__=ConfigDict(extra="forbid", strict=True),
        inputs=(list[item], Field(min_length=1, description=description, examples=[[example]])),  # type: ignore[valid-type]
        top=(int | None, Field(None, ge=0, description="Return only this many of the highest scores.", examples=[5])),
        given=(
            list[list[str] | dict[str, float | bool | None] | None] | None,
            Field(None, description=_GIVEN, examples=[[[]]]),
        ),
    )


async def read_body(request: starlette.requests.Request, limits: Limits) -> bytes:
    """Return the body, refusing it as soon as it is known to be past the limit, or once the client stalls."""
    most, declared = int(limits.megabytes * 1e6), request.headers.get("content-length", "")
    too_large = TooLarge(f"Content Too Large: the body is past the limit of {limits.megabytes:g} MB")
    if declared.isdecimal() and int(declared) > most:
        raise too_large
    content, chunks = bytearray(), request.stream()
    try:
        async with asyncio.timeout(_STALL_SECONDS) as deadline:
            async for chunk in chunks:
                if len(content) + len(chunk) > most:
                    raise too_large
                content += chunk
                if len(content) > SMALL_BODY:
                    deadline.reschedule(asyncio.get_running_loop().time() + _STALL_SECONDS)
    except TimeoutError:
        problem = f"nothing of the body came for {_STALL_SECONDS:g} seconds"
        raise HTTPException(408, problem, {"Connection": "close"}) from None
    return bytes(content)


def parse_body(content: bytes, content_type: str, body_type: type[BaseModel], served: Served, limits: Limits) -> Any:
    """Return the validated body. A large one's values are counted first, since parsing millions would stall."""
    require("json" in content_type.lower(), f"the body is not declared as JSON; {BODY_ADVICE}")
    if len(content) > SMALL_BODY:
        keys, rows, values, unclosed = _count_values(content)
        require(not unclosed, f"the body is not valid JSON (its brackets do not match); {BODY_ADVICE}")
        require(keys <= len(body_type.model_fields) + 8, f"the body has {keys:,} keys or items; {BODY_ADVICE}")
        if rows > 2 * limits.rows:  # Half of them may be the entries of `given`.
            _check_rows(rows, limits)
        of_series = int(limits.megasamples * 1e6 * _SHARE_AS_JSON) * served.has_series
        if values > (most := limits.rows * (2 * served.columns + _SPARE_VALUES) + of_series):
            raise TooLarge(f"the body has {values:,} values, past the limit of {most:,} for this model")
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise MlxError(f"the body is not valid JSON ({str(error)[:200]}); {BODY_ADVICE}") from None
    return body_type.model_validate(parsed)


def _count_values(content: bytes) -> tuple[int, int, int, int]:
    """Count a JSON text's entries at the top level, one level down and in all, and its unclosed brackets."""
    text = np.frombuffer(content.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    keys, rows, values, quotes, depth = 1, 1, 1, 0, 0
    for start in range(0, len(text), _BYTES_AT_ONCE):
        part = text[start : start + _BYTES_AT_ONCE]
        quotes_so_far = quotes + np.cumsum(part == ord('"'), dtype=np.int32)
        marks, quotes = part[quotes_so_far % 2 == 0], int(quotes_so_far[-1])
        opens, commas = (marks == ord("[")) | (marks == ord("{")), marks == ord(",")
        steps = opens.astype(np.int32) - ((marks == ord("]")) | (marks == ord("}")))
        depths, depth = (depth + np.cumsum(steps))[commas], depth + int(steps.sum())
        keys, rows = keys + int((depths <= 1).sum()), rows + int((depths == 2).sum())
        values += len(depths) + int(opens.sum())
    return keys, rows, values, depth


def _check_rows(rows: int, limits: Limits) -> None:
    if rows > limits.rows:
        raise TooLarge(f"inputs has {rows:,} rows, past the limit of {limits.rows:,}")


def placed_rows(rows: list[Any], limits: Limits) -> dict[str, Any]:
    """Return each row under its place in the request."""
    _check_rows(len(rows), limits)
    placed = {f"inputs[{index}]": row for index, row in enumerate(rows)}
    for place, row in placed.items():
        if isinstance(row, dict) and any(len(key) > _LONGEST_KEY for key in row):
            raise TooLarge(f"{place}: has a key of more than {_LONGEST_KEY:,} characters")
    return placed
