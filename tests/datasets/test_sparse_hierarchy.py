"""The sparse closure of labels under a hierarchy, against the same rules on dense arrays."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from mlx.datasets import Labels, LabelSpace, ReadOptions
from mlx.datasets.labels.hierarchy import Hierarchy, conformed_labels, with_denials
from mlx.datasets.labels.structure import structured

CELLS = st.sampled_from([0, 0, 1, 0.5, np.nan])


@st.composite
def spaces(draw):
    names = list("abcdefg")[: draw(st.integers(2, 7))]
    parents = {
        name: draw(st.sets(st.sampled_from(names[:place]), max_size=2)) for place, name in enumerate(names) if place
    }
    parents = {name: sorted(above) for name, above in parents.items() if above} or {"b": ["a"]}
    return LabelSpace(draw(st.permutations(names)), parents)


def matrices(rows, columns):
    return arrays(np.float32, (rows, columns), elements=CELLS, fill=st.nothing())


def dense_closure(labels, space):
    """Return the closed values, and the number of negatives that a positive descendant overrules."""
    ancestors = Hierarchy.of(space).ancestors.toarray() > 0
    values = labels.aligned(space).dense()
    has_column = (labels.space.positions(space) >= 0) & (not labels.listed)
    if not labels.listed:
        values[:, (ancestors.sum(axis=0) > 1) & ~has_column] = 0
    positive = (np.nan_to_num(values)[:, :, None] * ancestors).max(axis=1)
    denied = (values == 0) & has_column
    is_open = np.isnan(values) & ~((denied & (positive == 0)) @ ancestors.T) & (positive == 0)
    return np.where((is_open @ ancestors) & (positive == 0), np.nan, positive), (denied & (positive > 0)).sum()


@given(spaces(), st.booleans(), st.data())
def test_the_closure_equals_the_dense_one(space, listed, data):
    names = data.draw(st.lists(st.sampled_from([*space, "other"]), min_size=1, unique=True))
    labels = Labels.from_matrix(names, data.draw(matrices(4, len(names))), listed)
    expected, clashes = dense_closure(labels, space)
    with patch("mlx.datasets.labels.hierarchy.log") as log:
        found = conformed_labels(labels, space)
    np.testing.assert_array_equal(found.dense(), expected)
    assert found.matrix.nnz == np.count_nonzero(expected) and found.matrix.dtype == np.float32
    assert f" {clashes} cells" in log.warning.call_args[0][0] if clashes else not log.warning.called


@given(spaces(), st.integers(0, 2), st.data())
def test_denials_equal_the_dense_ones(space, added_rows, data):
    before, after = (data.draw(matrices(rows, len(space))) for rows in (3, 3 + added_rows))
    found = with_denials(Labels(space, sparse.csr_array(before)), Labels(space, sparse.csr_array(after)))
    after[:3][((before > 0) & (after[:3] == 0)) @ Hierarchy.of(space).ancestors.toarray().T > 0] = 0
    np.testing.assert_array_equal(found.dense(), dense_closure(Labels(space, sparse.csr_array(after), True), space)[0])


@pytest.mark.parametrize("listed", [True, False])
def test_many_labels_need_little_memory(listed):
    rows, names = 50_000, [f"a{leaf // 1000}/b{leaf // 10}/c{leaf}" for leaf in range(11_000)]
    cells = (np.arange(rows), np.arange(rows) % len(names))
    labels = Labels.from_matrix(names, sparse.csr_array((np.ones(rows), cells)), listed)
    tracemalloc.start()
    try:
        closed = structured(labels, "t", ReadOptions(hierarchy="/"), LabelSpace(), keeps=False)
        corrected = with_denials(closed, closed)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert closed.matrix.nnz == corrected.matrix.nnz == 3 * rows and peak < 100e6
