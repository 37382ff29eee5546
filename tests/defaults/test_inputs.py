"""Inputs are used whole, and as they were meant."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mlx
from tests.datasets.helpers import read
from tests.defaults.helpers import listed, measurements, orders, train


def discs(rows, seed):
    """A bright square on the left, on the right, on both sides or on neither."""
    random = np.random.default_rng(seed)
    truth, pixels = random.random((rows, 2)) < 0.45, random.integers(20, 60, (rows, 16, 16), dtype=np.uint8)
    for side, columns in enumerate([slice(2, 6), slice(10, 14)]):
        pixels[truth[:, side], 6:10, columns] = 220
    images = pd.Series([Image.fromarray(image) for image in pixels], dtype=object)
    return pd.DataFrame({"image": images, "labels": listed(truth, ["left", "right"])})


def test_images_are_not_flipped_if_that_changes_a_label_and_deeper_ones_are_refused():
    run = train(discs(200, 0), test=discs(60, 1), image="image", encoder={"_target_": "cnn", "image_size": 16})
    assert run.metrics["test"]["macro_f1"] > 0.95
    with pytest.raises(mlx.MlxError, match="8-bit"):
        run.model.predict([Image.fromarray(np.full((16, 16), 3000, np.uint16))])


def test_series_are_not_cropped_if_that_loses_a_label():
    random = np.random.default_rng(0)
    truth, values = random.random((260, 2)) < 0.4, 0.3 * random.normal(size=(260, 1, 160))
    values[truth[:, 0], 0, :6] += 2
    values[truth[:, 1], 0, -6:] -= 2
    rows = pd.DataFrame({"series": list(values), "labels": listed(truth, ["start", "end"])})
    run = train(rows[:200], test=rows[200:], series="series", encoder={"channels": 8}, epochs=12, folds=1)
    assert run.metrics["test"]["map"] > 0.95


def test_a_long_text_is_read_to_its_end(tiny_bert):
    texts = ["the big house " * 25 + colour for colour in ("red", "blue")]
    rows = pd.DataFrame({"text": texts * 10, "labels": ["red", "blue"] * 10})
    rows["text"] = ["a " * row + text for row, text in enumerate(rows.text)]
    scores = train(rows, text="text", encoder=str(tiny_bert), epochs=1, folds=1).model.predict_proba(texts)
    assert not np.array_equal(scores[0], scores[1])


@pytest.mark.parametrize("zeros", [0, 4], ids=["only ticks", "a few zeros"])
def test_a_sheet_of_ticks_asks_what_a_blank_means(zeros, cli):
    rows = measurements(200).drop(columns="labels")
    rows = rows.join((rows.abs() > 1.3).replace({True: "1", False: ""}).add_prefix("is_"))
    rows.loc[rows.index[rows.is_x0 == ""][:zeros], "is_x0"] = "0"
    rows.to_csv("t.csv", index=False)
    arguments = ("train", "data.train=t.csv", "data.labels=is_*", "trainer.epochs=1")
    assert "data.blank=negative" in cli(*arguments, status=1).err
    cli(*arguments, "data.blank=negative")


def test_a_block_of_untagged_rows_asks_what_a_blank_means(cli):
    rows = measurements(300, cut=-1)
    rows.loc[100:, "labels"] = ""
    rows.to_csv("t.csv", index=False)
    error = cli("train", "data.train=t.csv", status=1).err
    assert "line 102" in error and "data.blank=" in error


def test_like_sheets_are_all_read_or_one_is_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for seed, month in enumerate(["May", "June"]):
            orders(20, seed=seed).to_excel(book, sheet_name=month, index=False)
    with pytest.raises(mlx.MlxError, match=r"May.*June.*data\.sheet="):
        read(tmp_path / "t.xlsx", text="text")
    assert [len(read(tmp_path / "t.xlsx", text="text", sheet=sheet)) for sheet in ("*", "June")] == [40, 20]


def test_an_empty_row_keeps_its_place_among_the_predictions(cli, write):
    train(orders(64), text="text", epochs=1, out="run")
    write("new.csv", "text,note\none saw,a\n,\none rasp,c\n")
    found = [json.loads(line) for line in cli("predict", "model=run", "data.input=new.csv").out.splitlines()]
    assert len(found) == len({row["id"] for row in found}) == 3


def test_a_column_of_sentences_is_read_as_text():
    rows = orders(60).assign(seats=np.arange(60) % 7)
    rows = rows.assign(body="please send me just " + rows.pop("text"))
    assert train(rows, epochs=1).model.schema.parts["body"].kind == "text"


def test_excel_serials_are_dates_and_a_bad_date_is_refused_with_its_place(tmp_path):
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(900, size=90), "D")
    rows, serials = measurements(90).assign(sold=days), (days - pd.Timestamp("1899-12-30")).days
    rows.to_excel(tmp_path / "dates.xlsx", index=False)
    dates = read(tmp_path / "dates.xlsx")
    rows.assign(sold=serials).to_excel(tmp_path / "serials.xlsx", index=False)
    assert np.array_equal(read(tmp_path / "serials.xlsx", "test", dates).inputs.numbers, dates.inputs.numbers)
    rows.assign(sold=[*serials[:3], *days[3:]]).to_excel(tmp_path / "mixed.xlsx", index=False)
    assert np.array_equal(read(tmp_path / "mixed.xlsx").inputs.numbers, dates.inputs.numbers)
    rows.assign(sold=["2023-02-30", *days[1:].strftime("%Y-%m-%d")]).to_csv(tmp_path / "typo.csv", index=False)
    with pytest.raises(mlx.MlxError, match=r"line 2, column 'sold': '2023-02-30'"):
        read(tmp_path / "typo.csv")


def test_a_huge_value_in_a_series_gives_an_error_and_no_prediction(cli, write):
    rows = pd.DataFrame({"series": list(np.random.default_rng(0).normal(size=(30, 1, 24))), "labels": ["a", "b"] * 15})
    train(rows, series="series", encoder={"channels": 8}, epochs=1, out="run")
    write("new.jsonl", json.dumps({"series": [[3.4e38, *[0] * 23]]}))
    refused = cli("predict", "model=run", "data.input=new.jsonl", status=1)
    assert ("line 1" in refused.err, refused.out) == (True, "")
