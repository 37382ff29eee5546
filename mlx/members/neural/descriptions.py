"""Starting a head's weights at the embeddings of the labels' descriptions."""

import numpy as np
import torch

from mlx.base.distributed import together
from mlx.datasets import Texts
from mlx.datasets.parsing.table import objects
from mlx.encoders import Prepared
from mlx.members.base import Job
from mlx.members.neural.network import Network
from mlx.members.vectors import label_directions

_GAIN = 20.0  # The log-odds for one unit of cosine.
_ROWS_MEASURED = 128


@torch.no_grad()
def start_from_descriptions(network: Network, job: Job, inputs: Prepared) -> bool:
    """Start each label's score at its prior plus a multiple of the cosine to its text. Return whether it could."""
    space, of_instances = job.train.truth.space, job.encoder.has_instances
    if not space.descriptions or network.heads[0].weights_to_describe(of_instances) is None:
        return False
    with together():
        vectors = job.encoder.description_vectors(Texts(objects(space.texts())), job.cache.for_label_texts())
    if vectors is None:
        return False
    directions = torch.from_numpy(label_directions(vectors)).to(network.device)
    rows = np.unique(np.linspace(0, len(job.train) - 1, _ROWS_MEASURED).astype(int))
    sample = [encoding for _, encoding in network.encode_rows(inputs, rows)]
    length = torch.cat([encoding.pooled for encoding in sample]).norm(dim=1).mean()
    for head in network.heads:
        before = torch.cat(list(map(head, sample)))
        head.weights_to_describe(of_instances).add_(_GAIN / length * directions)
        head.bias -= (torch.cat(list(map(head, sample))) - before).mean(dim=0)
    return True
