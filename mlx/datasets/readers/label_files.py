"""Labels in a file of their own, joined to the rows by id, or by position if it has only one column."""

import logging
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import from_spreadsheet_text
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import item_columns
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_columns import WORDS
from mlx.datasets.parsing.numbers import NumberReader, trimmed
from mlx.datasets.parsing.table import Table, first_lines, read_ids, whole_number
from mlx.datasets.readers.from_table import with_implied_settings
from mlx.datasets.readers.table_labels import is_long, merge_lines, read_labels
from mlx.datasets.readers.tool_exports import MODEL_MARK

log = logging.getLogger(__name__)


def with_labels_from(dataset: Dataset, table: Table, request: Request) -> Dataset:
    """Return the data set with the table's labels. A row that the table lacks is unknown."""
    advice = "they cannot stand in for people's; give them as data.pool_labels="
    require(MODEL_MARK not in table.columns.names, f"{table.source}: holds a model's labels, and {advice}")
    table, request = with_implied_settings(table, request)
    options, columns = request.options, table.columns
    if len(columns.names) == 1:
        return _joined_by_position(dataset, table, request)
    candidates = [options.id or options.bag or "id", *item_columns(options), "id"]
    id_column = next(filter(None, map(columns.get, candidates)), None) or (None if options.id else columns.names[0])
    id_column = id_column or columns.find(options.id or "id", "data.id, on which the labels are joined")
    labels, used = read_labels(table, _with_label_columns(table, id_column, request), {id_column})
    if is_long(table, request):
        row_of_line, labels = merge_lines(table, labels, [id_column], request)
        table = table.take(first_lines(row_of_line))
    given, wanted = _keys(read_ids(table, id_column)), _keys(dataset.ids)
    if not wanted.isin(given).any():  # An image's id is often its file's name without the folder or the extension.
        given, wanted = (keys.map(lambda key: PurePosixPath(key).stem) for keys in (given, wanted))
        require(wanted.is_unique, f"{table.source}: none of its ids is that of a row of {dataset.source}; see data.id=")
    advice = "for a line for each item and label, say data.long=true"
    table.refuse(table.frame[id_column], given.duplicated(), f"is repeated; {advice}")
    places = given.get_indexer(wanted)
    if (places < 0).all():
        examples = f"it has {listing(given, 2)}, and {dataset.source} has {listing(wanted, 2)}"
        raise MlxError(f"{table.source}: no id in column {id_column!r} is that of a row: {examples}; see data.id=")
    is_negative = options.blank == "negative"
    if len(lacked := wanted[places < 0]):
        effect = "have no labels" if is_negative else "are unknown; data.blank=negative gives them no labels"
        log.warning(f"{table.source}: lacks {len(lacked):,} ids, such as {listing(lacked[:3])}; these rows {effect}")
    if extra := len(given) - len(set(places) - {-1}):
        log.warning(f"{table.source}: {extra:,} of its {len(given):,} ids have no row in {dataset.source}")
    lacking = np.full((1, len(labels.names)), 0 if is_negative else np.nan, np.float32)
    matrix = sparse.vstack([labels.matrix, sparse.csr_array(lacking)], "csr")[places]
    roles = dataset.roles and dataset.roles | {"labels": [f"{listing(used)} in {table.source}"]}
    return replace(dataset, labels=Labels(labels.names, matrix, labels.listed), roles=roles)


def _joined_by_position(dataset: Dataset, table: Table, request: Request) -> Dataset:
    sizes = f"has {len(table.frame):,} rows and no ids, but {dataset.source} has {len(dataset):,}"
    require(len(table.frame) == len(dataset), f"{table.source}: {sizes}; give both files a column of ids")
    labels, used = read_labels(table, _with_label_columns(table, "", request), set())
    roles = dataset.roles and dataset.roles | {"labels": [f"{listing(used)} in {table.source}"]}
    return replace(dataset, labels=labels, roles=roles)


def _keys(ids: np.ndarray) -> pd.Index:
    texts = (from_spreadsheet_text(str(row_id)) for row_id in ids.tolist())
    return pd.Index([whole_number(text).replace("\\", "/") for text in texts], dtype=object)


def _with_label_columns(table: Table, id_column: str, request: Request) -> Request:
    """Without a setting that the file has columns for, everything beside the id is labels."""
    options = request.options
    not_labels = (id_column, table.columns.get(options.label_value or ""))
    others = [name for name in table.columns.names if name not in not_labels]
    is_named = table.columns.matching(*options.named("labels") or ["labels"])
    if is_named or not others or (options.labels and request.needs("labels") and request.role == "train"):
        return request
    are_numbers = NumberReader(table, others, options.decimal).are_bare_numbers(others[0])
    is_indicator = are_numbers or trimmed(table.frame[others[0]]).str.lower().isin(list(WORDS)).all()
    is_list = len(others) == 1 and (is_long(table, request) or not is_indicator)
    return replace(request, options=replace(options, labels=others[0] if is_list else others))
