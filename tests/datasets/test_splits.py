import numpy as np
import pytest

from mlx import MlxError
from mlx.datasets import Labels
from mlx.datasets.demo import source_pools
from mlx.datasets.splits import stratify, stratify_by_rarest

VALUES = np.random.default_rng(0).random((1000, 8)) < 0.5 ** np.arange(1, 9)
LABELS = Labels.from_matrix(list("abcdefgh"), VALUES)


@pytest.mark.parametrize("shares", [[0.8, 0.2], [0.2] * 5])
def test_every_part_gets_its_share_of_every_label(shares):
    parts = stratify(LABELS, shares, seed=0)
    for part, share in enumerate(shares):
        assert VALUES[parts == part].sum(axis=0) == pytest.approx(share * VALUES.sum(axis=0), abs=1.5)
        assert (parts == part).sum() == pytest.approx(share * 1000, abs=2)


def test_a_long_tail_leaves_the_hold_out_its_rows():
    own_label_each = Labels.from_matrix(list(map(str, range(300))), np.eye(300))
    assert 53 <= stratify(own_label_each, [0.8, 0.2], 0).sum() <= 60


def test_the_seed_decides():
    first, again, other = (stratify(LABELS, [0.5, 0.5], seed) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).mean() > 0.3


def test_groups_stay_whole():
    groups = np.random.default_rng(1).integers(0, 90, 1000).astype(str)
    parts = stratify(LABELS, [0.75, 0.25], 0, groups)
    assert not set(groups[parts == 0]) & set(groups[parts == 1])
    assert parts.mean() == pytest.approx(0.25, abs=0.04)


def test_tiny_sets():
    assert sorted(stratify(LABELS[:2], [0.9, 0.1], 0)) == [0, 1]
    with pytest.raises(MlxError, match="2 rows cannot be split into 3"):
        stratify(LABELS[:2], [1 / 3] * 3, 0)


def test_the_demo_shares_no_source_digit_between_splits():
    pools = source_pools(np.zeros(1797))
    assert sorted(np.concatenate(list(pools.values()))) == list(range(1797))


def test_a_split_by_the_rarest_label_shares_out_each_label_and_keeps_groups():
    random = np.random.default_rng(0)
    label_of_row = random.zipf(1.3, 4000) % 900
    labels = Labels.from_matrix(list(map(str, range(900))), np.eye(900)[label_of_row])
    parts, counts = stratify_by_rarest(labels, [0.8, 0.2], 0), np.bincount(label_of_row, minlength=900)
    assert np.abs(np.bincount(label_of_row[parts == 1], minlength=900) - 0.2 * counts).max() < 2.5
    assert parts[counts[label_of_row] == 1].mean() == pytest.approx(0.2, abs=0.01)
    assert (parts != stratify_by_rarest(labels, [0.8, 0.2], 1)).any()
    parts = stratify_by_rarest(labels, [1 / 3] * 3, 0, np.arange(4000) // 8).reshape(-1, 8)
    assert (parts == parts[:, :1]).all() and np.ptp(np.bincount(parts[:, 0])) < 4
