"""Progress bars, tables and warnings."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monai_weaksup.data.audit.dataset import Audit
    from monai_weaksup.data.draft.questions import Question
    from monai_weaksup.workflows.evaluation import Evaluation
    from monai_weaksup.workflows.progress import Progress

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MOST_REMARKS = 20


def plain(text: object) -> str:
    """Spell out the characters that a terminal would obey or choke on, since names may hold any."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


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
        table.add_row(plain(case), plain(name), f"{dice:.3f}", distance, f"{surface:.3f}", volume)

    for case, classes in scores.cases.items() if per_case else ():
        for name, score in classes.items():
            add(
                case,
                name,
                score.dice,
                score.hausdorff95_mm,
                score.surface_dice,
                _millilitres(score.volume_error_ml, sign="+"),
            )
    table.add_section()
    for name, mean in scores.classes.items():
        error = _millilitres(mean.absolute_volume_error_ml)
        add(f"mean of {mean.cases}", name, mean.dice, mean.hausdorff95_mm, mean.surface_dice, error)
    Console(markup=False, emoji=False, highlight=False).print(table)
    print(*map(plain, scores.notes), f"Mean Dice: {scores.mean_dice:.3f}", sep="\n")


def _millilitres(volume: float, sign: str = "") -> str:
    """Write a volume with two decimals, or with three digits if it is as small as in microscopy."""
    return f"{volume:{sign}.3g}" if 0 < abs(volume) < 0.1 else f"{volume:{sign}.2f}"


def show_audit(audit: Audit) -> None:
    """Print every error, the first warnings and notes, and how many there are."""
    remarks = [*audit.at("warning"), *audit.at("note")]
    for finding in [*audit.at("error"), *remarks[:_MOST_REMARKS]]:
        print(f"{finding.level.capitalize()}: {plain(finding)}")
    if rest := remarks[_MOST_REMARKS:]:
        print(f"The report has {len(rest)} more warnings and notes.")
    print(audit.summary)


def ask(question: Question) -> str:
    """Put a question to the user until they give one of its answers. None is taken by default."""
    from rich.prompt import IntPrompt

    print(plain(question.text))
    for number, choice in enumerate(question.choices, start=1):
        remark = " (likely)" if choice == question.likely else ""
        print(f"  {number}: {plain(choice)}{remark}")
    numbers = [str(number + 1) for number in range(len(question.choices))]
    return question.choices[IntPrompt.ask("Answer", choices=numbers) - 1]


def show_warning(message: Warning | str, *source: object, **more: object) -> None:
    """Stand in for `warnings.showwarning`, without the line of source that means nothing to a user."""
    print(f"Warning: {plain(message)}", file=sys.stderr)
