"""A bundle: the graph, its tokenizers, tagger.py and examples. docs/deployment.md describes it."""

import base64
import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mlx.base.errors import MlxError, require
from mlx.base.outputs import write_jsonl
from mlx.base.ownership import record, refuse_replacing
from mlx.base.storage import draft_mark, remove, remove_abandoned_drafts, swap_in, write_json
from mlx.bundle import EXAMPLES, GIVEN_GRAPH, GRAPH, tagger
from mlx.datasets import Dataset, Images, Texts
from mlx.datasets.labels.space import name_key
from mlx.encoders.onnx_adapters import prefixed_feeds
from mlx.export.given import write_given_graph
from mlx.export.graph import Checked, adapters_of, write_graph
from mlx.model import Model

_EXAMPLES, _MOST_CELLS_OF_EXAMPLES = 24, 200_000
# Texts on which ports tend to differ.
_AWKWARD_TEXTS = ["Naïve CAFÉ prices ROSE 12%!", "don't e-mail\ta_b@example.com\r\n  twice?", "小麦の価格 😀 ﬁne"]
_TOLERANCE, _TOLERANCE_OF_IMAGES = 1e-3, 0.05  # Pillow and torch round differently when they resize.


def write_bundle(model: Model, folder: Path, sample: Any, labelled: Dataset | None, overwrite: bool) -> Checked:
    """Write a bundle, if its tagger.py gives what the model gives. With `labelled` rows, try int8."""
    holds_model = any((place / "model.json").exists() for place in (folder, folder / "model"))
    require(not (folder.is_file() or holds_model), f"out={folder}: must be a folder of its own, without a saved model")
    feeds, tokenizers = _feeds(model)
    for name in (GRAPH, GIVEN_GRAPH, EXAMPLES, "tagger.py", "labels.json", *tokenizers):
        refuse_replacing(folder / name, overwrite)
    folder.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(folder.parent)
    (draft := folder.absolute().with_name(f".{folder.absolute().name[:60]}.{draft_mark()}.partial")).mkdir()
    try:
        for name, content in tokenizers.items():
            (draft / name).write_text(content, encoding="utf-8")
        shutil.copyfile(tagger.__file__, draft / "tagger.py")
        write_json(draft / "labels.json", model.labels)  # Not every runtime can read a graph's metadata.
        is_light = sum(weight.numel() for weight in model.blend.parameters() if weight.ndim > 1) < 5e6
        metadata = {"feeds": feeds, "batch_rows": 64, "free_padding": 128 if is_light else 4}
        metadata["takes_given"] = not model.shortlists
        metadata["former_names"] = {name_key(old): new for old, new in model.label_space.former.items()}
        checked, rows = write_graph(model, draft / GRAPH, sample, metadata), _generated_rows(model)
        if not model.shortlists:
            write_given_graph(model, draft / GIVEN_GRAPH)
        _check_tagger(model, draft, rows)
        if labelled:
            from mlx.export.quantising import quantise

            checked = quantise(model, draft / GRAPH, labelled, metadata, checked)
        write_jsonl(draft / EXAMPLES, _examples(tagger.Tagger(draft), rows))
        folder.mkdir(exist_ok=True)
        for file in sorted(draft.iterdir(), key=lambda file: file.name == GRAPH):  # Other files there stay.
            record(folder / file.name, file)
            swap_in(file, folder / file.name, draft)
    finally:
        remove(draft)
    return checked


def _feeds(model: Model) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """The feeds, each with the name of its tokenizer's file, and those files' contents."""
    try:
        feeds = [feed for prefix, adapter in adapters_of(model).items() for feed in prefixed_feeds(adapter, prefix)]
    except MlxError as error:
        raise MlxError(f"this model cannot be a bundle, since {error}; out=FILE.onnx writes its graph alone") from error
    contents = list(dict.fromkeys(feed["tokenizer"] for feed in feeds if "tokenizer" in feed))
    names = {
        content: f"tokenizer_{number}.json" if number > 1 else "tokenizer.json"
        for number, content in enumerate(contents, 1)
    }
    named = [feed | {"tokenizer": names[feed["tokenizer"]]} if "tokenizer" in feed else feed for feed in feeds]
    return named, {name: content for content, name in names.items()}


def _generated_rows(model: Model) -> list[Any]:
    """Rows as JSON data. They come from the vocabulary and from chance, so that none is a training row."""
    probes = model.encoder.onnx_adapter(model.schema).probes()
    count = int(np.clip(_MOST_CELLS_OF_EXAMPLES // (len(model.schema.columns) + len(model.labels)), 2, _EXAMPLES))
    rows = [probes.as_json(row) for row in range(len(probes))[-count:]]
    return [*_AWKWARD_TEXTS, *rows] if probes.kind == Texts.kind else rows


def _for_the_model(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _for_the_model(cell) for name, cell in value.items()}
    is_image = isinstance(value, str) and value.startswith("data:image/png")
    return Image.open(io.BytesIO(base64.b64decode(value.partition(",")[2]))) if is_image else value


def _one_given_label(model: Model, rows: int) -> list[dict[str, int]]:
    """For the first two rows: one label that holds, and one that does not."""
    return [{model.labels[-1]: 1}, {model.labels[0]: 0}, *[{}] * rows][:rows]


def _check_tagger(model: Model, folder: Path, rows: list[Any]) -> None:
    given = None if model.shortlists or model.head_uses_given else _one_given_label(model, len(rows))
    ours = model.lines(list(map(_for_the_model, rows)), given=given)
    theirs = tagger.Tagger(folder).predict(rows, given=given)
    pairs = [(one["scores"], other["scores"]) for one, other in zip(ours, theirs, strict=True)]
    difference = max(abs(score - other.get(name, score)) for one, other in pairs for name, score in one.items())
    has_images = Images.kind in [part.kind for part in (model.schema, *model.schema.parts.values())]
    problem = f"tagger.py would differ from the model by {difference:.2g}; out=FILE.onnx writes its graph alone"
    require(
        difference <= (_TOLERANCE_OF_IMAGES if has_images else _TOLERANCE), f"this model cannot be a bundle: {problem}"
    )


def _examples(bundle: tagger.Tagger, rows: list[Any]) -> Iterator[dict[str, Any]]:
    """A text's token ids let a port find out whether its tokenizer or its graph differs."""
    for row, line in zip(rows, bundle.predict(rows), strict=True):
        ids = {name: array.tolist() for name, array in bundle.read(row).items() if name.endswith("input_ids")}
        yield {"input": row, **ids, **line}
