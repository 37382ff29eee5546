"""One progress bar, for a terminal, a pipe or a notebook."""

import html
import time
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mlx.display import console

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

_SECONDS_BETWEEN_UPDATES, _SECONDS_BETWEEN_LINES = 0.25, 10


def new_bar() -> "TerminalBar | NotebookBar | PipeBar":
    return NotebookBar() if console.IN_NOTEBOOK else TerminalBar() if console.out.is_terminal else PipeBar()


class PipeBar:
    """A line now and then, for a log that cannot be redrawn."""

    def __init__(self) -> None:
        self.last_line = time.monotonic()

    def show(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            console.say(f"{what}: {done:,} of {total:,}", "dim")

    def close(self) -> None:
        pass


class TerminalBar:
    def __init__(self) -> None:
        columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        self.bar = Progress(*columns, console=console.out, transient=True)
        self.task = self.bar.add_task("")

    def show(self, what: str, done: int, total: int) -> None:
        self.bar.start()
        if done <= 1:
            self.bar.reset(self.task)
        self.bar.update(self.task, description=what, completed=done, total=total)

    def close(self) -> None:
        self.bar.stop()


class NotebookBar:
    """One output that is updated in place, which needs no widgets."""

    def __init__(self) -> None:
        self.output: DisplayHandle | None = None
        self.last_update = 0.0

    def show(self, what: str, done: int, total: int) -> None:
        from IPython.display import display

        if time.monotonic() - self.last_update < _SECONDS_BETWEEN_UPDATES:
            return
        self.last_update, text = time.monotonic(), f"{what}: {done:,} of {total:,}"
        bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(text)}'
        if self.output:
            self.output.update({"text/plain": text, "text/html": bar}, raw=True)
        else:
            self.output = display({"text/plain": text, "text/html": bar}, raw=True, display_id=True)

    def close(self) -> None:
        if self.output:
            self.output.update({"text/plain": ""}, raw=True)
