"""Tags texts, images or table rows with the model in this folder.

    from tagger import Tagger
    Tagger(FOLDER).predict(["Wheat prices rose"])  # [{"labels": [...], "scores": {...}}]

It needs onnxruntime and numpy, and tokenizers for texts or Pillow for images. The graph's metadata lists its `feeds`,
each of which turns one input into some of the graph's arrays. A port of this file can be checked on examples.jsonl.
"""

import base64
import io
import json
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Arrays = dict[str, np.ndarray]
NO_NUMBER = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
LARGEST_NUMBER = float(np.finfo(np.float32).max)


class Tagger:
    """`labels` has the labels' names, and `id` tells this model from any other."""

    def __init__(self, folder: str | Path = Path(__file__).parent, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options, ["CPUExecutionProvider"])
        self.folder, self.options = Path(folder), options
        self.metadata = {
            key: json.loads(text) for key, text in self.session.get_modelmeta().custom_metadata_map.items()
        }
        self.labels, self.id = self.metadata["labels"], self.metadata["id"]
        self.feeds = [FEEDS[settings["kind"]](Path(folder), settings) for settings in self.metadata["feeds"]]

    def predict(
        self, inputs: Sequence[Any], top: int | None = None, given: Sequence[Any] | None = None
    ) -> list[dict[str, Any]]:
        """Return each row's `labels`, and its `scores` for all labels or for the `top` ones.

        A row is a text; an image as a path, a file's bytes, a data URL or a Pillow image; or a dict of columns.
        `given` has each row's known labels: a list of those that hold, or `{name: 0 or 1}`.
        """
        if isinstance(inputs, str | bytes | Path | dict):
            raise ValueError("inputs must be a list of rows; put a single one in [ ]")
        given = [None] * len(inputs) if given is None else given
        if isinstance(given, str | dict) or len(given) != len(inputs):
            raise ValueError(f"given must have an entry for each of the {len(inputs)} rows")
        cells = [self.cells(entry, f"given[{row}]") for row, entry in enumerate(given)]
        return self.run([self.read(row) for row in inputs], [top] * len(inputs), cells)

    def cells(self, given: Any, place: str) -> np.ndarray | None:
        """Return one row's given labels as 1 for yes, -1 for no and 0 for unknown, or None if it has none."""
        given = (
            given if isinstance(given, dict) else dict.fromkeys([given] if isinstance(given, str) else given or (), 1)
        )
        if not (stated := self.with_present_names({name: value for name, value in given.items() if value is not None})):
            return None
        cells = np.zeros(len(self.labels), np.float32)
        for name, value in stated.items():
            if _key(name) not in self.columns or value not in (0, 1):
                raise ValueError(f"{place}: {name!r} must be one of the model's labels, with a value of 0 or 1")
            cells[self.columns[_key(name)]] = 2 * value - 1
        if (self.revised(0 * cells, cells)["decisions"] & (cells < 0)).any():
            raise ValueError(f"{place}: a label is given as 0, but a label below it is given as 1")
        return cells

    def with_present_names(self, given: dict[Any, Any]) -> dict[Any, Any]:
        """A label holds if one of its earlier names does, and does not if none of them does."""
        former, stated = self.metadata["former_names"], {_key(name): value for name, value in given.items()}
        present = {name: value for name, value in given.items() if _key(name) not in former or value not in (0, 1)}
        for label in {former[name] for name in stated if former.get(name)}:
            values = [stated.get(name) for name in former if former[name] == label]
            if 1 in values or None not in values:
                present[label] = int(1 in values or present.get(label) == 1)
        return present

    @cached_property
    def columns(self) -> dict[str, int]:
        return {_key(name): column for column, name in enumerate(self.labels)}

    @cached_property
    def given_session(self) -> onnxruntime.InferenceSession:
        if not self.metadata.get("takes_given"):
            raise ValueError("this bundle takes no given labels, since its model scores only a shortlist")
        return onnxruntime.InferenceSession(self.folder / "given.onnx", self.options, ["CPUExecutionProvider"])

    def revised(self, probabilities: np.ndarray, cells: np.ndarray) -> Arrays:
        """Return one row's outputs in view of its given labels."""
        outputs = self.given_session.run(None, {"before": probabilities[None], "given": cells[None]})
        return {each.name: output[0] for each, output in zip(self.given_session.get_outputs(), outputs, strict=True)}

    def read(self, row: Any) -> Arrays:
        """Return one row's arrays, without the axis of the batch."""
        arrays: Arrays = {}
        for feed in self.feeds:
            value, column = row, feed.settings.get("column")
            if column and not isinstance(row, dict):
                raise ValueError("a row must be a dict with a key for each column")
            if column and not isinstance(feed, Table):
                value = None if _is_null(row.get(column)) else row[column]
            own = feed(value or feed.blank if column else value)
            own |= {"present": np.array(bool(value.strip() if isinstance(value, str) else value))} if column else {}
            arrays |= {feed.settings["prefix"] + name: array for name, array in own.items()}
        return arrays

    def run(self, rows: list[Arrays], tops: Sequence[int | None], given: Sequence[Any]) -> list[dict[str, Any]]:
        """Rows of like length go through together, so that little is padded."""
        sizes = [sum(array.size for array in row.values()) for row in rows]
        order, size = sorted(range(len(rows)), key=sizes.__getitem__), self.metadata["batch_rows"]
        names, lines = [output.name for output in self.session.get_outputs()], {}
        while order:
            batch = [row for row in order[:size] if sizes[row] <= 1.3 * sizes[order[0]] + self.metadata["free_padding"]]
            arrays = {
                each.name: _stacked([rows[row][each.name] for row in batch]) for each in self.session.get_inputs()
            }
            for row, *outputs in zip(batch, *self.session.run(None, arrays), strict=True):
                found = dict(zip(names, outputs, strict=True))
                found = found if given[row] is None else self.revised(found["probabilities"], given[row])
                lines[row] = self._line(found, tops[row])
            order = order[len(batch) :]
        return [lines[row] for row in range(len(rows))]

    def _line(self, outputs: Arrays, top: int | None) -> dict[str, Any]:
        scores = outputs["probabilities"]
        ids = outputs.get("label_ids", np.arange(len(scores)))  # With very many labels, a row scores only some.
        marks = {"labels": outputs["decisions"]} | ({"review": outputs["review"]} if "review" in outputs else {})
        line: dict[str, Any] = {title: [self.labels[i] for i in sorted(ids[marks[title]].tolist())] for title in marks}
        shown = slice(None) if top is None else np.argsort(-scores, kind="stable")[:top]
        names = (self.labels[i] for i in ids[shown].tolist())
        return line | {"scores": dict(zip(names, scores[shown].tolist(), strict=True))}


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """Token ids and their mask are padded with zeros."""
    if arrays[0].ndim != 1:
        return np.stack(arrays)
    padded = np.zeros((len(arrays), max(map(len, arrays))), arrays[0].dtype)
    for into, array in zip(padded, arrays, strict=True):
        into[: len(array)] = array
    return padded


