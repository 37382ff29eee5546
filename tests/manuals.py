"""Following a manual, be it today's or a release's. A page is a list of code blocks, each with its language."""

import importlib
import re
import shlex
from pathlib import Path

import pandas as pd

from tests.samples import write_table

# What downloads data or weights or needs files of other kinds, and the server, which runs until it is stopped.
_LEFT_OUT = re.compile(
    r"\bdata=|experiment=|encoders?=.*transformer|encoder\.(name|windows)=|frozen_|tickets\.csv|data\.(image|series)="
    r"|out=runs/big|trackers=|unread\.jsonl|^serve|^upgrade"
)


def page(file):
    return re.findall(r"```(sh|python|py)\n(.*?)```", file.read_text(encoding="utf-8"), re.DOTALL)


def commands(blocks):
    """Each documented mlx command, as its arguments."""
    text = "".join(code for language, code in blocks if language == "sh").replace("\\\n", " ")
    found = re.findall(r"(?m)(?:^mlx |\b(?=(?:train|evaluate|predict)\.py))(\w+)(?:\.py)?(.*)", text)
    return [[command, *shlex.split(rest, comments=True)] for command, rest in found]


def run_commands(pages, cli):
    """Runs the pages' commands on the files of `write_files`, and returns the names of those that ran."""
    ran = set()
    for command in (command for blocks in pages for command in commands(blocks)):
        if _LEFT_OUT.search(" ".join(command)):
            continue
        cli(
            *command,
            *(["trainer.epochs=2", "trainer.folds=2"] if command[0] in ("train", "compare", "distill") else []),
        )
        ran.add(command[0])
        if command[0] in ("audit", "suggest"):
            path = command[-1].removeprefix("out=")
            asked = pd.read_csv(path, dtype=str)
            asked.assign(**{"answer": "yes"} if "answer" in asked else {"labels": "red"}).to_csv(path, index=False)
    return ran


def follow(blocks, cli, *for_training):
    """Does all that a page says, in order. A Python block that starts with `# NAME.py` is saved as that file."""
    names = {}
    for language, code in blocks:
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
            importlib.invalidate_caches()
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.replace("\\\n", " ").splitlines()):
                arguments += for_training if arguments[0] == "train" else ()
                cli(*arguments) if program == "mlx" else exec(arguments[1], {})
    return names


def write_files(folder):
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
    (folder / "taxonomy.yaml").write_text("colour: [red, green]\nfraud:")
    (folder / "descriptions.yaml").write_text("red: like a red boat")
    (folder / "shards").mkdir()
    for part in range(2):
        table[part::4].to_csv(folder / f"{2023 + part}.csv", index=False)
        table[part + 2 :: 4].to_parquet(folder / f"shards/test-{part}.parquet", index=False)
