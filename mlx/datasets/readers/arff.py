"""Mulan and MEKA data sets: ARFF files whose labels are named by an XML file, or counted by `-C n`."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.checks.copies import can_be_split, codes_of
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs
from mlx.datasets.modalities.bag import Bags
from mlx.datasets.modalities.combined import Combined
from mlx.datasets.modalities.features import Features
from mlx.datasets.modalities.text import Texts
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.files import parse_xml
from mlx.datasets.parsing.identifiers import ID_NAME, is_in_order, is_shared_id, may_be_shared_id
from mlx.datasets.parsing.label_columns import EXPECTED, WORDS, indicator_labels
from mlx.datasets.parsing.table import Columns, cell_text, objects
from mlx.datasets.readers import clus
from mlx.datasets.readers.arff_syntax import Arff, Attribute, instances, parse
from mlx.datasets.readers.from_table import input_requests

log = logging.getLogger(__name__)


def read(path: Path, request: Request) -> Dataset:
    """Training draws a row in proportion to its instance weight, and leaves out one of weight 0."""
    arff = parse(path, request.options.encoding)
    dataset = _dataset(path, arff, request)
    if arff.weights is None or request.role != "train" or not request.options.screens_data:
        return dataset
    require(arff.weights.any(), f"{path}: every row has the instance weight 0")
    return replace(dataset, weights=arff.weights)[np.flatnonzero(arff.weights)]


def _dataset(path: Path, arff: Arff, request: Request) -> Dataset:
    options = request.options
    names = [attribute.name for attribute in arff.attributes]
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    require(not repeated, f"{path}: declares the attribute {listing(repeated)} more than once")
    columns, position = Columns(str(path), names), {name: index for index, name in enumerate(names)}
    _refuse_infinite(path, arff)

    def words(name: str, purpose: str) -> np.ndarray:
        return _words(arff, position[columns.find(name, purpose)])

    if label_names := [attribute.name for attribute in arff.attributes if attribute.kind == "hierarchical"]:
        require(len(label_names) == 1, f"{path}: has several hierarchical attributes, {listing(label_names)}")
        labels = clus.read_labels(path, arff, position[label_names[0]]) if request.labelled else None
    else:
        label_names = _label_names(path, arff, columns, request) if request.labelled else []
        labels = _labels(path, arff, [position[name] for name in label_names], request) if request.labelled else None
    id_name = options.id if options.id and (columns.get(options.id) or request.needs("id")) else None
    ids = words(id_name, "data.id") if id_name else np.arange(len(arff.lines))
    group = options.column("group") if options.group else _repeating_id(path, arff, request)
    groups = words(group, "data.group") if group and (request.role == "train" or columns.get(group)) else None
    if bags := [attribute.name for attribute in arff.attributes if attribute.kind == "relational"]:
        require(len(bags) == 1, f"{path}: has several relational attributes, {listing(bags)}, but a row is one bag")
        others = [name for name in names if name not in {*bags, *label_names, id_name, options.group}]
        if others and not id_name and others[0] == names[0]:  # By Weka's convention, the first attribute is the id.
            ids = words(others.pop(0), "the bag's id")
        if others and request.labelled:
            log.warning(f"{path}: left out these attributes, which lie outside the bag: {listing(others)}")
        inner, row_of_instance = instances(path, arff, position[bags[0]])
        _refuse_infinite(path, inner)
        features = _features(inner, list(range(len(inner.attributes))), options.categorical or [])
        return Dataset(str(path), ids, Bags.of(features, row_of_instance), labels, groups)
    texts = columns.find_all(options.named("text"), "data.text")
    parts: dict[str, Inputs] = {name: Texts(words(name, "data.text")) for name in texts}
    if {Features, Bags} & {reader for reader, _ in input_requests(request).values()}:
        parts[Features.kind] = _chosen_features(path, arff, columns, [*label_names, *texts], request)
    require(parts, f"{path}: an ARFF file holds features or texts; name a text attribute with data.text=")
    return Dataset(str(path), ids, Combined.of(parts), labels, groups)


def _refuse_infinite(path: Path, arff: Arff) -> None:
    for cell in np.flatnonzero(np.abs(arff.cells.data) > np.finfo(np.float32).max)[:1]:
        line = arff.lines[np.searchsorted(arff.cells.indptr, cell, side="right") - 1]
        name = arff.attributes[arff.cells.indices[cell]].name
        raise MlxError(f"{path}, line {line}: attribute {name!r} is infinite or too large")


def _chosen_features(path: Path, arff: Arff, columns: Columns, used: list[str], request: Request) -> Features:
    options, position = request.options, {name: index for index, name in enumerate(columns.names)}
    if request.schema:  # The caller picks the model's columns.
        return _features(arff, sorted(set(position.values()) - {position[name] for name in used}), [])
    unused = [*used, *filter(None, [options.id, options.column("group")]), *(options.ignore or [])]
    taken = set(columns.find_all(unused, "data.ignore"))
    chosen = columns.find_all(options.features, "data.features", taken)
    if not chosen or options.features == ["*"]:
        free = [name for name in columns.names if name not in taken]
        serials = _serial_numbers(arff) if options.screens_data else set()
        strings = {name for name in free if position[name] in serials or _identifies(arff, position[name], options)}
        if strings:
            advice = "see data.text= and data.features="
            log.warning(f"{path}: left out the id or string attributes {listing(strings)}; {advice}")
        chosen = [name for name in free if name not in strings]
    require(chosen, f"{path}: has no attributes left to be features")
    categorical = columns.find_all(options.categorical, "data.categorical")
    return _features(arff, [position[name] for name in chosen], categorical)


def _label_names(path: Path, arff: Arff, columns: Columns, request: Request) -> list[str]:
    """In the columns' order. An XML file outranks `-C n`, which Weka's filters leave stale when they move columns."""
    wanted = request.options.labels
    count = re.search(r"(?:^|[\s:])-C\s+(-?\d+)", arff.relation)
    if isinstance(wanted, str) and wanted.lower().endswith(".xml"):
        found = columns.find_all(_xml_labels(Path(wanted)), f"a label in {wanted}")
    elif wanted:
        found = columns.find_all(request.options.named("labels"), "data.labels")
    elif beside := _labels_beside(path, columns):
        found = beside
    elif request.schema and all(columns.get(name) for name in request.schema.labels):
        found = columns.find_all(request.schema.labels, "a label of the model")
    elif count:
        number = int(count[1])
        require(0 < abs(number) < len(columns.names), f"{path}: -C {number} does not fit its attributes")
        moved = re.search(r"-C\s.*filters\.\w+\.attribute\.(Reorder|Remove)\b", arff.relation)
        advice = "put its XML file beside it, or give data.labels=[...]"
        require(not moved, f"{path}: a Weka filter moved columns after -C {number} was written; {advice}")
        found = columns.names[:number] if number > 0 else columns.names[number:]
    else:
        advice = "put its XML file beside it, add -C n to @relation, or set data.labels="
        raise MlxError(f"{path}: names no labels; {advice}")
    chosen = set(found)
    return [name for name in columns.names if name in chosen]


def _xml_labels(path: Path) -> list[str]:
    return [node.attrib["name"] for node in parse_xml(path).findall(".//{*}label[@name]")]


def _labels_beside(path: Path, columns: Columns) -> list[str] | None:
    """The labels of the XML file that is named like this one or, failing that, of the one that fits its attributes."""
    files = sorted(path.parent.glob("*.[xX][mM][lL]"), key=lambda file: -len(file.stem))
    for file in files:
        if re.match(rf"{re.escape(file.stem)}[-_.]", path.name, re.IGNORECASE):
            return columns.find_all(_xml_labels(file), f"a label in {file}")
    fitting = {
        frozenset(names): file for file in files if (names := _xml_labels(file)) and all(map(columns.get, names))
    }
    if len(fitting) > 1:
        raise MlxError(f"{path}: its labels could be those of {listing(fitting.values())}; set data.labels=F.xml")
    return next((columns.find_all(names, "a label") for names in fitting), None)


def _labels(path: Path, arff: Arff, positions: list[int], request: Request) -> Labels:
    def meanings(attribute: Attribute) -> np.ndarray:
        known = WORDS | {"0": 0, "1": 1, "-1": -1, "+1": 1, "0.0": 0, "1.0": 1}
        if any(word.lower() not in known for word in attribute.values):
            values = listing(attribute.values)
            raise MlxError(f"{path}: label {attribute.name!r} is not binary but takes {values}: {EXPECTED}")
        return np.array([*(known[word.lower()] for word in attribute.values), np.nan])

    cells = arff.cells[:, positions].tocsc()
    parts = []
    for column, position in enumerate(positions):
        part, attribute = cells[:, [column]], arff.attributes[position]
        if not _reads_as_number(attribute):
            part = sparse.csc_array(meanings(attribute)[np.nan_to_num(part.toarray(), nan=-1).astype(int)])
        parts.append(part)
    names = [arff.attributes[position].name for position in positions]

    def place(row: int, name: str) -> str:
        return f"{path}, line {arff.lines[row]}, attribute {name!r}"

    return indicator_labels(names, sparse.hstack(parts), request.options, str(path), place)


def _is_shared_id(arff: Arff, position: int) -> bool:
    name = arff.attributes[position].name
    return may_be_shared_id(name) and is_shared_id(name, pd.Series(_words(arff, position), dtype="str"))


def _repeating_id(path: Path, arff: Arff, request: Request) -> str | None:
    """The first attribute of ids that repeat, unless it is a feature."""
    options = request.options
    features = {*options.named("features"), *(request.schema.columns if request.schema else ())}
    for position, attribute in enumerate(arff.attributes if request.role == "train" and options.screens_data else []):
        if attribute.name not in features and _is_shared_id(arff, position):
            codes = codes_of(_words(arff, position))
            if codes.max() + 1 < len(codes) and can_be_split(codes):
                log.info(f"{path}: the rows that share a value of {attribute.name!r} share a fold; see data.group=")
                return attribute.name
    return None


def _serial_numbers(arff: Arff) -> set[int]:
    """The attributes whose whole numbers rise or fall through the file."""
    filled = np.flatnonzero(np.bincount(arff.cells.indices) >= len(arff.lines) - 1)
    columns = zip(filled.tolist(), arff.cells[:, filled].toarray().T, strict=True)
    return {position for position, values in columns if not (values % 1).any() and is_in_order(values)}


def _identifies(arff: Arff, position: int, options: ReadOptions) -> bool:
    attribute = arff.attributes[position]
    if attribute.kind == "string" or (options.screens_data and _is_shared_id(arff, position)):
        return True
    return bool(ID_NAME.fullmatch(attribute.name)) and len(set(_words(arff, position))) == len(arff.lines) > 2


def _reads_as_number(attribute: Attribute) -> bool:
    return attribute.kind == "numeric" or list(attribute.values) == ["0", "1"]


def _words(arff: Arff, position: int) -> np.ndarray:
    attribute, codes = arff.attributes[position], arff.column(position)
    if attribute.kind == "numeric":
        return objects(map(cell_text, codes.tolist()))
    return objects([*attribute.values, ""])[np.nan_to_num(codes, nan=-1).astype(int)]


def _features(arff: Arff, positions: list[int], categorical: list[str]) -> Features:
    name = {position: arff.attributes[position].name for position in positions}
    numeric = [p for p in positions if _reads_as_number(arff.attributes[p]) and name[p] not in categorical]
    categories = {name[p]: _words(arff, p) for p in sorted(set(positions) - set(numeric))}
    numbers = arff.cells[:, numeric].astype(np.float32)
    return Features(numbers, [name[p] for p in numeric], categories, list(name.values()))
