"""Asking a language model about many rows, each only once however often the command is run."""

import hashlib
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mlx.base.errors import MlxError, UnreadableInput, require
from mlx.datasets import Inputs
from mlx.datasets.dataset import digests
from mlx.labelling.language_model import LanguageModel, Refused
from mlx.labelling.picks import Progress
from mlx.labelling.prompts import Prompt, chosen_labels, label_probabilities

log = logging.getLogger(__name__)

Answer = dict[str, Any]  # "labels", which is None for unknown; perhaps "scores", and the labels that were "asked".
UNKNOWN: Answer = {"labels": None}
_FIRST_ROWS_TRIED, _MOST_UNREADABLE = 3, 30


class Question(NamedTuple):
    key: str
    row: Inputs
    offered: list[str]


class AnswerCache:
    """A file with a line for each answer, under a hash of all that shaped it. It holds no row's text."""

    def __init__(self, path: Path, model: str, prompt: Prompt) -> None:
        self.path, self.lock = path, threading.Lock()
        examples = [(digests(row), labels) for row, labels in prompt.examples]
        self.context = ascii([model, list(prompt.space), prompt.space.descriptions, examples, prompt.characters])
        self.answers: dict[str, Answer] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):  # A kill may have cut a line short.
                self.answers.update([json.loads(line)])

    def key(self, digest: bytes) -> str:
        return hashlib.sha256(self.context.encode() + digest).hexdigest()[:32]

    def add(self, key: str, answer: Answer) -> None:
        with self.lock, self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, answer]))
            self.answers[key] = answer


def ask_all(
    questions: list[Question], prompt: Prompt, model: LanguageModel, cache: AnswerCache, progress: Progress
) -> None:
    """Put the answers into the cache. A row that the server refuses gets none, and is asked again by a later run."""
    refusals: list[MlxError] = []
    is_readable: list[bool] = []

    def ask(question: Question) -> None:
        problem = f"none of {_MOST_UNREADABLE} answers could be read as a list of labels, so try another llm.model"
        require(len(is_readable) < _MOST_UNREADABLE or any(is_readable), problem)
        try:
            reply = model.ask(prompt.messages(question.row, question.offered), question.offered)
        except (Refused, UnreadableInput) as error:
            return refusals.append(error)
        answer: Answer = {"labels": (chosen := chosen_labels(reply.text, question.offered))}
        is_readable.append(chosen is not None)
        if chosen and reply.tokens:
            with suppress(KeyError, TypeError):  # The answer is good without its probabilities.
                answer["scores"] = label_probabilities(reply.tokens, chosen, question.offered)
        return cache.add(
            question.key, answer | ({"asked": question.offered} if question.offered != prompt.space else {})
        )

    done = 0
    while done < len(questions) and not model.has_answered:  # One at a time, until it is known what the server takes.
        ask(questions[done])
        if (done := done + 1) == min(_FIRST_ROWS_TRIED, len(questions)) and not model.has_answered:
            raise MlxError(str(refusals[-1]))
    _in_threads(ask, questions, done, model, progress)
    if refusals:
        log.warning(f"{len(refusals):,} rows got no answer, and are unknown; the first: {refusals[0]}")


def _in_threads(
    ask: Callable[[Question], None], questions: list[Question], first: int, model: LanguageModel, progress: Progress
) -> None:
    pool = ThreadPoolExecutor(model.options.concurrency)
    try:
        for done, task in enumerate(as_completed([pool.submit(ask, each) for each in questions[first:]]), first + 1):
            task.result()
            progress("asking the language model", done, len(questions))
    except MlxError as error:
        raise MlxError(f"{error}; the answers so far are kept, so run the same command again to go on") from None
    finally:
        model.stopped.set()
        pool.shutdown(cancel_futures=True)  # Requests that are under way are paid for, so their answers are awaited.
