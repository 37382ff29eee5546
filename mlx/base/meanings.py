"""What each metric says, in a phrase, and which way is better. docs/metrics.md has the definitions."""

import re

MEANINGS = {
    "macro_f1": "F1 averaged over labels",
    "macro_f1_all_labels": "macro-F1 in which an absent label counts 0",
    "micro_f1": "F1 over all cells together",
    "example_f1": "F1 averaged over rows",
    "macro_precision": "precision averaged over labels",
    "micro_precision": "given labels that are true",
    "example_precision": "precision averaged over rows",
    "macro_recall": "recall averaged over labels",
    "micro_recall": "true labels that are given",
    "example_recall": "recall averaged over rows",
    "macro_accuracy": "right cells, averaged over labels",
    "micro_accuracy": "cells that are right",
    "example_accuracy": "overlap of given and true labels",
    "subset_accuracy": "rows that are wholly right",
    "hamming_loss": "cells that are wrong",
    "hierarchical_f1": "F1 of all cells, with ancestors",
    "automated_rows": "rows that need no review",
    "map": "mean average precision of labels",
    "pooled_ap": "average precision of all cells",
    "macro_auc": "ROC AUC averaged over labels",
    "micro_auc": "ROC AUC of all cells",
    "lrap": "how high a row's true labels rank",
    "ranking_loss": "label pairs in the wrong order",
    "coverage": "labels above a row's last true one",
    "one_error": "rows whose top label is wrong",
    "p@k": "precision of a row's top {k}",
    "r@k": "recall of a row's top {k}",
    "ndcg@k": "true labels in the top {k}, by rank",
    "psp@k": "P@{k} that favours rare labels",
    "brier": "squared error of probabilities",
    "calibration_error": "probability's gap from frequency",
    "loss": "cross-entropy of the raw scores",
    "kl": "KL divergence from the true shares",
    "chebyshev": "a row's largest error in a share",
    "clark": "relative errors, squared",
    "canberra": "relative errors, summed",
    "cosine": "cosine with the true shares",
    "intersection": "overlap with the true shares",
}
OF_DISTRIBUTIONS = ("kl", "chebyshev", "clark", "canberra", "cosine", "intersection")
LOWER_IS_BETTER = {"hamming_loss", "ranking_loss", "coverage", "one_error", "brier", "calibration_error", "loss"}
LOWER_IS_BETTER |= {"kl", "chebyshev", "clark", "canberra"}
OF_FINISHED_MODELS = ("hierarchical_f1", "automated_rows")
# What a run's summary shows.
HEADLINE = ["macro_f1", "micro_f1", "example_f1", "subset_accuracy", "hamming_loss", "map", "macro_auc", "lrap"]
HEADLINE += ["ranking_loss", "coverage", "one_error", "p@1", "brier", "calibration_error", *OF_DISTRIBUTIONS]
HEADLINE += OF_FINISHED_MODELS


def depth(name: str) -> int | None:
    """Return the k of a metric such as "p@5"."""
    found = re.fullmatch(r"[a-z]+@([1-9]\d*)", name)
    return int(found[1]) if found else None


def meaning(name: str) -> str | None:
    """Return a metric's phrase, or None if there is no such metric."""
    if k := depth(name):
        return MEANINGS.get(name.replace(f"@{k}", "@k"), "").format(k=k) or None
    return None if "@" in name else MEANINGS.get(name)


def described(name: str) -> str:
    """Return a metric's phrase, with an arrow if lower is better."""
    return f"{meaning(name)} ↓" if name in LOWER_IS_BETTER else str(meaning(name))
