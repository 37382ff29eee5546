"""`mlx export`."""

from mlx.base.errors import MlxError
from mlx.base.outputs import output_file
from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console
from mlx.export import export


def run(config: Config) -> None:
    out = output_file(config["out"], [], (".onnx",), config["overwrite"])
    model, sources = open_model(config | {"trainer": {"device": "cpu"}})
    sample = None
    if path := sources.paths["input"]:
        first = next(sources.stream(model.schema), None)
        if not first:
            raise MlxError(f"{path}: has no rows")
        sample = first.inputs
    checked = export(model, out, sample, overwrite=config["overwrite"])
    console.say(f"Inputs: {', '.join(checked.inputs)}. Outputs: {', '.join(checked.outputs)}.")
    console.say(
        f"onnxruntime agrees with PyTorch on {checked.rows} {'given' if path else 'generated'} rows: "
        f"the probabilities differ by at most {checked.largest_difference:.1e}."
    )
    console.say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB)", "bold")
