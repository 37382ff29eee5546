"""A model's id. It is a hash, so that a repeated or resumed run gives the same one."""

import hashlib

import numpy as np


def derived_id(*parts: np.ndarray | str) -> str:
    """Return the id of a model that these things tell from every other, such as its held-out scores."""
    digest = hashlib.blake2b(digest_size=12)
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).tobytes())
    return digest.hexdigest()
