"""The files of TensorBoard's embedding projector."""

import logging
from pathlib import Path

import numpy as np
from tensorboard.plugins.projector import ProjectorConfig

from mlx.base.ownership import is_unchanged, record
from mlx.base.storage import replacing
from mlx.datasets import Dataset
from mlx.runs.folders import EVENTS_SUFFIX
from mlx.runs.watching import Glimpse

log = logging.getLogger(__name__)

_CONFIG = "projector_config.pbtxt"


def write_projections(folder: Path, glimpses: dict[str, Glimpse], rows: Dataset) -> None:
    """Write each network's vectors as bytes, since `add_embedding` would take a noticeable time to spell them out."""
    if (folder / _CONFIG).exists() and not is_unchanged(folder / _CONFIG):
        log.warning(f"{folder / _CONFIG}: is not as mlx wrote it, so it stays, and the projector lacks this run")
        return
    config, counts, names = ProjectorConfig(), rows.truth.positive_counts, np.array(rows.truth.names, object)
    for number, (member, (positions, vectors, _)) in enumerate(glimpses.items()):
        lines, positive = [["labels", "id", "commonest label"]], rows.truth[positions].positive.tolil().rows
        for name, labels in zip(rows.ids[positions].tolist(), positive, strict=True):
            commonest = names[max(labels, key=counts.__getitem__)] if labels else "none"
            lines.append([", ".join(names[labels]) or "none", str(name), commonest])
        tensor, metadata = (
            f"{kind}_{number}{EVENTS_SUFFIX}.{end}" for kind, end in [("vectors", "bytes"), ("rows", "tsv")]
        )
        (folder / tensor).write_bytes(vectors.astype("<f4").tobytes())
        table = "".join("\t".join(" ".join(cell.split()) for cell in line) + "\n" for line in lines)
        (folder / metadata).write_text(table, encoding="utf-8", errors="replace")
        config.embeddings.add(
            tensor_name=member, tensor_path=tensor, metadata_path=metadata, tensor_shape=vectors.shape
        )
    if glimpses:
        with replacing(folder / _CONFIG) as draft:
            draft.write_text(str(config), encoding="utf-8")
            record(folder / _CONFIG, draft)
