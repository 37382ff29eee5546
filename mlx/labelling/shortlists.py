"""The labels that are worth offering to a language model, where there are too many for one question."""

import numpy as np
from scipy import sparse

from mlx.base.errors import require
from mlx.base.hardware import pick_device
from mlx.datasets import Images, Inputs, LabelSpace, Texts
from mlx.datasets.parsing.table import objects
from mlx.encoders.frozen import EncodingCache
from mlx.members.architecture import Architecture
from mlx.members.vectors import label_directions
from mlx.training.pool_plans import described_encoder

_ROWS_AT_ONCE, _WEIGHT_OF_TERMS = 256, 2.0


def likeliest_labels(inputs: Inputs, space: LabelSpace, count: int) -> np.ndarray:
    """Return [rows, count] the labels whose descriptions are most like each row."""
    texts = Texts(objects(space.texts()))
    require(all(texts.items), "the labels are too many for one question, and need descriptions to choose among them")
    if inputs.kind != Images.kind:
        inputs = Texts(objects(map(inputs.excerpt, range(len(inputs)))))
    encoder = Architecture.choose(inputs.kinds, described_encoder(inputs, 1)).build_encoder()
    encoder.fit(inputs if inputs.kind == Images.kind else inputs.joined(texts))
    cache, found = EncodingCache(pick_device("auto")), []
    of_labels = encoder.text_vectors(texts, cache)
    directions = label_directions(np.asarray(of_labels.pop("")))
    for start in range(0, len(inputs), _ROWS_AT_ONCE):
        of_rows = encoder.prepare_for_training(inputs[start : start + _ROWS_AT_ONCE], cache).vectors()
        scores = of_rows[""] / np.linalg.norm(of_rows[""], axis=1, keepdims=True) @ directions.T
        for prefix, terms in of_labels.items():
            scores += _WEIGHT_OF_TERMS * sparse.csr_array(of_rows[prefix] @ terms.T).toarray()
        found.append(np.argpartition(-scores, count)[:, :count])
    return np.vstack(found)
