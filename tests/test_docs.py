import re
import shlex

import pandas as pd
import pytest

from mlx.cli import COMMANDS
from mlx.cli.overrides import translate
from mlx.components import builtin
from tests.cli.test_commands import lines, metrics
from tests.samples import ROOT, write_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """Each documented mlx command, as its arguments."""
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"(?m)(?:^mlx |\b(?=(?:train|evaluate|predict)\.py))(\w+)(?:\.py)?(.*)", text)
    return [[command, *shlex.split(rest, comments=True)] for command, rest in found]


def write_the_manuals_files(folder):
    for seed, name in enumerate(["train", "test", "new", "recent", "fresh", "partial"]):
        frame = pd.read_csv(write_table(folder / f"{name}.csv", seed=seed), keep_default_na=False)
        frame["labels"] = frame["labels"].str.replace("blue", "fraud")
        if name == "partial":
            frame = frame.drop(columns="labels").assign(red="?", green=0, fraud=1)
        frame.to_csv(folder / f"{name}.csv", index=False)
    write_table(folder / "films.csv", "combined")
    texts = pd.read_csv(write_table(folder / "texts.csv", "text"), keep_default_na=False).rename(
        columns={"text": "body"}
    )
    texts.rename(columns={"labels": "tags"}).to_csv(folder / "reviews.csv", index=False)
    texts.rename(columns={"labels": "topics"}).to_json(folder / "posts.jsonl", orient="records", lines=True)
    texts[["id", "labels"]].to_csv(folder / "labels.csv", index=False)
    texts.drop(columns="labels").to_csv(folder / "texts.csv", index=False)
    table = pd.read_csv(folder / "train.csv", keep_default_na=False)
    table.assign(fold=["train", "val", "test"] * (len(table) // 3)).to_csv(folder / "all.csv", index=False)
    (folder / "shards").mkdir()
    for part in range(2):
        table[part::4].to_csv(folder / f"{2023 + part}.csv", index=False)
        table[part + 2 :: 4].to_parquet(folder / f"shards/test-{part}.parquet", index=False)


def test_the_manuals_commands_run(cli, tmp_path):
    write_the_manuals_files(tmp_path)
    # What downloads data or weights, and the server, which runs until it is stopped.
    left_out = re.compile(r"\bdata=|experiment=|data\.image=|encoder=transformer|out=runs/big|^serve")
    pages = ["training", "data", "labels", "inputs", "heads", "decisions", "labelling", "deployment", "scale"]
    ran = set()
    for page in [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in pages)]:
        for command in commands(page):
            if left_out.search(" ".join(command)):
                continue
            quickly = ["trainer.epochs=2", "trainer.folds=2"] * (command[0] == "compare")
            cli(*command, *quickly)
            ran.add(command[0])
            if command[0] in ("audit", "suggest"):
                path = command[-1].removeprefix("out=")
                asked = pd.read_csv(path, dtype=str)
                asked.assign(**{"answer": "yes"} if "answer" in asked else {"labels": "red"}).to_csv(path, index=False)
    assert ran == set(COMMANDS) - {"serve"}


def test_the_example_of_ones_own_head(cli, write, tmp_path):
    page = ROOT / "docs" / "extending.md"
    write("my_heads.py", blocks(page, "python")[0])
    write_table(tmp_path / "train.csv")
    for command in blocks(page, "sh")[0].splitlines():
        cli(*shlex.split(command)[1:])
    assert metrics(tmp_path / "runs/cosine")["val"]["map"] > 0.9
    assert len(lines(tmp_path / "tags.jsonl")) == 120
    assert "trust=" in cli("predict", "model=runs/cosine/model", "data.input=train.csv", status=1).err
    write("conf/head/cosine.yaml", "_target_: my_heads.Cosine")
    assert (
        "my_heads.Cosine"
        in cli("train", "--config-dir", "conf", "head=cosine", "data.train=train.csv", "trainer.epochs=1").out
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_settings_and_links_exist(page):
    for command, *arguments in commands(page):
        for override in (word for word in arguments if not word.startswith("--")):
            assert translate(command, override, False, [])
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    ("group", "page"), [("encoder", "training"), ("head", "heads"), ("loss", "heads"), ("decision", "decisions")]
)
def test_every_component_is_documented(group, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in builtin(group) if f"`{name}`" not in text] == []
