"""What the worker can be asked to do. Every path is one that the client chose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from monai_weaksup.bundle import Model
from monai_weaksup.bundle.foreign import declared_channels
from monai_weaksup.errors import InputError
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.io import read_grid, write_labels
from monai_weaksup.io.receipts import Output
from monai_weaksup.plan import BACKGROUND
from monai_weaksup.reports.pictures import channel_colour
from monai_weaksup.worker.dataset_folder import add_case
from monai_weaksup.worker.models import WarmModel, warm_model
from monai_weaksup.worker.server import Action, Message
from monai_weaksup.workflows.complete import complete as complete_scan

_MOST_PROBABILITIES = 2**26  # Up to this many are worth keeping for a correction that may come.


def classes(*, model: str | None) -> Iterator[Message]:
    """List the name and colour of each class to paint, starting with the background."""
    names = [BACKGROUND, "structure"]
    if model is not None:
        yield {"stage": "Loading the model"}
        # The warm model stays, since these strokes are about to correct its prediction.
        names[1:] = Model(model, device="cpu").plan.classes.names[1:]
    yield {"result": {"classes": [(name, channel_colour(channel)) for channel, name in enumerate(names)]}}


def segment(*, image: str, model: str, adapt: bool, out: str) -> Iterator[Message]:
    """Write the model's prediction."""
    scan, output = Path(image), Output(Path(out), "the worker").require_replaceable(overwrite=True)
    yield {"stage": "Loading the model"}
    loaded = warm_model(
        Path(model),
        adapt=adapt,
        probabilities=_keeps_probabilities(Path(model), math.prod(read_grid(scan).shape)),
    )
    yield _predicting(adapt)
    prediction = loaded.predict(scan)
    labels = as_volume(prediction["pred"][0])
    with output.writing() as staged:
        write_labels(staged, labels, like=scan, names=loaded.plan.classes.names_by_value)
    yield _outcome(prediction)


def complete(*, image: str, strokes: str, model: str | None, adapt: bool, out: str) -> Iterator[Message]:
    """Write the mask that the strokes spread to, or the model's prediction as they correct it."""
    loaded: WarmModel | None = None
    prediction = {}
    if model is not None:
        yield {"stage": "Loading the model"}
        loaded = warm_model(Path(model), adapt=adapt, probabilities=True)
        yield _predicting(adapt)
        prediction = loaded.predict(Path(image))
    yield {"stage": "Spreading the strokes"}
    complete_scan(image, strokes, out=out, model=loaded)
    yield _outcome(prediction)


def save(*, image: str, strokes: str, folder: str, name: str, consent: bool = False) -> Iterator[Message]:
    """Add a scan and its strokes to a data set folder."""
    yield {"stage": "Saving"}
    saved = add_case(Path(folder), name, Path(image), Path(strokes), consent=consent)
    yield {"result": {"note": f"Saved as {saved}."}}


def _keeps_probabilities(model: Path, voxels: int) -> bool:
    try:
        _, outputs = declared_channels(model)
    except (OSError, ValueError, InputError):  # Loading the model says what is wrong with it.
        return False
    return voxels * len(outputs) <= _MOST_PROBABILITIES


def _predicting(adapt: bool) -> Message:
    return {"stage": "Adapting to the scan" if adapt else "Segmenting"}


def _outcome(prediction: Mapping[str, Any]) -> Message:
    """Return what the panel shows: what adaptation did, and a line for each reason to doubt the result."""
    flags = prediction.get("flags", ())
    lines = [str(prediction.get("adaptation") or ""), *(f"Flagged: {flag}" for flag in flags)]
    return {"result": {"note": "\n".join(filter(None, lines))}}


ACTIONS: Mapping[str, Action] = {"classes": classes, "segment": segment, "complete": complete, "save": save}
