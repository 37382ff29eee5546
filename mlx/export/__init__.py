"""A saved model for production: as a bundle that needs no torch, or as one ONNX file."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from mlx.base.components import Trust
from mlx.base.errors import require, require_extra
from mlx.base.outputs import output_file, writing
from mlx.datasets import Dataset
from mlx.datasets.sources import Sources
from mlx.export.bundles import write_bundle
from mlx.export.graph import Checked, feed, write_graph
from mlx.model import Model, as_model

__all__ = ["Checked", "export", "feed"]


def export(
    model: Model | str | Path,
    path: str | Path,
    sample: Any = None,
    *,
    int8: bool = False,
    val: Any = None,
    overwrite: bool = False,
    trust: Trust = (),
) -> Checked:
    """Write a model for onnxruntime, if that agrees with PyTorch on a sample. `mlx.export(...)` calls this.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        path: A folder for a bundle, or a file that ends in .onnx.
        sample: Inputs to check on, as `Model.predict` takes them. By default they are generated.
        int8: Quantise a bundle's weights, if its quality then holds on `val`.
        val: Labelled rows that the model has not trained on, in any form that `mlx.train` takes.
        overwrite: Replace what is there, even if it is not an earlier export.
        trust: Your own classes that a saved model uses; see `mlx.load`.

    Returns:
        The number of `rows` that were checked, the `largest_difference` of a probability, and the names of the graph's
        `inputs` and `outputs`. With `int8`, also the `quality` of both graphs, and whether the bundle `is_int8`.

    Example:
        mlx.export(run.model, "bundle")
    """
    require_extra("export", "onnx", "onnxruntime", "onnxscript")
    require(path, "name a folder for the bundle with out=, or a file that ends in .onnx")
    is_file = Path(path).suffix.lower() == ".onnx"
    require(not (int8 and is_file), "int8=true needs a folder as out=, since it writes a bundle")
    require(int8 == (val is not None), "int8=true and data.val= go together: labelled rows show whether quality holds")
    file = output_file(path, [], (".onnx",), overwrite) if is_file else None
    model = as_model(model, "cpu", trust).on_cpu()
    if file:
        with writing(file, overwrite) as draft:
            return write_graph(model, draft, sample)
    if val is not None and not isinstance(val, Dataset):
        val = Sources.of({"val": val}, model.reading).read("val", "val", model.schema)
    return write_bundle(model, Path(path).expanduser(), sample, val, overwrite)


class _CallableModule(ModuleType):
    """`mlx.export` has to stay this module, and is also a function beside `mlx.train`."""

    __call__ = staticmethod(export)


sys.modules[__name__].__class__ = _CallableModule
