"""The table of volumes and the page that accompany a folder of predictions."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monai_weaksup.inference.flags import measure_volumes
from monai_weaksup.io import Volume
from monai_weaksup.io.receipts import Output, folder_lock
from monai_weaksup.plan import BACKGROUND, Plan
from monai_weaksup.reports.pages import Album, read_page, write_page
from monai_weaksup.reports.pictures import cut, take_picture
from monai_weaksup.reports.views import choose_views
from monai_weaksup.reports.volume_table import VOLUMES, Row, VolumeTable

REPORT = "report.html"
OF_ANOTHER_MODEL = "This is an earlier model's result."
CORRECTED_TITLE = "Corrected"

_SUBJECT = "The label maps in this folder"
_OUTDATED = "The latest call failed on this scan, so this result is an earlier call's."
_STALE = "The label map has been changed or deleted since it was measured. Run `predict` on its scan."
_INTERRUPTED = "The call that was replacing its prediction has not finished."


class PredictionReport:
    """Adds predictions to what a folder's `volumes.csv` and `report.html` already hold.

    Several processes may add to one folder at the same time. Each change is in the table at once.

    Args:
        folder: The folder of the predictions.
        plan: The model's plan.

    Attributes:
        strays: Why inputs are no scans at all. They get no row, and only this call's page lists them.

    Raises:
        InputError: Files of those names are not ours.
    """

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self._page, self._withdrawn_page = folder / REPORT, folder / f".{REPORT}"
        self.strays: list[str] = []
        self._pictures = Album()
        table = self._read_table()
        # Colours follow the table's columns, which may start with the classes of another model.
        names = list(dict.fromkeys([BACKGROUND, *table.classes, *plan.classes.names[1:]]))
        self._colours = np.array([0, *map(names.index, plan.classes.names[1:])])
        self._found_rows = {row["file"]: row for row in table.rows if table.volumes_in(row)}
        self._found_pictures = {key: picture.caption for key, picture in self._read_pictures().items()}

    def lists(self, file: Path) -> bool:
        """Tell whether the table had volumes for this file when this call began."""
        return file.name in self._found_rows

    def shows_prediction(self, mask: Output) -> bool:
        """Tell whether the page showed exactly this label map, and not as somebody's correction."""
        caption = self._found_pictures.get(_picture_key(mask))
        return caption is not None and not caption.startswith(CORRECTED_TITLE)

    def current_flags(self, mask: Output) -> str | None:
        """Return the flags of a label map that the table and the page showed as it is, or else None."""
        if not self.lists(mask.path) or _picture_key(mask) not in self._found_pictures:
            return None
        flags = self._found_rows[mask.path.name]["flags"]
        return None if any(flag in flags for flag in (_OUTDATED, OF_ANOTHER_MODEL, _STALE)) else flags

    def add(
        self,
        case: str,
        mask: Output,
        image: Volume,
        labels: Volume,
        flags: Sequence[str],
        adaptation: str = "",
        title: str = "",
    ) -> None:
        """Put a label map in the table, and keep its picture for the page.

        Args:
            case: The scan's name.
            mask: Where the label map is.
            image: The scan, on any grid.
            labels: The class values.
            flags: Sentences on what is doubtful.
            adaptation: What was done to adapt the model to this scan.
            title: For the picture.
        """
        self.put(Row(case, mask.path.name, measure_volumes(labels, self.plan), " ".join(flags), adaptation))
        (view,) = choose_views(labels)
        plane = Volume(
            self._colours[self.plan.classes.encode(cut(view, labels))[..., None]], view.grid.affine
        )
        self._pictures[_picture_key(mask)] = take_picture(view, image, plane, title=title)

    def put(self, row: Row) -> None:
        """Add a row to the table, or bring it up to date."""
        with self._editing() as table:
            table.put(row)

    def add_failure(self, case: str, cause: str) -> None:
        """Say why a scan has no prediction, or why the one that it has could not be renewed."""
        with self._editing() as table:
            earlier = [row for row in table.rows if row["case"] == case and row["file"]]
            for row in earlier:
                if (self.folder / row["file"]).exists():
                    row["flags"] = f"{row['flags'].partition(_OUTDATED)[0]} {_OUTDATED} {cause}".strip()
                else:
                    table.fill(row, Row(case, "", {}, cause))
            if not earlier:
                table.put(Row(case, "", {}, cause))

    def flag(self, files: Collection[str], flag: str) -> None:
        """Add a flag to the rows of these files."""
        with self._editing() as table:
            for row in table.rows:
                if row["file"] in files and flag not in row["flags"]:
                    row["flags"] = f"{flag} {row['flags']}".strip()

    def withdraw(self, files: Collection[str]) -> dict[str, dict[str, str]]:
        """Empty the rows of files that are about to change, and hide the page until it is written again.

        Returns:
            Those rows as they were, by file.
        """
        with self._editing() as table:
            rows = [row for row in table.rows if row["file"] in files]
            withdrawn = {row["file"]: dict(row) for row in rows}
            for row in rows:
                table.fill(row, Row(row["case"], "", {}, _INTERRUPTED))
            if rows and self._page.exists():
                self._page.replace(self._withdrawn_page)
        return withdrawn

    def restore(self, withdrawn: dict[str, str]) -> None:
        """Put back a row that `withdraw` returned."""
        with self._editing() as table:
            if row := table.find(withdrawn["case"], withdrawn["file"]):
                row |= withdrawn

    def write_page(self) -> None:
        """Write the page from the table, if there is one."""
        if not (self.folder / VOLUMES).exists():
            return
        with folder_lock(self.folder):
            table = self._read_table()
            files = {row["file"] for row in table.rows if row["file"]}
            masks = {file: Output(self.folder / Path(file).name, "predict") for file in files}
            if stale := [row["file"] for row in table.rows if self._is_stale(row, masks.get(row["file"]))]:
                self.flag(stale, _STALE)
                table = self._read_table()
            rows = [table.volumes_in(row) for row in table.rows]
            columns = {name: [row[name] for row in rows if name in row] for name in table.classes}
            write_page(
                self._page,
                "prediction.html",
                subject=_SUBJECT,
                class_names=[BACKGROUND, *table.classes],
                plan=self.plan,
                table=table,
                strays=self.strays,
                spreads={name: np.percentile(ml, [0, 50, 100]) for name, ml in columns.items() if ml},
                pictures=ChainMap(self._pictures, self._read_pictures()),
                keys={file: _picture_key(mask) for file, mask in masks.items()},
            )
            self._withdrawn_page.unlink(missing_ok=True)

    def _is_stale(self, row: dict[str, str], mask: Output | None) -> bool:
        """Tell whether a row that no call has renewed meanwhile has the volumes of other bytes."""
        if mask is None or row != self._found_rows.get(row["file"]):
            return False
        key = _picture_key(mask)
        return mask.receipt is None and key not in self._found_pictures and key not in self._pictures

    @contextmanager
    def _editing(self) -> Iterator[VolumeTable]:
        with folder_lock(self.folder):
            table = self._read_table()
            yield table
            table.save()

    def _read_table(self) -> VolumeTable:
        return VolumeTable(self.folder / VOLUMES, self.plan.classes.names[1:])

    def _read_pictures(self) -> Album:
        return read_page(self._page if self._page.exists() else self._withdrawn_page, subject=_SUBJECT)


def _picture_key(mask: Output) -> str:
    """Name a picture by the bytes that it shows, so that it never passes for a later label map's."""
    is_of_first_release = mask.receipt is not None and mask.receipt.origin and not mask.receipt.model
    return mask.path.name if is_of_first_release else f"{mask.path.name} {mask.content}"
