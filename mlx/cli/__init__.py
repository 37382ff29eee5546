"""The command line: the only code that sees Hydra."""

import errno
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from mlx.base.errors import MlxError, RequirementFailed, first_line, nearest, require
from mlx.base.version import __version__

COMMANDS = {
    "train": "train, calibrate and save a model",
    "evaluate": "measure a saved model on labelled data",
    "drift": "see whether new rows differ from the training rows, and whether the model has decayed",
    "predict": "tag new rows with a saved model",
    "explain": "show what in each row gave it its labels",
    "calibrate": "refit a saved model's decision rule, without retraining",
    "compare": "rank encoders, heads, losses and scikit-learn baselines on one data set",
    "complete": "fill in the unknown labels of partly labelled rows",
    "inspect": "describe a data set without training",
    "audit": "list the labels that are likeliest to be wrong",
    "suggest": "pick the rows or cells that are most worth labelling next",
    "label": "have a language model label rows",
    "distill": "train a small model on a saved model's scores",
    "export": "write a saved model as a bundle that needs no torch, or as one ONNX file",
    "serve": "answer predictions over HTTP",
    "upgrade": "convert a pickle of an earlier release",
}
_OUT_OF_MEMORY = (
    "out of memory; lower trainer.batch_size (and raise trainer.accumulate to match), trainer.eval_batch_size, "
    "encoder.image_size, encoder.max_length or trainer.folds"
)


def main(command: str | None = None, arguments: Sequence[str] | None = None) -> None:
    """Run a command, by default the first argument. What a user can put right ends in one line and status 1."""
    from mlx.display import console

    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with console.showing_notes(), _quiet_write_failures():
            _dispatch(command, arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        console.error(message)
        sys.exit(3 if isinstance(error, RequirementFailed) else 1)


@contextmanager
def _quiet_write_failures() -> Iterator[None]:
    """TensorBoard's thread would print a traceback for a failed write, which it also raises in the main thread."""
    before = threading.excepthook
    threading.excepthook = lambda failure: None if isinstance(failure.exc_value, OSError) else before(failure)
    try:
        yield
    finally:
        threading.excepthook = before


def _dispatch(command: str | None, arguments: list[str]) -> None:
    from mlx.cli import help, launch

    if command is None:
        command, arguments = (arguments[0], arguments[1:]) if arguments else ("--help", [])
    if command == "--version":
        print(f"mlx {__version__}")
    elif command in ("--help", "-h"):
        print(f"example:\n  mlx train {help.EXAMPLES['train']}\n")
        print("usage: mlx COMMAND [key=value ...]\n")
        print("\n".join(f"  {name:10} {summary}" for name, summary in COMMANDS.items()))
        print("\nmlx COMMAND --help lists a command's settings.")
    else:
        require(command in COMMANDS, f"there is no command {command!r}; {nearest(command, COMMANDS)}")
        if {"--help", "-h"} & set(arguments):
            print(help.help_text(command, COMMANDS[command]))
        else:
            launch.launch(command, arguments, lambda config: import_module(f"mlx.cli.commands.{command}").run(config))


def _explained(error: Exception) -> str | None:
    """The message for a failure that is no bug of ours."""
    if isinstance(error, MlxError):
        return str(error)
    if isinstance(error, MemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    ):
        return _OUT_OF_MEMORY
    if getattr(error, "errno", None) == errno.ENOSPC or os.strerror(errno.ENOSPC) in str(error):
        advice = "what was there before is intact, so free some space, and go on with a training run by resume=true"
        return f"{getattr(error, 'filename', None) or 'standard output'}: the disk is full; {advice}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else first_line(error)
    return None
