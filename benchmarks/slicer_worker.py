"""Time the 3D Slicer extension's requests, from a volume in the scene to its segments in the scene.

    python benchmarks/slicer_worker.py MODEL DATA

`MODEL` was trained on ACDC, and `DATA` holds `acdc/val`. It needs the `slicer-test` extra. The scene is
slicer-core's, so nothing is drawn. Every request but a correction is on a scan that the worker has not just
seen. A correction follows a segmentation of its scan, as it does in use. The status is 1 if any warm
segmentation misses the target.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import slicer

from monai_weaksup.io import Volume, find_scans, read_labels, scan_name, write_labels

sys.path.append(str(Path(__file__).parents[1] / "slicer" / "WeakSup"))

from WeakSupLib import actions
from WeakSupLib.jobs import Job, finish
from WeakSupLib.nodes import Node
from WeakSupLib.worker import Worker

TARGET_S = 1.5
SEGMENTS = {1: "right_ventricle", 2: "myocardium", 3: "left_ventricle", 4: "background"}
SEGMENT_OF_SCRIBBLE = np.array([4, 1, 2, 3, 0], np.uint8)


def load(scene: Node, path: Path, kind: str, storage_kind: str) -> Node:
    node = scene.AddNewNodeByClass(f"vtkMRML{kind}Node", scan_name(path))
    storage = scene.AddNewNodeByClass(f"vtkMRML{storage_kind}StorageNode")
    storage.SetFileName(str(path))
    storage.ReadData(node)
    return node


def load_case(scene: Node, scan: Path) -> tuple[Node, Node]:
    scribbles = read_labels(next((scan.parents[1] / "scribbles").glob(f"{scan_name(scan)}*")))
    with tempfile.TemporaryDirectory() as folder:
        path, segments = Path(folder, "strokes.seg.nrrd"), SEGMENT_OF_SCRIBBLE[scribbles.data]
        write_labels(path, Volume(segments, scribbles.affine), like=scan, names=SEGMENTS)
        strokes = load(scene, path, "Segmentation", "Segmentation")
    return load(scene, scan, "ScalarVolume", "VolumeArchetype"), strokes


def measure(
    worker: Worker, model: Path, cases: list[tuple[Node, Node]], adapted: int
) -> dict[str, list[float]]:
    seconds = defaultdict(list)

    def timed(name: str, job: Job[object]) -> None:
        start = time.perf_counter()
        finish(job)
        seconds[name].append(time.perf_counter() - start)

    (volume, strokes), *others = cases
    timed("Starting the worker", worker.ready())
    timed("First segmentation", actions.segment(worker, volume, model))
    timed("First completion", actions.complete(worker, volume, strokes))
    for volume, strokes in others:
        timed("Segment", actions.segment(worker, volume, model))
        timed("Complete", actions.complete(worker, volume, strokes))
        timed("Correct", actions.complete(worker, volume, strokes, model))
    for volume, strokes in others[:: -(-len(others) // adapted)]:
        timed("Segment, adapted", actions.segment(worker, volume, model, adapt=True))
        timed("Correct, adapted", actions.complete(worker, volume, strokes, model, adapt=True))
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=2, help="the step between the scans that are used")
    parser.add_argument("--adapted", type=int, default=5, help="how many of them to adapt to")
    options = parser.parse_args()

    scene, logic = slicer.vtkMRMLScene(), slicer.vtkSlicerSegmentationsModuleLogic()
    logic.SetMRMLScene(scene)
    scans = find_scans([options.data / "acdc" / "val" / "images"])[:: options.every]
    worker = Worker(Path(sys.executable), os.environ)
    try:
        seconds = measure(worker, options.model, [load_case(scene, scan) for scan in scans], options.adapted)
    finally:
        worker.stop()
    print("| Request | Scans | Median, s | Slowest, s |\n|---|---|---|---|")
    for name, values in seconds.items():
        print(f"| {name} | {len(values)} | {statistics.median(values):.2f} | {max(values):.2f} |")
    return int(max(seconds["Segment"]) >= TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
