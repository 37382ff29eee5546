"""`mlx upgrade`: converting a pickle of an earlier release."""

import pickle
from pathlib import Path

from mlx.base.outputs import output_file, writing
from mlx.base.storage import existing
from mlx.model.migrations.pickles import unpickled


def upgrade(file: str | Path, out: str | Path, *, overwrite: bool = False) -> None:
    """Convert a pickle of release 0.1 or 0.2 into one that every later release opens, as `mlx upgrade` does.

    Reading a pickle runs whatever code it names, so upgrade only files that you trust.

    Args:
        file: What `pickle.dump` or `joblib.dump` wrote of an estimator or a model, or of a pipeline that holds one.
        out: The new file, which `pickle.load` and `joblib.load` both open.
        overwrite: Replace `out`, even if mlx did not write it or someone has changed it.

    Example:
        mlx.upgrade("classifier.pickle", "upgraded.pickle")
    """
    source = existing(file)
    path = output_file(out, [source], (Path(str(out)).suffix.lower() if out else ".pickle",), overwrite)
    content = pickle.dumps(unpickled(source))
    with writing(path, overwrite) as draft:
        draft.write_bytes(content)
