"""The labels of Clus's ARFF files, which are one attribute of the type `hierarchical`."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from mlx.base.errors import MlxError, require
from mlx.datasets.labels import Labels, cell_matrix
from mlx.datasets.labels.hierarchy import parents_first
from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.readers.arff_syntax import Arff

_ROOT = "root"


def _label_space(path: Path, taxonomy: list[str]) -> LabelSpace:
    """A tree is declared by its paths, such as `01/03`. A graph is declared by `parent/child` edges from `root` on."""
    paths = [item.split("/") for item in taxonomy if item]
    is_graph = all(len(steps) == 2 for steps in paths) and any(steps[0] == _ROOT for steps in paths)
    if not is_graph:
        paths = [[_ROOT, *("/".join(steps[: depth + 1]) for depth in range(len(steps)))] for steps in paths]
    edges = dict.fromkeys(edge for steps in paths for edge in pairwise(steps))
    space = LabelSpace(dict.fromkeys(name for edge in edges for name in edge if name != _ROOT))
    for parent, child in edges:
        if parent != _ROOT:
            space.parents.setdefault(child, []).append(parent)
    parents_first(space.parents, str(path))
    require(len(set(space.positions(space))) == len(space), f"{path}: has labels that differ only in case")
    return space


def read_labels(path: Path, arff: Arff, position: int) -> Labels:
    """A row's labels are joined by `@`, and `?` leaves them all unknown."""
    attribute, codes = arff.attributes[position], arff.column(position)
    space, cells = _label_space(path, attribute.taxonomy), [*attribute.values, ""]
    column_of, found = {name: column for column, name in enumerate(space)}, []
    for row, code in enumerate(np.nan_to_num(codes, nan=-1).astype(int).tolist()):
        for name in filter(None, map(str.strip, cells[code].split("@"))):
            if name in column_of:
                found.append((row, column_of[name]))
            elif name != _ROOT:
                problem = f"{name[:80]!r} is not in the hierarchy of {attribute.name!r}"
                raise MlxError(f"{path}, line {arff.lines[row]}: {problem}")
    rows, columns = np.array(found, int).reshape(-1, 2).T
    matrix = cell_matrix(rows, columns, np.ones(len(rows)), (len(codes), len(space)))
    return Labels(space, matrix, listed=True).without(np.flatnonzero(np.isnan(codes)))
