"""What the panel's buttons do. None of them changes a node that exists, beyond hiding an earlier result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from WeakSupLib import nodes
from WeakSupLib.jobs import Job, JobError
from WeakSupLib.nodes import Node
from WeakSupLib.worker import Worker


class Outcome(NamedTuple):
    """The end of an action.

    Attributes:
        note: What to tell the user.
        node: The segmentation that was added, if any.
    """

    note: str
    node: Node | None = None


_NOT_SAVED = Outcome("Nothing was saved.")


def segment(worker: Worker, volume: Node, model: Path, *, adapt: bool = False) -> Job[Outcome]:
    """Add the model's segmentation of a volume."""
    with _exchange((yield from worker.ready()), volume) as files:
        out = files["image"].with_name("result.seg.nrrd")
        reply = yield from worker.request("segment", **files, model=model, adapt=adapt, out=out)
        return _added(nodes.add_result(_present(volume), out, "segmented"), reply["result"]["note"])


def new_strokes(worker: Worker, volume: Node, model: Path | None = None) -> Job[Outcome]:
    """Add a segmentation to paint in, with the background and the model's classes, or one to rename."""
    reply = yield from worker.request("classes", model=model)
    return _added(nodes.add_strokes(_present(volume), reply["result"]["classes"]))


def complete(
    worker: Worker, volume: Node, strokes: Node, model: Path | None = None, *, adapt: bool = False
) -> Job[Outcome]:
    """Add the mask that strokes spread to or, with a model, its segmentation as they correct it."""
    with _exchange((yield from worker.ready()), volume, strokes) as files:
        out = files["image"].with_name("result.seg.nrrd")
        reply = yield from worker.request("complete", **files, model=model, adapt=adapt, out=out)
        kind = "completed" if model is None else "corrected"
        result = nodes.add_result(_present(volume), out, kind, colours_from=strokes)
        return _added(result, reply["result"]["note"])


def save(
    worker: Worker, volume: Node, strokes: Node, folder: Path, name: str, *, confirm: Callable[[str], bool]
) -> Job[Outcome]:
    """Add a scan and its strokes to a data set folder. `confirm` is asked before anything is replaced."""
    # Two patients' scans can share a grid, and then nothing in the files shows a mix-up.
    source = nodes.painted_on(strokes) or volume
    doubt = f"'{strokes.GetName()}' was painted on '{source.GetName()}'. Save it with '{volume.GetName()}'?"
    if source is not volume and not confirm(doubt):
        return _NOT_SAVED
    with _exchange((yield from worker.ready()), volume, strokes, compress=True) as files:
        reply = yield from worker.request("save", **files, folder=folder, name=name)
        if "question" in reply:
            if not confirm(reply["question"]):
                return _NOT_SAVED
            reply = yield from worker.request("save", **files, folder=folder, name=name, consent=True)
        return Outcome(reply["result"]["note"])


@contextmanager
def _exchange(
    scratch: Path, volume: Node, strokes: Node | None = None, *, compress: bool = False
) -> Iterator[dict[str, Path]]:
    """Hold the nodes in files for the length of a request. Errors name the nodes, and not those files."""
    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        files = {"image": Path(folder, "scan.nrrd")}
        nodes.write_volume(_present(volume), files["image"], compress=compress)
        if strokes is not None:
            files["strokes"] = Path(folder, "strokes.seg.nrrd")
            nodes.write_strokes(_present(strokes), volume, files["strokes"])
        names = [node.GetName() for node in (volume, strokes) if node is not None]
        try:
            yield files
        except JobError as error:
            message = str(error)
            for path, name in zip(files.values(), names, strict=True):
                message = message.replace(str(path), f"'{name}'")
            raise JobError(message, error.details) from error


def _present(node: Node) -> Node:
    """Return the node, unless it was deleted or its scene was closed while the job waited."""
    if node.GetScene() is None or not node.GetScene().IsNodePresent(node):
        raise JobError(f"'{node.GetName()}' is no longer in the scene.")
    return node


def _added(node: Node, note: str = "") -> Outcome:
    return Outcome(f"Added '{node.GetName()}'. {note}".strip(), node)
