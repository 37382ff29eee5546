import pandas as pd

import mlx
from mlx.encoders.text.transformer import Transformer
from tests import samples


def test_compare_ranks_on_validation_and_goes_on_where_it_stopped(cli, tmp_path):
    samples.write_table(tmp_path / "test.csv", seed=1)
    arguments = ["compare", f"data.train={samples.write_table(tmp_path / 't.csv')}", "data.test=test.csv", "out=board"]
    arguments += ["seeds=2", "trainer.epochs=3", "trainer.folds=2", "losses=[asl]"]
    cli(*arguments, "heads=[linear]", "baselines=[]")
    printed = cli(*arguments, "heads=[linear,chain]").out
    assert "chain, seed 0" in printed
    assert "linear, seed 0" not in printed
    board = pd.read_csv(tmp_path / "board/leaderboard.csv")
    assert set(board["model"]) == {
        "linear",
        "chain",
        "linear+asl",
        *(f"sklearn-{name}" for name in ("logistic", "chains", "tree", "extra_trees")),
    }
    assert board["val_macro_f1"].is_monotonic_decreasing
    assert (board["test_map"] > 0.6).all()
    winner = next(name for name in board["model"] if "sklearn" not in name)
    assert mlx.load(printed.split()[-1]).architecture.head.name == winner.partition("+")[0]
    assert "other trainer" in cli(*arguments, "trainer.lr=1", status=1).err


def test_frozen_features_are_shared(cli, tmp_path, tiny_bert, monkeypatch):
    rows, forward = [], Transformer.forward
    monkeypatch.setattr(
        Transformer, "forward", lambda self, batch: rows.append(len(batch["input_ids"])) or forward(self, batch)
    )
    data = [f"data.train={samples.write_table(tmp_path / 't.csv', 'text')}", "data.text=text"]
    cli(
        "compare",
        *data,
        f"encoder.name={tiny_bert}",
        "encoder.frozen=true",
        "heads=[linear,cocoa]",
        "losses=[]",
        "baselines=[tree]",
        "seeds=2",
        "trainer.epochs=1",
    )
    assert sum(rows) == 120


def test_the_baselines_take_sparse_features(cli, tmp_path):
    data = [f"data.train={samples.write_table(tmp_path / 't.csv', 'text')}", "data.text=text"]
    cli("compare", *data, "heads=[linear]", "losses=[]", "seeds=1", "trainer.epochs=1", "out=board")
    assert (pd.read_csv(tmp_path / "board/leaderboard.csv")["val_map"] > 0.9).sum() == 5
