import numpy as np
from scipy import sparse

from mlx import datasets
from mlx.datasets.sources import Sources


def read(path, role="train", like=None, **options):
    return datasets.read(path, datasets.ReadOptions(**options), role, like and datasets.schema_of(like))


def sets(dataset):
    return [{dataset.labels.names[j] for j in np.flatnonzero(row > 0)} for row in dataset.labels.dense()]


def numbers(dataset):
    matrix = dataset.inputs.numbers
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def splits(train, **settings):
    return Sources.of({"train": train, **settings}).splits()


def parents(dataset):
    return {(parent, child) for child, above in dataset.labels.space.parents.items() for parent in above}