class Tokens:
    """`input_ids` and `attention_mask`. The tokenizer's file sets the most tokens."""

    blank = ""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        self.settings, self.tokenizer = settings, Tokenizer.from_file(str(folder / Path(settings["tokenizer"]).name))

    def __call__(self, text: Any) -> Arrays:
        text = self.settings.get("prompt", "") + _valid(text)[: self.settings["characters"]]
        ids = np.array(
            self.tokenizer.encode(text.lower() if self.settings.get("lower_case") else text).ids or [0], np.int64
        )
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


class Terms(Tokens):
    """`counts` of the tokenizer's words. Its vocabulary may also have pairs of words, and runs of their characters."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(folder, settings)
        self.columns = self.tokenizer.get_vocab()

    def __call__(self, text: Any) -> Arrays:
        text = unicodedata.normalize("NFKC", _valid(text)).lower()
        words = [word for word, _ in self.tokenizer.pre_tokenizer.pre_tokenize_str(text)]
        terms = words + [f"{first} {second}" for first, second in pairwise(words)]
        for word in (f"<{word[: self.settings.get('most_word_characters')]}>" for word in words if len(word) > 1):
            terms += [
                f"#{word[i : i + n]}"
                for n in self.settings.get("character_lengths", [])
                for i in range(len(word) - n + 1)
            ]
        found = np.array([self.columns[term] for term in terms if term in self.columns], np.int64)
        return {"counts": np.bincount(found, minlength=len(self.columns) - 1).astype(np.float32)}


def _valid(text: Any) -> str:
    if not isinstance(text, str):
        raise ValueError(f"is a {type(text).__name__}, not a text")
    return text.replace("\r\n", "\n").encode(errors="replace").decode()


class Pixels:
    """`pixels`: the whole image, upright, on white, and squeezed to a square."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        from PIL import Image

        self.settings, self.blank = settings, Image.new("RGB", (1, 1))

    def __call__(self, source: Any) -> Arrays:
        from PIL import Image, ImageOps

        if isinstance(source, str) and source.startswith("data:"):
            source = base64.b64decode(source.partition(",")[2])
        size = (self.settings["image_size"],) * 2
        image = (
            source
            if isinstance(source, Image.Image)
            else Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
        )
        if image.mode.startswith(("I", "F")):
            raise ValueError("has more than 8 bits a pixel, but the model takes 8-bit images")
        if self.settings["draft"] and image is not source:
            image.draft(None, size)
        image = ImageOps.exif_transpose(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        resampling = Image.Resampling[self.settings["interpolation"].upper()]
        return {"pixels": np.asarray(image.convert("RGB").resize(size, resampling, reducing_gap=3.0))}


class Table:
    """`numbers` with NaN for a gap, `categories` as places in their lists, and `lists` as 0 or 1 for each name."""

    blank = None

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.places = {
            name: {_key(value): place for place, value in enumerate(values)}
            for name, values in settings["categories"].items()
        }

    def __call__(self, row: Any) -> Arrays:
        columns = self.settings["columns"]
        if not isinstance(row, dict):
            row = dict(zip(columns, row, strict=True))
        vectors = {name: cell for name, cell in row.items() if isinstance(cell, list)}
        row = row | {f"{name}[{i}]": value for name, cell in vectors.items() for i, value in enumerate(cell)}
        if lacking := [name for name in columns if name not in row and not self.settings.get("column")]:
            raise ValueError(f"has no column {lacking[0]!r}")
        numbers = np.array([_number(row.get(name), name) for name in self.settings["numbers"]], np.float32)
        flags = []
        for name, known in self.settings["lists"].items():
            cell = [] if _is_null(row.get(name)) else row[name]
            if isinstance(cell, str) and cell.lstrip().startswith("["):
                raise ValueError(f"column {name!r} holds a list that is written as a text; give it as a list")
            given = set(map(_key, cell.split(self.settings["separators"][name]) if isinstance(cell, str) else cell))
            flags += [item in given for item in known]
        places = [places.get(_category(row.get(name)), -1) for name, places in self.places.items()]
        return {"numbers": numbers, "categories": np.array(places, np.int64), "lists": np.array(flags, np.float32)}


def _is_null(value: Any) -> bool:
    """pandas has gaps of its own."""
    return value is None or (not isinstance(value, str | bytes | list) and str(value) in ("nan", "<NA>", "NaT"))


def _number(value: Any, column: str) -> float:
    is_gap = not isinstance(value, int | float) and str(value).strip().lower() in NO_NUMBER
    try:
        number = np.nan if is_gap else float(value)
    except (TypeError, ValueError):
        raise ValueError(f"column {column!r} holds no number") from None
    if abs(number) > LARGEST_NUMBER:
        raise ValueError(f"column {column!r} has a number that is too large")
    return number


def _category(value: Any) -> str:
    """pandas writes 2 as 2.0 in a column that has a gap."""
    return "" if _is_null(value) or _key(value) == "?" else re.sub(r"^(-?\d+)\.0$", r"\1", _key(value))


def _key(value: Any) -> str:
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return unicodedata.normalize("NFC", str(value)).strip().casefold()


FEEDS: dict[str, Any] = {"tokens": Tokens, "terms": Terms, "pixels": Pixels, "table": Table}
