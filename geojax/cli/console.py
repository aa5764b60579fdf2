"""What the commands show in the terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console

# Without markup, brackets in a user's names stay brackets.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_LOG_SECONDS = 15


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """Show a bar with the time remaining; call the result with `(done, total)`.

    Where the output is a log file, a line is written now and then instead.
    """
    from rich import progress as bars

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        "remaining",
        console=messages,
        refresh_per_second=2,
        speed_estimate_period=600,
    )
    task = display.add_task(description, total=None)
    logged = display.get_time()

    def update(done: float, total: float) -> None:
        nonlocal logged
        display.update(task, completed=done, total=total)
        if not messages.is_terminal and display.get_time() - logged > _LOG_SECONDS:
            logged = display.get_time()
            messages.print(display.get_renderable())

    with display:
        yield update


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None
) -> None:
    """Print a table whole: no cell is cut short to fit the terminal."""
    from rich import box
    from rich.table import Table

    table = Table(*header, title=title, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table)


def comma_list(text: str | None) -> list[str] | None:
    """The names in an option such as `A,B`; None stays None."""
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]
