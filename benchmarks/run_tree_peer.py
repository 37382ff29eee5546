"""Omikuji or napkinXC on one thread, from files to each test row's five best labels. many_labels.py runs this."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer, normalize


def read(train: Path, test: Path) -> tuple[sparse.csr_matrix, list, sparse.csr_matrix]:
    """The training inputs and label names, and the test inputs."""
    if train.suffix == ".txt":
        width = int(train.open().readline().split()[1])
        options = {"n_features": width, "multilabel": True, "zero_based": True, "offset": 1}  # The offset skips a line.
        (inputs, labels), (new, _) = (load_svmlight_file(str(path), **options) for path in (train, test))
        return normalize(inputs), [[str(int(label)) for label in row] for row in labels], normalize(new)
    rows, new = (pd.read_json(path, lines=True) for path in (train, test))
    tfidf = TfidfVectorizer(min_df=2, sublinear_tf=True)
    return tfidf.fit_transform(rows["text"]), rows["labels"].tolist(), tfidf.transform(new["text"])


def omikuji(inputs: sparse.csr_matrix, labels: sparse.csr_matrix, new: sparse.csr_matrix, folder: Path) -> list:
    from omikuji import Model

    def cells(row: sparse.csr_matrix) -> list[tuple[int, float]]:
        return sorted(zip(row.indices.tolist(), row.data.tolist(), strict=True))

    started = time.process_time()
    with (path := folder / "train.txt").open("w") as file:
        print(*inputs.shape, labels.shape[1], file=file)
        for row, own in zip(inputs, labels, strict=True):
            print(
                ",".join(map(str, own.indices)), *(f"{column}:{value:.5f}" for column, value in cells(row)), file=file
            )
    print(f"writing Omikuji's file took {time.process_time() - started:.0f} s of its time", file=sys.stderr)
    settings = Model.default_hyper_param()
    settings.n_trees = 1
    model = Model.train_on_data(str(path), settings, n_threads=1)
    return [[label for label, _ in model.predict(cells(row), top_k=5)] for row in new]


def napkinxc(inputs: sparse.csr_matrix, labels: sparse.csr_matrix, new: sparse.csr_matrix, folder: Path) -> list:
    from napkinxc.models import PLT

    model = PLT(str(folder), seed=0, threads=1)
    model.fit(inputs, labels.tolil().rows.tolist())
    return model.predict(new, top_k=5)


if __name__ == "__main__":
    peer, (train, test, out) = {"omikuji": omikuji, "napkinxc": napkinxc}[sys.argv[1]], map(Path, sys.argv[2:])
    inputs, names, new = read(train, test)
    labels = (binarizer := MultiLabelBinarizer(sparse_output=True)).fit_transform(names)
    with tempfile.TemporaryDirectory() as folder:
        found = peer(inputs, labels, new, Path(folder))
    out.write_text(json.dumps([binarizer.classes_[np.array(row, int)].tolist() for row in found]))
