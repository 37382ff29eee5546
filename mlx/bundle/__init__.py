"""What runs a bundle. Nothing here imports torch."""

from pathlib import Path

GRAPH, EXAMPLES = "model.onnx", "examples.jsonl"


def is_bundle(path: object) -> bool:
    return isinstance(path, str | Path) and Path(path, GRAPH).expanduser().is_file()
