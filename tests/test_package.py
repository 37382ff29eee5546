import json
import shutil
import subprocess

import pytest

from tests.samples import ROOT, python, write_table


def test_import_metrics_and_help_do_without_torch():
    script = (
        "import sys, mlx, mlx.cli; mlx.metrics.evaluate([[1, 0]], [[.9, .1]]); mlx.cli.main('train', ['--help']);"
        "assert 'torch' not in sys.modules"
    )
    assert "per_label" in python("-c", script)


def test_libraries_that_probe_for_apples_mlx_still_work():
    import einops
    import numpy as np
    from transformers.utils.generic import is_tensor

    assert is_tensor([1]) is False
    assert einops.rearrange([np.zeros((2, 3))], "n a b -> b a n").shape == (3, 2, 1)


def test_apples_mlx_is_not_shadowed(write, tmp_path):
    write("apple/mlx/core.py", "maker = 'apple'")
    write("apple/mlx/nn/__init__.py", "")
    script = "import sys; sys.path.append(sys.argv[1]); import mlx.core, mlx.nn, mlx.base.errors; print(mlx.core.maker)"
    assert python("-c", script, tmp_path / "apple").strip() == "apple"
    write("copy/mlx/heads/__init__.py", "")
    script = "import sys; sys.path.append(sys.argv[1]); import mlx; print(*mlx.__path__)"
    assert str(tmp_path) not in python("-c", script, tmp_path / "copy")
    ours = {path.stem for path in (ROOT / "mlx").iterdir()}
    assert not ours & {"nn", "optimizers", "utils", "extension", "data", "__main__"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(origin, tmp_path):
    source = tmp_path / "source"
    for name in ("mlx", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source)
        requirement = next((tmp_path / "dist").glob("*.whl"))
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "."],
        ):
            subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
        requirement = f"git+{source.as_uri()}"
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, requirement)
    shutil.rmtree(source)

    where = python("-c", "import mlx.base.components as c; print(c.CONFIGS)", cwd=tmp_path, PYTHONPATH=str(site))
    assert where.strip() == str(site / "mlx" / "configs")
    if origin == "git":  # The files are the wheel's, so training would show nothing more.
        assert "trainer.epochs" in python(site / "bin" / "mlx", "train", "--help", cwd=tmp_path, PYTHONPATH=str(site))
        return
    data = write_table(tmp_path / "train.csv")
    python(
        site / "bin" / "mlx",
        "train",
        f"data.train={data}",
        "trainer.epochs=5",
        "out=run",
        cwd=tmp_path,
        PYTHONPATH=str(site),
    )
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["val"]["map"] > 0.8
