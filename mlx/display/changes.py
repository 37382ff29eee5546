"""What `mlx evaluate` prints of intervals, a baseline and segments."""

from mlx.base.errors import listing
from mlx.display import console
from mlx.display.summaries import figure
from mlx.evaluation import Evaluation
from mlx.evaluation.changes import Change
from mlx.evaluation.intervals import Estimate

MAIN_METRICS = ("macro_f1", "micro_f1", "example_f1", "subset_accuracy", "map", "lrap")


def with_interval(estimate: Estimate | None, form: str = ".3f") -> str:
    return "-" if estimate is None else "{:{form}} ({:{form}} to {:{form}})".format(*estimate, form=form)


def show_comparisons(evaluation: Evaluation, by: str | None) -> None:
    if evaluation.change:
        _show_change(evaluation.change)
    else:
        shown = [name for name in ("macro_f1", "micro_f1", "map") if name in evaluation.intervals]
        console.say(
            f"95% intervals: {listing(f'{name} {with_interval(evaluation.intervals[name])}' for name in shown)}."
        )
    if evaluation.segments:
        header = [str(by), "rows", "micro_f1", *(["difference"] if evaluation.change else []), ""]
        console.table(
            header, (_segment_row(name, own, bool(evaluation.change)) for name, own in evaluation.segments.items())
        )
    console.say()


def _show_change(change: Change) -> None:
    def row(name: str) -> list[str]:
        figures = (figure(side.metrics[name]) for side in (change.baseline, change.model))
        return [name, *figures, with_interval(change.difference[name], "+.3f"), change.verdict(name)]

    shown = [name for name in MAIN_METRICS if name in change.difference]
    console.table(["metric", "baseline", "model", "difference (95% interval)", ""], map(row, shown))
    table, errors = change.by_label, change.errors_added
    console.say(
        f"{(errors < 0).sum():,} of {len(errors):,} rows have fewer mistakes, and {(errors > 0).sum():,} have more."
    )
    for title, labels in {"worse": table[table["high"] < 0], "better": table[table["low"] > 0][::-1]}.items():
        names = [f"{name} ({value:+.2f})" for name, value in labels["difference"].items()]
        console.say(f"Labels whose F1 is {title} beyond its interval: {listing(names) or 'none'}.")


def _segment_row(name: str, segment: Evaluation, has_baseline: bool) -> list[str]:
    change, start = segment.change, [name, f"{segment.metrics['rows']:,}"]
    if segment.is_too_small:
        return [*start, figure(segment.metrics["micro_f1"]), *["-"] * has_baseline, "too small to judge"]
    difference = [with_interval(change.difference.get("micro_f1") if change else None, "+.3f")] * has_baseline
    return [
        *start,
        with_interval(segment.intervals.get("micro_f1")),
        *difference,
        change.verdict("micro_f1") if change else "",
    ]
