"""`mlx drift`."""

import shlex
from pathlib import Path

from mlx.base.errors import listing, override
from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console
from mlx.display.changes import with_interval
from mlx.evaluation.drift import KINDS, Shift
from mlx.report.drift import Drift
from mlx.runs.folders import output_folder
from mlx.tasks.drift import PAGE, SAMPLE, drift_files


def run(config: Config) -> None:
    folder = output_folder(config["out"])
    found = drift_files(*open_model(config), config["by"], config["count"], folder, config["overwrite"])
    verdict = "differ from" if found.drifted else "show no drift from"
    caveat = f", but these inputs were not compared: {listing(found.uncompared)}" if found.uncompared else ""
    console.say(f"The {found.rows:,} rows of {found.source} {verdict} {found.reference}{caveat}.", "bold")
    if moved := [shift for kind in KINDS for shift in found.moved(kind, 6)]:
        rows = ([shift.kind, _name(shift), f"{shift.before:.1%}", f"{shift.now:.1%}"] for shift in moved)
        console.table(["", "what moved", "rows before", "rows now"], rows, text_columns=2)
    if found.segments:
        rows = ([name, _summary(own), f"{own.rows:,}"] for name, own in found.segments.items())
        console.table([config["by"], "what moved", "rows"], rows, text_columns=2)
    console.say()
    if found.quality:
        _show_quality(found, config, folder)
    else:
        console.say(
            f"Only people's labels can show the model's quality. Fill in {folder / SAMPLE}, and run this again."
        )
    console.say(f"Wrote {folder / PAGE}", "bold")


def _name(shift: Shift) -> str:
    return f"{shift.trait} ({shift.column})" if shift.kind == "words" else f"{shift.column} {shift.trait}".strip()


def _summary(segment: Drift) -> str:
    moved = (shift for kind in KINDS for shift in segment.moved(kind, 2))
    return listing([f"{_name(shift)} {'↑' if shift.now > shift.before else '↓'}" for shift in moved], 5) or "nothing"


def _show_quality(found: Drift, config: Config, folder: Path) -> None:
    quality = found.quality
    assert quality
    header = [f"on {quality.rows:,} answered rows", "now (95% interval)"]
    console.table(header, ([name, with_interval(estimate)] for name, estimate in quality.metrics.items()))
    earlier = "" if quality.earlier_micro_f1 is None else f"Micro-F1 was {quality.earlier_micro_f1:.3f} before. "
    console.say(f"{earlier}Recalibrated on these answers, it would be {quality.recalibrated_micro_f1:.3f}.")
    console.say(found.advice, "bold")
    if quality.advice == "recalibrate":
        given = [
            override("data.input", config["data"]["input"]),
            override("data.answers", config["data"]["answers"] or [folder / SAMPLE]),
        ]
        given += [typed for typed in map(shlex.quote, config["overrides"]) if "data.label_map=" in typed]
        console.say(f"mlx calibrate {override('model', config['model'])} {' '.join(given)} probabilities=true")
