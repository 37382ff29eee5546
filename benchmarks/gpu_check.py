"""Run the GPU tests and benchmarks, without a network or data, and print one table. `make gpu-check` calls this."""

import subprocess
import sys
import time

import torch
from common import RATIOS, RATIOS_HEADER, ROOT, arguments, table
from fine_tuning import images, text, top_blocks
from many_labels import heads as many_labels
from pipeline import decoding
from speed import heads

PARTS = {part.__name__: part for part in (top_blocks, text, images, heads, decoding)} | {"many_labels": many_labels}

if __name__ == "__main__":
    options, started = arguments(__doc__, PARTS), time.perf_counter()
    if not torch.cuda.is_available():
        sys.exit("make gpu-check needs a CUDA device, and torch sees none")
    options.device = "cuda"
    tests = [sys.executable, "-m", "pytest", "-q", "-n", "8", "-m", "gpu", "tests/training/test_devices.py"]
    tested = subprocess.run(tests, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    print(tested.stdout, flush=True)
    for part in options.parts:
        PARTS[part](options)
    title = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {time.perf_counter() - started:.0f} s in all"
    table(title, RATIOS_HEADER, [["the GPU tests", tested.stdout.splitlines()[-1], "", ""], *RATIOS])
    sys.exit(tested.returncode)
