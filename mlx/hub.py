"""Small files of a pretrained model, which is named as a folder or as a repository on huggingface.co."""

import json
from pathlib import Path
from typing import Any

from mlx.errors import MlxError


def model_source(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name


def read_json(name: str, file: str) -> Any:
    """Return the contents of one of the model's JSON files, or None if it has no such file."""
    path = Path(model_source(name), file)
    if not Path(model_source(name)).is_dir():
        from huggingface_hub import errors, hf_hub_download

        try:
            path = Path(hf_hub_download(name, file))
        except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.HFValidationError):
            return None
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise MlxError(f"{path}: is not valid JSON: {error}") from error


def is_transformers_model(name: str) -> bool:
    """Whether the name is of a model for transformers, and not for timm, whose config has no `model_type`."""
    if name.startswith(("timm/", "hf-hub:", "hf_hub:")) or not ("/" in name or Path(model_source(name)).is_dir()):
        return False
    try:
        return "model_type" in (read_json(name, "config.json") or {})
    except OSError:  # Loading it will say what is wrong.
        return False
