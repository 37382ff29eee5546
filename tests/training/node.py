"""Run under torchrun: several `mlx train` commands in turn, since starting the processes takes most of a test's time.

Each argument is a JSON list of overrides; or the word "copy", which copies ../first/run to the other process's folder;
or the word "heads", which saves the outcomes of worker.py as RANK.pt.
The last process sends itself SIGTERM at step $STOP_AT of the first command. Each writes its results to a file.
"""

import io
import json
import os
import shutil
import signal
import sys
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from mlx import Callback
from mlx.base.distributed import from_all, process_count, process_index
from mlx.calibration import HeldOut
from mlx.cli import main
from mlx.datasets.modalities import image
from mlx.encoders.image.batches import ImageSettings
from mlx.members.neural.loop import Loop
from mlx.report import explanations
from tests.training.worker import outcomes

calls, stops = Counter(), {"step": int(os.environ.get("STOP_AT", 0))}


class StopInTheLastProcess(Callback):
    def on_step_end(self, state):
        if state.epoch == 2 and process_index() == process_count() - 1:
            state.stop()


def counted(owner, name):
    original = getattr(owner, name)

    def counting(*arguments):
        calls[name] += 1
        if calls[name] == stops.get(name) and process_index() == process_count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    setattr(owner, name, counting)


def result_of(overrides):
    status = 0
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        try:
            main("train", overrides)
        except SystemExit as stop:
            status = stop.code
    result = {"printed": printed.getvalue(), "status": status, **calls}
    calls.clear()
    stops.clear()
    return result


if __name__ == "__main__":
    explanations.SECONDS_IN_A_REPORT = 0
    image.MOST_CHECKED_FIRST = 10
    for owner, name in [(Loop, "step"), (HeldOut, "validation_metrics"), (ImageSettings, "pixels")]:
        counted(owner, name)
    results = []
    for command in sys.argv[1:]:
        if command == "heads":
            torch.save(outcomes(), f"{process_index()}.pt")
        elif command != "copy":
            results.append(result_of(json.loads(command)))
        elif process_index():
            shutil.copytree("../first/run", "run", dirs_exist_ok=True)
        from_all(None)
    Path(f"results{process_index()}.json").write_text(json.dumps(results))
