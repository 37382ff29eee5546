import numpy as np
from scipy import sparse

from mlx import datasets


def read(path, role="train", like=None, **options):
    return datasets.read(path, datasets.ReadOptions(**options), role, like and datasets.schema_of(like))


def sets(dataset):
    return [{dataset.labels.names[j] for j in np.flatnonzero(row > 0)} for row in dataset.labels.dense()]


def numbers(dataset):
    matrix = dataset.inputs.numbers
    return matrix.toarray() if sparse.issparse(matrix) else matrix
