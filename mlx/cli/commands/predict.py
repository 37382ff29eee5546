"""`mlx predict`."""

import json

from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console
from mlx.tasks.predict import predict_file, predictions


def run(config: Config) -> None:
    (model, sources), out = open_model(config), config["out"]
    if out:
        count = predict_file(model, sources, out, config["top"], config["overwrite"])
        console.say(f"Wrote {count:,} predictions to {out}")
        return
    for line in predictions(model, sources, config["top"]):
        print(json.dumps(line, ensure_ascii=console.out.encoding != "utf-8"))
