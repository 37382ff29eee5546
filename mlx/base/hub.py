"""Small files of a pretrained model, which is named as a folder or as a repository on huggingface.co."""

import json
import logging
from pathlib import Path
from typing import Any

from mlx.base.errors import MlxError

log = logging.getLogger(__name__)


def model_source(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name


def read_json(name: str, file: str) -> Any:
    """Return the contents of one of the model's JSON files, or None if it has no such file."""
    path = Path(model_source(name), file)
    if not Path(model_source(name)).is_dir():
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            path = Path(hf_hub_download(name, file))
        except errors.LocalEntryNotFoundError as error:
            # A mirror says that a file is absent with a bare 404, and the cache remembers it if the hub said so.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status != 404 and try_to_load_from_cache(name, file) is None:
                log.warning(f"{name}: the hub cannot be reached, so any {file} that the model has is not followed")
            return None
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


def is_at_hand(name: str) -> bool:
    """Whether a model is on this machine, or can be downloaded."""
    try:
        return read_json(name, "config.json") is not None
    except OSError:
        return False
