"""`mlx label`: a language model labels rows."""

import logging
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlx.base.components import checked_options
from mlx.base.errors import listing, override, require
from mlx.base.outputs import output_file, write_jsonl, writing
from mlx.datasets import Dataset, Features, Images, Splits, Texts, schema_of
from mlx.datasets.dataset import row_keys
from mlx.datasets.pools import joined
from mlx.datasets.readers.tool_exports import MODEL_MARK
from mlx.datasets.sources import Sources
from mlx.display import console
from mlx.display.bars import new_bar
from mlx.labelling.asking import UNKNOWN, Answer, AnswerCache, Question, ask_all
from mlx.labelling.language_model import LanguageModel, LlmOptions
from mlx.labelling.prompts import Prompt
from mlx.metrics.sets import Counts, share
from mlx.tasks.arguments import sorted_settings

log = logging.getLogger(__name__)

_MOST_ROWS_CHECKED = 200


class Labelled(NamedTuple):
    """What `mlx.label` did.

    Attributes:
        rows: How many lines were written. `unknown` of them have no answer that could be read.
        agreement: On rows that people have labelled too, each label's counts and the F1 between the two.
    """

    rows: int
    unknown: int
    agreement: pd.DataFrame | None


def label(
    data: Any,
    *,
    descriptions: Any,
    llm: Mapping[str, Any],
    out: str | Path,
    train: Any = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Labelled:
    """Have a language model label rows, as `mlx label` does.

    Args:
        data: The rows, in any form that `mlx.train` takes.
        descriptions: Each label's name with its meaning, as a dict or a file.
        llm: The `llm.*` settings, of which `url` and `model` are needed.
        out: The .jsonl file to write, for `pool_labels=` to read.
        train: Rows that people have labelled. A few are shown as examples, and others check the model's answers.
        overwrite: Replace `out`, even if mlx did not write it or someone has changed it.
        progress: Print the cost beforehand, and a progress bar.
        settings: Any `data.*` setting by its last name.

    Returns:
        The numbers of `rows` and of `unknown` ones, and the `agreement` with people's labels if there are any.

    Example:
        server = {"url": "http://localhost:8000/v1", "model": "my-model"}
        mlx.label("posts.jsonl", text="body", descriptions="topics.yaml", llm=server, out="labels.jsonl")
    """
    given, trainer, encoders = sorted_settings(
        label, {"input": data, "descriptions": descriptions, "train": train} | settings
    )
    require(not trainer | encoders, f"mlx.label has no use for {listing(trainer | encoders)}")
    with console.showing_notes() if progress else nullcontext():
        return label_file(Sources.of(given), llm, out, overwrite, progress)


def label_file(
    sources: Sources, llm: Mapping[str, Any], out: str | Path, overwrite: bool, progress: bool = True
) -> Labelled:
    options = LlmOptions(
        **checked_options(LlmOptions, {key: value for key, value in llm.items() if value is not None}, "llm")
    )
    options.check()
    path = output_file(out, sources.protected_files(), (".jsonl",), overwrite)
    require(sources.options.descriptions, "say what the labels mean with data.descriptions=")
    splits = replace(sources, pools=[sources.path("input")]).splits()
    people, space = splits.train, splits.train.truth.space
    is_known = people.inputs.kind == Images.kind or set(people.inputs.kinds) <= {Texts.kind, Features.kind}
    require(is_known, f"mlx label takes texts, tables or images, and not {listing(people.inputs.kinds)}")
    rows = _capped(sources.read("input", "input", schema_of(people)), options.max_rows)
    examples, checked = _examples_and_checks(people, options.examples)
    shown = [
        (people.inputs[row : row + 1], [space[j] for j in people.truth.positive[[row]].indices]) for row in examples
    ]
    prompt, asked = Prompt(space, shown, options.max_characters), joined([rows, people[checked]])

    path.parent.mkdir(parents=True, exist_ok=True)
    cache = AnswerCache(path.with_name(f".{path.name}.answers"), str(options.model), prompt)
    keys = list(map(cache.key, asked.digests))
    new = {key: row for row, key in enumerate(keys) if key not in cache.answers and asked.digests[row]}
    offered = _offered(splits, asked[np.array(list(new.values()), int)], options.shortlist)
    questions = [
        Question(key, asked.inputs[row : row + 1], some) for (key, row), some in zip(new.items(), offered, strict=True)
    ]
    tokens = sum(prompt.tokens(question.row, question.offered) for question in questions)
    plan = f"Sending {len(questions):,} rows, in about {tokens:,} tokens, to {options.model} at {options.url}"
    (console.say if progress else log.info)(
        f"{plan}; {sum(key in cache.answers for key in keys):,} are answered already."
    )
    with closing(LanguageModel(options)) as model, closing(new_bar()) as bar:
        ask_all(questions, prompt, model, cache, bar.show if progress else lambda *_: None)

    answers = [cache.answers.get(key, UNKNOWN) for key in keys]
    lines = zip(rows.ids.tolist(), row_keys(rows), answers, strict=False)
    with writing(path, overwrite) as draft:
        write_jsonl(
            draft, ({"id": name, "key": key, MODEL_MARK: options.model, **answer} for name, key, answer in lines)
        )
    unknown = sum(answer["labels"] is None for answer in answers[: len(rows)])
    return Labelled(len(rows), unknown, _agreement(people[checked], answers[len(rows) :]) if len(checked) else None)


def _capped(rows: Dataset, most: int) -> Dataset:
    """A sample by the rows' hashes, so that a higher cap asks only about further rows."""
    if len(rows) <= most:
        return rows
    log.warning(
        f"{rows.source}: a random {most:,} of its rows are labelled; {override('llm.max_rows', len(rows))} takes all"
    )
    return rows[np.sort(sorted(range(len(rows)), key=rows.digests.__getitem__)[:most])]


def _examples_and_checks(people: Dataset, count: int) -> tuple[list[int], np.ndarray]:
    """Wholly known rows that show as many labels as they can, and others, which are no copies of those."""
    if not len(people):
        return [], np.empty(0, int)
    order = np.array(sorted(range(len(people)), key=people.digests.__getitem__))
    truth = people.truth[order := order[: 10 * _MOST_ROWS_CHECKED]].dense()
    is_unseen, examples = np.ones(truth.shape[1], bool), []
    for _ in range(min(count, len(order) // 2)):
        gains = (truth[:, is_unseen] > 0).sum(axis=1).clip(max=2) * (
            np.isnan(truth).mean(axis=1) <= np.isnan(truth).mean()
        )
        if gains.max():
            examples.append(int(order[gains.argmax()]))
            is_unseen &= ~(truth[gains.argmax()] > 0)
    is_free = ~np.isin(people.units[order], people.units[examples]) & ~np.isnan(truth).all(axis=1)
    return examples, order[is_free][:_MOST_ROWS_CHECKED]


def _offered(splits: Splits, rows: Dataset, most: int) -> list[list[str]]:
    """Each row's labels to choose from: all, or the likeliest by a model that has only the descriptions to go by."""
    space = splits.train.truth.space
    if len(space) <= most or not len(rows):
        return [list(space)] * len(rows)
    from mlx.labelling.shortlists import likeliest_labels

    log.info(f"each row is offered its likeliest {most} of the {len(space):,} labels; see llm.shortlist")
    return [[space[column] for column in np.sort(columns)] for columns in likeliest_labels(rows.inputs, space, most)]


def _agreement(people: Dataset, answers: list[Answer]) -> pd.DataFrame:
    """A label that was not offered counts as not chosen, and a row without an answer is left out."""
    names, truth = people.truth.names, people.truth.dense()
    truth[[answer["labels"] is None for answer in answers]] = np.nan
    counts = Counts.along(0, truth, np.array([np.isin(names, answer["labels"] or []) for answer in answers]))
    both = counts.positives + counts.predicted
    columns = {"people": counts.positives, "model": counts.predicted, "both": counts.hits}
    f1 = np.where(both > 0, share(2 * counts.hits, both), np.nan)
    return pd.DataFrame({name: values.astype(int) for name, values in columns.items()} | {"f1": f1}, names)
