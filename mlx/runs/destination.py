"""Whether a training run may use its folder: as a new run, to resume one, or to replace one."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlx.base.components import Choice
from mlx.base.distributed import from_all, is_main_process
from mlx.base.errors import require
from mlx.base.ownership import REPLACEMENT, resumed_folder, stored_config
from mlx.base.storage import existing, model_folder
from mlx.datasets.sources import named_files
from mlx.members.architecture import with_default
from mlx.members.neural.checkpoints import FILE_NAME, MEMBERS_FOLDER, check_all_have_the_same
from mlx.runs import folders

log = logging.getLogger(__name__)


def working_folder(folder: Path, is_named: bool, resume: bool, overwrite: bool, data: Mapping[str, Any]) -> Path:
    """Check that the run may use `folder`, and return where it works: there, or beside the files that it replaces."""
    require(not (resume and overwrite), "give resume=true or overwrite=true, not both")
    require(is_named or not resume, "resume=true needs the folder of the run, as out=")
    if resume:
        check_all_have_the_same(resumed_folder(folder))
    if folder.exists() and is_main_process():
        with folders.exclusive(folder):
            pass
    if resume and (resumed_folder(folder) / FILE_NAME).exists():
        return resumed_folder(folder)
    folders.refuse_finished(folder, overwrite)
    advice = "say resume=true to go on with it, or overwrite=true"
    require(overwrite or not (folder / FILE_NAME).exists(), f"{folder / FILE_NAME}: is of an earlier run; {advice}")
    folders.refuse_model(folder, overwrite)
    written = ["config.yaml", FILE_NAME, MEMBERS_FOLDER, "model", *folders.RECORDS, *folders.RESULTS]
    folders.refuse_clashes(
        folder, written if data.get("train") or data.get("pool") else [*written, "demo"], overwrite, named_files(data)
    )
    if resume:
        require(data.get("train") or stored_config(existing(folder)), f"{folder}: holds no run to resume")
        log.warning(f"{folder}: has no checkpoint, so the run starts from the beginning")
    replaces = overwrite and any((folder / name).exists() for name in written)
    return from_all(folder / REPLACEMENT if replaces else folder)[0]


def check_same_results(folder: Path, choices: Mapping[str, Choice | None], data: Mapping[str, Any]) -> None:
    """A finished run is not written again, so it must not print figures for a rule or a test file that it lacks."""
    saved = json.loads((model_folder(folder) / "model.json").read_bytes())["architecture"]["decision"]
    decision = json.loads(json.dumps(with_default("decision", choices.get("decision"), "balanced_f1").saved()))
    is_same = saved["name"] == decision["name"] and saved["options"].items() <= decision["options"].items()
    advice = f"for another rule, run mlx calibrate model={folder} decision=..."
    require(is_same, f"{folder}: has finished with decision={saved['name']} and its options; {advice}")
    stored = stored_config(folder).get("data", {})
    is_same = all(str(data.get(key)) == str(stored.get(key)) for key in ("test", "test_labels"))
    require(
        is_same, f"{folder}: has finished; to measure it on another file, run mlx evaluate model={folder} data.test=..."
    )
