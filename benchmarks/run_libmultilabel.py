"""LibMultiLabel's thresholded one-vs-rest SVM, as a script for an environment of its own (`make peers`).

Arguments: TRAIN TEST SCORES.npy SEED LABELS, with LIBSVM files or `labels<TAB>text` files ending in .txt.
"""

import sys

import libmultilabel.linear as linear
import numpy as np
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer

if __name__ == "__main__":
    train, test, out, seed, count = sys.argv[1:]
    np.random.seed(int(seed))  # noqa: NPY002 (its folds come from the global state)
    if train.endswith(".txt"):
        with open(train, encoding="utf-8") as one, open(test, encoding="utf-8") as two:  # noqa: PTH123
            (ids, texts), (_, new_texts) = (
                zip(*(line.split("\t") for line in file), strict=True) for file in (one, two)
            )
        unspaced = sum("\u4e00" <= character <= "\u9fff" for character in texts[0]) > len(texts[0]) / 4
        vectoriser = TfidfVectorizer(analyzer="char", ngram_range=(1, 2)) if unspaced else TfidfVectorizer()
        X, new, sets = (
            vectoriser.fit_transform(texts),
            vectoriser.transform(new_texts),
            [map(int, i.split()) for i in ids],
        )
    else:
        X, sets, new, _ = load_svmlight_files([train, test], multilabel=True, zero_based=True)
    Y = MultiLabelBinarizer(classes=range(int(count)), sparse_output=True).fit_transform(sets).astype(float)
    model = linear.train_thresholding(Y, X, options="-s 2 -B 1", verbose=False)
    np.save(out, linear.predict_values(model, new))
