import re
import shlex

import pytest

from mlx.cli.overrides import translate
from mlx.components import builtin
from tests.cli.test_commands import lines, metrics
from tests.samples import ROOT, write_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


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
    commands = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for command, rest in re.findall(r"(?m)(?:^mlx |\b(?=(?:train|evaluate|predict)\.py))(\w+)(?:\.py)?(.*)", commands):
        for override in (word for word in shlex.split(rest, comments=True) if not word.startswith("--")):
            assert translate(command, override, False, [])
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    ("group", "page"), [("encoder", "training"), ("head", "heads"), ("loss", "heads"), ("decision", "decisions")]
)
def test_every_component_is_documented(group, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in builtin(group) if f"`{name}`" not in text] == []
