"""What an audit has to say."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from monai_weaksup.errors import first_few

Level = Literal["error", "warning", "note"]
"""An error stops training, a warning is probably a mistake, and a note is something training copes with."""


class Finding(NamedTuple):
    """One problem or remark.

    Attributes:
        level: How much it matters.
        message: Whole sentences. An error's names the file.
        cases: The names of the cases that it holds for, unless it concerns the whole data set.
    """

    level: Level
    message: str
    cases: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.level == "error" or not self.cases:
            return self.message
        return f"{first_few(self.cases, 3)}: {self.message}"


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Turn findings that say the same of several cases into one.

    Example:
        >>> print(*merge_findings(Finding("note", "It is blank.", (name,)) for name in "abcde"))
        a, b, c and 2 more: It is blank.
    """
    cases: dict[tuple[Level, str], list[str]] = {}
    for finding in findings:
        cases.setdefault((finding.level, finding.message), []).extend(finding.cases)
    return [Finding(*said, tuple(names)) for said, names in cases.items()]
