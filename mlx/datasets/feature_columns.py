"""Which columns of a table are features, and whether each holds numbers or categories."""

import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.datasets.dataset import Features, objects
from mlx.datasets.numbers import NumberReader, looks_numeric
from mlx.datasets.options import Request, Schema
from mlx.datasets.table import Columns, Table, as_text, is_null, whole_number
from mlx.errors import MlxError, listing, require

log = logging.getLogger(__name__)

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|idx|index|key|row|no\.?|#)|.*[a-z]I[dD]")
_ENOUGH_ROWS = 10  # In fewer, any column may be all different by chance.


def read_features(table: Table, candidates: list[str], request: Request) -> Features:
    """Read the columns that the schema names or, without one, those of `candidates` that are fit to be features."""
    table, candidates = _with_vectors_spread(table, candidates)
    if request.schema:
        purpose = "a feature of the model"
        found = {name: table.columns.find(name, purpose) for name in request.schema.columns}
        categorical = set(request.schema.categorical)
    else:
        chosen = table.columns.find_all(request.options.categorical, "data.categorical")
        insisted = set(candidates if request.options.features else chosen)
        found = {name.strip(): name for name in candidates if name in insisted or _is_feature(table, name)}
        require(found, f"{table.source}: has no feature columns; name the input with data.text= or data.image=")
        categorical = {key for key, name in found.items() if name in chosen or not looks_numeric(table.frame[name])}

    numeric = {key: name for key, name in found.items() if key not in categorical}
    reader = NumberReader(table, list(numeric.values()), request.options.decimal)
    numbers = np.empty((len(table.frame), len(numeric)), np.float32)
    for position, (key, name) in enumerate(numeric.items()):
        advice = "correct it, or blank it if it is missing"
        if not request.schema:
            advice += f"; if the column holds categories, say data.categorical=[{key}]"
        numbers[:, position] = reader.read(name, advice)
    categories = {key: _categories(table.frame[name]) for key, name in found.items() if key in categorical}
    return Features(numbers, list(numeric), categories, order=list(found))


def conformed(features: Features, schema: Schema, source: str) -> Features:
    """The schema's columns, in its order, matched by name."""
    names = schema.numeric
    if features.names == names and list(features.categories) == schema.categorical:
        return features
    columns = Columns(source, features.columns)
    position = {name: index for index, name in enumerate(features.names)}
    numbers = features.numbers
    if features.open_ended:
        if extra := sorted(position.keys() - set(names), key=position.__getitem__):
            log.warning(f"{source}: ignored the features that training did not have: {listing(extra)}")
        numbers = sparse.hstack([numbers, sparse.csr_array((len(features), 1), dtype=np.float32)], format="csr")
        require(not position or position.keys() & set(names), f"{source}: has none of the model's features")
        order = [position.get(name, len(position)) for name in names]
    else:
        found = [columns.find(name, "a feature of the model") for name in names]
        wrong = [name for name in found if name not in position]
        require(not wrong, f"{source}: the model expects numbers, not categories, in {listing(wrong)}")
        order = [position[name] for name in found]

    categories = {}
    for name in schema.categorical:
        own = columns.find(name, "a feature of the model")
        if own in position:
            codes = sparse.csr_array(features.numbers[:, [position[own]]]).toarray()
            categories[name] = _categories(pd.Series(codes[:, 0]))
        else:
            categories[name] = features.categories[own]
    return Features(numbers[:, order], names, categories, schema.columns)


def _categories(column: pd.Series) -> np.ndarray:
    codes, words = pd.factorize(as_text(column).str.strip().replace("?", ""))
    return objects(map(whole_number, words))[codes]


def _is_feature(table: Table, name: str) -> bool:
    """False, with a warning, for a column that identifies rows instead of describing them."""
    cells = as_text(table.frame[name]).str.strip()
    filled = cells[cells != ""]
    named_as_id = ID_NAME.fullmatch(name.strip())
    reason = None
    if not looks_numeric(cells):
        if filled.nunique() > 0.9 * len(filled) and (named_as_id or len(filled) >= _ENOUGH_ROWS):
            reason = f"nearly every row has its own value (for a text or an image, say data.text= or data.image={name})"
    elif len(filled) and filled.str.fullmatch(r"\d{1,18}").all() and filled.is_unique:
        whole = filled.astype("int64")
        counts_up = len(whole) >= _ENOUGH_ROWS and whole.max() - whole.min() == len(whole) - 1
        reason = "it looks like an id" if named_as_id or counts_up else None
    if not reason and not looks_numeric(cells) and filled.nunique() > max(30, 0.3 * len(filled)):
        example = f"{filled.nunique():,} categories, such as {filled.iloc[0][:30]!r}"
        log.warning(f"{table.source}: column {name!r} is read as {example}; see data.ignore=[{name}]")
    if reason:
        log.warning(f"{table.source}: column {name!r} is not a feature, since {reason}; data.features= overrules this")
    elif named_as_id:
        log.warning(f"{table.source}: column {name!r} is a feature, though named like an id; see data.ignore=[{name}]")
    return reason is None


def _with_vectors_spread(table: Table, candidates: list[str]) -> tuple[Table, list[str]]:
    """Turn each column of equally long lists, such as an embedding, into the columns name[0], name[1], ..."""
    names, spread = [], []
    for name in candidates:
        cells = table.frame[name].tolist() if table.frame[name].dtype == object else []
        first = next((cell for cell in cells if not is_null(cell)), None)
        if not isinstance(first, list | np.ndarray):
            names.append(name)
            continue
        for position, cell in enumerate(cells):
            if not isinstance(cell, list | np.ndarray) or len(cell) != len(first):
                reason = f"a feature that is a list needs {len(first)} values in every row; see data.ignore=[{name}]"
                raise MlxError(f"{table.place(position, name)}: {reason}")
        parts = [f"{name}[{index}]" for index in range(len(first))]
        spread.append(pd.DataFrame(cells, table.frame.index, parts))
        names += parts
    return replace(table, frame=pd.concat([table.frame, *spread], axis=1)) if spread else table, names
