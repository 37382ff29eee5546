"""Run under torchrun: the command line, reporting its work, and sending itself SIGTERM at step $STOP_AT."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

from mlx import Callback
from mlx.calibration import HeldOut
from mlx.cli import main
from mlx.datasets.modalities import image
from mlx.encoders.image_batches import ImageSettings
from mlx.members.neural.loop import Loop
from mlx.processes import process_count, process_index

calls = Counter()


class StopInTheLastProcess(Callback):
    def on_step_end(self, state):
        if state.epoch == 2 and process_index() == process_count() - 1:
            state.stop()


def counted(owner, name):
    original = getattr(owner, name)

    def counting(*arguments):
        calls[name] += 1
        if name == "step" and calls[name] == int(os.environ.get("STOP_AT", 0)) and os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    setattr(owner, name, counting)


if __name__ == "__main__":
    image.MOST_CHECKED_FIRST = 10
    for owner, name in [(Loop, "step"), (HeldOut, "validation_metrics"), (ImageSettings, "pixels")]:
        counted(owner, name)
    try:
        main("train")
    finally:
        Path(f"calls{os.environ['RANK']}.json").write_text(json.dumps(calls))
