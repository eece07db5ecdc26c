"""The table of volumes and the page that accompany a folder of predictions."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from monai_weaksup.data.cases import BACKGROUND
from monai_weaksup.data.plan import Plan
from monai_weaksup.io import Volume
from monai_weaksup.reports.album import Album
from monai_weaksup.reports.pages import read_page, write_page
from monai_weaksup.reports.pictures import cut, take_picture
from monai_weaksup.reports.views import choose_views
from monai_weaksup.reports.volume_table import Row, VolumeTable
from monai_weaksup.reports.volumes import flag_volumes, measure_volumes

VOLUMES = "volumes.csv"
REPORT = "report.html"

_SUBJECT = "The label maps in this folder"
_OUTDATED = "The latest call failed on this scan, so this result is an earlier call's."
_SAVING_INTERVAL = 1.0  # Seconds. Even a process that is killed then leaves nearly all of its rows.


class PredictionReport:
    """Adds predictions to what a folder's `volumes.csv` and `report.html` already hold.

    Several processes may add to one folder at the same time.

    Args:
        folder: The folder of the predictions.
        plan: The model's plan.
        overwrite: Replace files of those names that are not ours.

    Raises:
        InputError: There are such files, and `overwrite` is not set.
    """

    def __init__(self, folder: Path, plan: Plan, *, overwrite: bool = False) -> None:
        self.folder, self.plan, self.overwrite = folder, plan, overwrite
        self._lock = FileLock(folder / ".volumes.lock")
        self._pictures = Album()
        self._unsaved: list[Row] = []
        self._due = 0.0
        # Colours follow the table's columns, which may start with the classes of another model.
        names = list(dict.fromkeys([BACKGROUND, *self._read_table().classes, *plan.class_names[1:]]))
        self._channels = [names.index(name) for name in plan.class_names[1:]]
        self._read_pictures()

    def add(self, case: str, file: Path, image: Volume, labels: Volume, *, adaptation: str = "") -> list[str]:
        """Put a prediction in the table, keep its picture for the page, and return its flags.

        Args:
            case: The scan's name.
            file: Where the prediction was written.
            image: The scan, on any grid.
            labels: The predicted class values.
            adaptation: What was done to adapt the model to this scan.
        """
        volumes_ml = measure_volumes(labels, self.plan)
        flags = flag_volumes(volumes_ml, self.plan)
        self._unsaved.append(Row(case, file.name, volumes_ml, " ".join(flags), adaptation))
        if time.monotonic() >= self._due:
            self._save_table()
        (view,) = choose_views(labels)
        values = cut(view, labels)[..., None]
        plane = np.select([values == value for value in self.plan.class_values[1:]], self._channels)
        self._pictures[file.name] = take_picture(view, image, Volume(plane, view.grid.affine))
        return flags

    def flag_outdated(self, file: Path) -> None:
        """Say in the row of a prediction that it could not be renewed."""
        with self._lock:
            table = self._read_table()
            for row in table.rows:
                if row["file"] == file.name and _OUTDATED not in row["flags"]:
                    row["flags"] = f"{_OUTDATED} {row['flags']}".strip()
            table.save()

    def finish(self, failures: Sequence[str] = ()) -> None:
        """Write the table and the page, if there is any prediction. The page also lists the `failures`."""
        if not self._pictures and not self._read_pictures():
            return
        with self._lock:
            table = self._save_table()
            rows = [table.volumes_in(row) for row in table.rows]
            columns = {name: [row[name] for row in rows if name in row] for name in table.classes}
            write_page(
                self.folder / REPORT,
                "prediction.html",
                subject=_SUBJECT,
                class_names=[BACKGROUND, *table.classes],
                plan=self.plan,
                table=table,
                spreads={name: np.percentile(ml, [0, 50, 100]) for name, ml in columns.items() if ml},
                pictures=ChainMap(self._pictures, self._read_pictures()),
                failures=failures,
            )

    def _save_table(self) -> VolumeTable:
        with self._lock:
            table = self._read_table()
            for row in self._unsaved:
                table.put(row)
            table.save()
        self._unsaved, self._due = [], time.monotonic() + _SAVING_INTERVAL
        return table

    def _read_table(self) -> VolumeTable:
        return VolumeTable(self.folder / VOLUMES, overwrite=self.overwrite)

    def _read_pictures(self) -> Album:
        return read_page(self.folder / REPORT, subject=_SUBJECT, overwrite=self.overwrite)
