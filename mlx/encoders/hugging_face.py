"""Loading a transformers model strictly, and without running or fetching any code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError

from mlx.base.errors import MlxError, first_line, listing, require


@contextmanager
def loading(name: str, setting: str = "encoder.name") -> Iterator[Any]:
    """Yield the transformers module, silenced, and word its failures for the user."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError) as error:
        raise MlxError(f"{setting}={name}: cannot be loaded: {first_line(error)}") from error


def untrained(auto: Any, config: Any) -> Any:
    return auto.from_config(config, dtype=torch.float32, trust_remote_code=False)


def pretrained(auto: Any, source: str, config: Any, optional: tuple[str, ...]) -> tuple[Any, list[str]]:
    """Return the model, and the weights that its files lack, which must all start with one of `optional`.

    transformers itself would only warn, and leave those weights random.
    """
    model, found = auto.from_pretrained(
        source,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        use_kernels=False,  # Otherwise it downloads and runs code when training starts on CUDA.
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # So that they are listed, for the message below.
    )
    misfits = sorted(key if isinstance(key, str) else key[0] for key in found["mismatched_keys"])
    require(not misfits, f"these weights have other shapes than its config.json says: {listing(misfits, 3)}")
    lacking = sorted(key for key in found["missing_keys"] if not key.startswith(optional))
    others = f", but have {listing(sorted(found['unexpected_keys']), 2)}" if found["unexpected_keys"] else ""
    require(not lacking, f"its files lack the weights {listing(lacking, 2)}{others}")
    for tensor in [*model.parameters(), *model.buffers()]:
        tensor.data = tensor.data.clone()  # It may be mapped from the file, and would change if that is overwritten.
    return model, list(found["missing_keys"])


def encoder_of(auto: Any, source: str | None, config: Any, optional: tuple[str, ...]) -> Any:
    """Return a model without any decoder. With no `source` it is untrained, for saved weights to be loaded into."""
    model = untrained(auto, config) if source is None else pretrained(auto, source, config, ("decoder.", *optional))[0]
    return model.get_encoder() if hasattr(model, "decoder") else model
