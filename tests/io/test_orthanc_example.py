import json
import runpy
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest
import requests

from monai_weaksup import InputError, evaluate
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io import Volume, write_volume

ORTHANC = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
EXAMPLE = Path(__file__).parents[2] / "examples" / "orthanc.py"


@pytest.fixture
def url(tmp_path, monkeypatch):
    """An empty Orthanc that answers this machine only."""
    if ORTHANC is None:
        pytest.skip("needs Orthanc")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"HttpPort": port, "RemoteAccessAllowed": False, "DicomServerEnabled": False}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    with subprocess.Popen([ORTHANC, "orthanc.json"], cwd=tmp_path) as server:
        try:
            for _ in range(300):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_a_series_comes_back_as_a_segmentation_in_its_study(model, url, save_series, tmp_path):
    segment_series = runpy.run_path(str(EXAMPLE))["segment_series"]
    image, truth = make_phantom(100)
    slices = save_series(tmp_path / "series", Volume(np.int16(image.data[0]), image.affine), Modality="MR")
    for file in slices:
        study = requests.post(f"{url}/instances", file.read_bytes()).json()["ParentStudy"]
    with pytest.raises(InputError, match="0 series"):
        segment_series(model, "1.2.3", url)

    instance = segment_series(model, pydicom.dcmread(slices[0]).SeriesInstanceUID, url)
    stored = requests.get(f"{url}/studies/{study}/series").json()
    assert sorted(series["MainDicomTags"]["Modality"] for series in stored) == ["MR", "SEG"]
    (tmp_path / "case.dcm").write_bytes(requests.get(f"{url}/instances/{instance}/file").content)
    write_volume(tmp_path / "case.nii", truth)
    assert evaluate(tmp_path / "case.dcm", tmp_path / "case.nii").mean_dice > 0.7
