"""Progress bars, tables and warnings."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monai_weaksup.workflows.evaluation import Evaluation
    from monai_weaksup.workflows.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a callback that draws one bar per stage, with the time left, on standard error."""
    from rich import progress as rich  # Imported late, like all that `--help` does not need.
    from rich.console import Console

    columns = (
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
    )
    bars = rich.Progress("{task.description}", *columns, console=Console(stderr=True), refresh_per_second=2)
    tasks: dict[str, rich.TaskID] = {}

    def update(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bars.start()
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done)

    try:
        yield update
    finally:
        if tasks:
            bars.stop()


def show_scores(scores: Evaluation, *, per_case: bool = False) -> None:
    """Print each class's means, after each case's scores if `per_case`, and then the mean Dice."""
    from rich.box import SIMPLE
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (
        Column(title, justify="right") for title in ("Dice", "HD95 mm", "Surface Dice", "Volume error mL")
    )
    table = Table(Column("Case", overflow="fold"), Column("Class", overflow="fold"), *numbers, box=SIMPLE)

    def add(case: str, name: str, dice: float, hausdorff: float | None, surface: float, volume: str) -> None:
        distance = "-" if hausdorff is None else f"{hausdorff:.2f}"
        table.add_row(case, name, f"{dice:.3f}", distance, f"{surface:.3f}", volume)

    for case, classes in scores.cases.items() if per_case else ():
        for name, score in classes.items():
            add(
                case,
                name,
                score.dice,
                score.hausdorff95_mm,
                score.surface_dice,
                f"{score.volume_error_ml:+.2f}",
            )
    table.add_section()
    for name, mean in scores.classes.items():
        error = f"{mean.absolute_volume_error_ml:.2f}"
        add(f"mean of {mean.cases}", name, mean.dice, mean.hausdorff95_mm, mean.surface_dice, error)
    Console(markup=False, emoji=False, highlight=False).print(table)
    print(*scores.notes, f"Mean Dice: {scores.mean_dice:.3f}", sep="\n")


def show_warning(message: Warning | str, *source: object, **more: object) -> None:
    """Stand in for `warnings.showwarning`, without the line of source that means nothing to a user."""
    print(f"Warning: {message}", file=sys.stderr)
