"""`mlx export`."""

from pathlib import Path

from mlx.base.errors import MlxError, require
from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console
from mlx.display.summaries import figure
from mlx.export import export
from mlx.model.relabelling import relabelled


def run(config: Config) -> None:
    require(config["out"], "name a folder for the bundle with out=, or a file that ends in .onnx")
    (model, sources), out = open_model(config | {"trainer": {"device": "cpu"}}), Path(config["out"]).expanduser()
    earlier_labels, model, sample = model.label_space, relabelled(model, sources.options.label_map), None
    if path := sources.paths["input"]:
        first = next(sources.stream(model.schema), None)
        if not first:
            raise MlxError(f"{path}: has no rows")
        sample = first.inputs
    val = (
        sources.read("val", "val", model.schema)
        if sources.paths["val"] and (config["int8"] or not sources.is_benchmark)
        else None
    )
    sources.check_label_names([val] if val else [], earlier_labels)
    checked = export(model, out, sample, int8=config["int8"], val=val, overwrite=config["overwrite"])
    console.say(f"Inputs: {', '.join(checked.inputs)}. Outputs: {', '.join(checked.outputs)}.")
    console.say(
        f"onnxruntime agrees with PyTorch on {checked.rows} {'given' if path else 'generated'} rows: "
        f"the probabilities differ by at most {checked.largest_difference:.1e}."
    )
    if quality := checked.quality:
        console.table(
            ["on data.val", *quality],
            ([name, *(figure(side[name], 4) for side in quality.values())] for name in quality["fp32"]),
        )
    size = sum(file.stat().st_size for file in (out.iterdir() if out.is_dir() else [out]) if file.is_file())
    console.say(f"Wrote {out} ({size / 1e6:.1f} MB{', in int8' if checked.is_int8 else ''})", "bold")
