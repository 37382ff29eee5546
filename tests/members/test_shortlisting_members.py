"""`nearest_rows` and `name_terms`, against naive versions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from mlx.datasets import Dataset, Labels, as_inputs
from tests import samples
from tests.samples import fit


def held_out(train, val, member, encoder=None, **settings):
    fitted = fit(train, val, encoder=encoder, members=[member], folds=1, device="cpu", **settings)
    return fitted.held_out.scored, fitted.model.blend.encoder


def vectors(encoder, inputs):
    return sparse.csr_array(encoder.prepare(inputs).matrices()[""]).toarray()


def test_the_nearest_rows_vote_on_the_labels_that_they_know():
    data, val = samples.dataset(rows=60), samples.dataset(rows=20, seed=1)
    train = Dataset("partial", data.ids, data.inputs, data.labels.hide(0.3, 0))
    member = {"_target_": "nearest_rows", "rows": 7, "sharpness": 3, "centre_rows": 1}
    found, encoder = held_out(train, val, member, "identity")
    known, new, truth = vectors(encoder, train.inputs), vectors(encoder, val.inputs), train.truth.dense()
    known, new = known - known.mean(axis=0), new - known.mean(axis=0)
    for row, scores in zip(new, found.values, strict=True):
        cosines = known @ row / np.linalg.norm(known, axis=1) / np.linalg.norm(row)
        voters = np.argsort(-cosines)[:7]
        votes = np.exp(3 * cosines[voters]) / np.exp(3 * cosines[voters]).sum()
        shares = votes @ np.nan_to_num(truth[voters]) / (votes @ ~np.isnan(truth[voters]) + 0.001)
        assert np.exp(scores) == pytest.approx(shares + 0.001, abs=1e-4)


def test_name_terms_lists_the_names_with_the_highest_cosine():
    names = ["red wine", "red", "white wine", "green tea", "4012"]
    texts = ["red wine red", "green tea and white wine", "red tea 4012", "white wine wine green 4012"] * 3
    data = Dataset("drinks", np.arange(12), as_inputs(texts), Labels.from_matrix(names, np.eye(12, 5)))
    val = replace(
        data[:4], inputs=as_inputs([f"{text} bottles" for text in ("wine red red", "white tea", "tea", "4012")])
    )
    found, encoder = held_out(data, val, "name_terms", shortlist=3)
    cosines = vectors(encoder, val.inputs) @ vectors(encoder, as_inputs([*names[:4], ""])).T
    assert found.labels[0, 0] == 0
    np.testing.assert_allclose(found.values, -np.sort(-cosines)[:, :3], atol=1e-5)
    np.testing.assert_allclose(found.values, np.take_along_axis(cosines, found.labels, 1), atol=1e-5)
