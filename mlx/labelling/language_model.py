"""A server that speaks OpenAI's chat completions. Needs the `llm` extra."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mlx.base.errors import MlxError, first_line, require, require_extra
from mlx.labelling.prompts import Message, answer_format

_ATTEMPTS, _FIRST_PAUSE, _LONGEST_PAUSE, _SECONDS_TO_ANSWER = 7, 0.5, 600, 300
_ATTEMPTS_TO_CONNECT = 3


@dataclass(frozen=True)
class LlmOptions:
    """The `llm.*` settings, which configs/label.yaml describes."""

    url: str | None = None
    model: str | None = None
    key_variable: str = "OPENAI_API_KEY"
    max_rows: int = 2000
    concurrency: int = 8
    examples: int = 4
    shortlist: int = 60
    max_characters: int = 4000

    def check(self) -> None:
        address = urlsplit(self.url or "")
        example = "as in llm.url=http://localhost:8000/v1; there is no default, so rows go only where you send them"
        require(address.scheme in ("http", "https") and address.hostname, f"name the server with llm.url=, {example}")
        require(not (address.username or address.query), f"llm.url must hold no key; put it in {self.key_variable}")
        require(self.model, "name the language model with llm.model=")
        for name in ("max_rows", "concurrency", "shortlist", "max_characters"):
            require(getattr(self, name) > 0, f"llm.{name} must be positive")
        require(self.examples >= 0, "llm.examples must not be negative")


class Reply(NamedTuple):
    """`tokens` is the answer's `logprobs.content`, if the server gave it."""

    text: str
    tokens: list[dict[str, Any]]


class Refused(MlxError):
    """The server will not answer for one row, as when it is too long."""


class LanguageModel:
    """Asks from several threads. When the server asks one of them to wait, all do."""

    def __init__(self, options: LlmOptions) -> None:
        require_extra("llm", "openai", user="mlx label")
        import openai

        self.options, self.key = options, os.environ.get(options.key_variable, "").strip()
        self.client = openai.OpenAI(
            base_url=options.url,
            api_key=self.key or "none",
            max_retries=0,
            timeout=_SECONDS_TO_ANSWER,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        # Not every server knows each of these. They are given up in turn, until the first answer comes.
        self.wishes = ["logprobs", "response_format", "max_tokens", "temperature"]
        self.has_answered, self.not_before, self.stopped = False, 0.0, threading.Event()

    def close(self) -> None:
        self.client.close()

    def ask(self, messages: list[Message], offered: list[str]) -> Reply:
        import openai

        for attempt in range(_ATTEMPTS):
            while (pause := self.not_before - time.monotonic()) > 0 and not self.stopped.wait(pause):
                pass
            require(not self.stopped.is_set(), "stopped")
            try:
                return self._settled_reply(messages, offered)
            except openai.APIStatusError as error:
                status, problem = error.status_code, self._described(error)
                if status in (400, 413, 422):
                    raise Refused(problem) from None
                advice = {401: f"; put the key in {self.options.key_variable}", 404: "; check llm.url and llm.model"}
                is_passing = (status in (408, 409, 429) or status >= 500) and error.code != "insufficient_quota"
                require(is_passing, problem + advice.get(status, ""))
                pause = _seconds_to_wait(error.response.headers) or _FIRST_PAUSE * 2**attempt
                require(pause <= _LONGEST_PAUSE, f"{problem}; it asks to wait for {pause:,.0f} seconds")
            except openai.APIConnectionError as error:
                problem, pause = (
                    f"{self.options.url}: {first_line(error.__cause__ or error)}",
                    _FIRST_PAUSE * 2**attempt,
                )
                require(self.has_answered or attempt + 1 < _ATTEMPTS_TO_CONNECT, f"cannot reach {problem}")
            self.not_before = max(self.not_before, time.monotonic() + pause)
        raise MlxError(f"{problem}, in {_ATTEMPTS} attempts")

    def _settled_reply(self, messages: list[Message], offered: list[str]) -> Reply:
        import openai

        wishes = self.wishes
        while True:
            try:
                reply = self._reply(messages, offered, wishes)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if self.has_answered or not wishes:
                    raise
                unknown = next((wish for wish in wishes if wish in str(error)), wishes[0])
                wishes = [wish for wish in wishes if wish != unknown]
            else:
                self.wishes, self.has_answered = wishes, True
                return reply

    def _reply(self, messages: list[Message], offered: list[str], wishes: list[str]) -> Reply:
        wished: dict[str, dict[str, Any]] = {
            "logprobs": {"logprobs": True, "top_logprobs": 5},
            "response_format": {"response_format": answer_format(offered)},
            "max_tokens": {"max_tokens": min(64 + sum(len(name) // 2 + 3 for name in offered), 1024)},
            "temperature": {"temperature": 0},
        }
        body: dict[str, Any] = {name: value for wish in wishes for name, value in wished[wish].items()}
        create: Any = self.client.chat.completions.with_raw_response.create
        response = create(model=self.options.model, messages=messages, **body).http_response
        try:
            choice = response.json()["choices"][0]
            return Reply(
                str(choice["message"].get("content") or ""), (choice.get("logprobs") or {}).get("content") or []
            )
        except (ValueError, KeyError, IndexError, TypeError, AttributeError):
            if self.has_answered:
                raise Refused("the server's answer is no chat completion") from None
            raise MlxError(
                f"{self.options.url}: its answer is no chat completion; the URL usually ends in /v1"
            ) from None

    def _described(self, error: Any) -> str:
        """Some servers repeat the key in their message."""
        body = error.body
        text = " ".join(str(body.get("message", body) if isinstance(body, dict) else body or "").split())
        text = text.replace(self.key, "…") if self.key else text
        return f"{self.options.url} answered {error.status_code}: {text[:200]}"


def _seconds_to_wait(headers: Any) -> float:
    """`Retry-After` is a number of seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(float(value), 0)
    with suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return 0
