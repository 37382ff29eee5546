"""What runs a bundle. Nothing here imports torch."""

from pathlib import Path

GRAPH, GIVEN_GRAPH, EXAMPLES = "model.onnx", "given.onnx", "examples.jsonl"


def is_bundle(path: object) -> bool:
    return isinstance(path, str | Path) and Path(path, GRAPH).expanduser().is_file()
