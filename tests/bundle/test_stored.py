import json
import shutil
from pathlib import Path

import pytest
from monai.bundle import run

from monai_weaksup import InputError, evaluate, export, predict
from monai_weaksup.bundle import FORMAT_VERSION, Model
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io import write_volume


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    """A bundle as an earlier release wrote it. `stored/make.py` made the file."""
    shutil.unpack_archive(Path(__file__).with_name("stored") / f"format_{request.param}.zip", tmp_path)
    return tmp_path / f"format_{request.param}"


def test_a_stored_bundle_still_segments(stored, tmp_path):
    for kind, volume in zip(("images", "labels"), make_phantom(100), strict=True):
        write_volume(tmp_path / kind / "case.nii", volume)
    predict(stored, tmp_path / "images", out=tmp_path / "ours")
    folders = {"bundle_root": stored, "dataset_dir": tmp_path / "images", "output_dir": tmp_path / "theirs"}
    run(config_file=str(stored / "configs" / "inference.json"), logging_file=False, **folders)
    for name in ("ours", "theirs"):
        assert evaluate(tmp_path / name, tmp_path / "labels").mean_dice > 0.7


def test_a_stored_bundle_still_trains(stored, phantoms):
    options = {"dataset_file": phantoms / "dense.yaml", "steps": 2, "overwrite": True}
    run(config_file=str(stored / "configs" / "train.json"), logging_file=False, bundle_root=stored, **options)
    assert Model(stored).plan.schedule.steps == 2


def test_the_next_format_is_refused_by_name(stored, phantoms, tmp_path):
    path = stored / "configs" / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"weaksup_format": FORMAT_VERSION + 1}))
    message = f"has bundle format {FORMAT_VERSION + 1}.* reads formats 1 to {FORMAT_VERSION}. Upgrade"
    with pytest.raises(InputError, match=message):
        predict(stored, phantoms / "images", out=tmp_path / "out")
    with pytest.raises(InputError, match=message):
        export(stored, out=tmp_path / "model.ts")
