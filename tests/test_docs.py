"""The manual's links lead somewhere, its commands exist, and its snippets run."""

import re
import shlex
import shutil
from pathlib import Path
from runpy import run_path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from monai_weaksup.cli import app
from monai_weaksup.data.synthetic.phantom import PHANTOM_CLASSES
from monai_weaksup.io import Volume, read_image, read_labels, write_labels, write_volume
from monai_weaksup.worker.dataset_folder import add_case

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(shell):
    lines = (shlex.split(line, comments=True) for line in shell.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] == ["weaksup"]]


def follow(name, *, dataset_file=None):
    """Run a page's Python and its `weaksup` commands in order. Trainings get two steps."""
    namespace, ran = {}, 0
    for language, text in blocks(ROOT / name):
        if language == "yaml" and dataset_file:
            Path(dataset_file).write_text(text)
        if language == "python":
            exec(text, namespace)
            ran += 1
        for words in commands(text) if language == "sh" else ():
            arguments = shlex.split(re.sub(r"--minutes \d+", "--steps 2", shlex.join(words)))
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            ran += 1
    assert ran


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def site(here, phantoms):
    """The folders that the pages name."""
    contents = {
        "images": ["images", "train/images", "new_scans", "more_scans", "scans"],
        "labels": ["full_masks", "train/labels", "val/labels"],
        "scribbles": ["scribbles"],
    }
    for kind, folders in contents.items():
        for folder in folders:
            (here / folder).mkdir(parents=True)
            shutil.copy(phantoms / kind / "patient0.nii.gz", here / folder)
    return here


def test_the_readme(site):
    follow("README.md", dataset_file="dataset.yaml")
    assert (site / "predictions" / "patient0.nii.gz").exists()


@pytest.mark.parametrize("dataset_file", [None, "study/dataset.yaml"], ids=["module", "by hand"])
def test_the_tutorial(here, phantoms, dataset_file):
    scan, names = here / "new_scans" / "case9.nrrd", PHANTOM_CLASSES | {3: "background"}
    write_volume(scan, read_image(phantoms / "images" / "patient0.nii.gz"))
    for kind, file in (("scribbles", "corrections.seg.nrrd"), ("labels", "full_masks/case9.seg.nrrd")):
        labels = read_labels(phantoms / kind / "patient0.nii.gz")
        write_labels(here / file, labels, like=scan, names=names if kind == "scribbles" else PHANTOM_CLASSES)
    add_case(here / "study", "case1", scan, here / "corrections.seg.nrrd")
    follow("docs/tutorial.md", dataset_file=dataset_file)
    assert read_labels(here / "case9_corrected.seg.nrrd").data.any()


@pytest.mark.parametrize(
    ("name", "written"), [("dicom.md", "segmentations/patient1.dcm"), ("formats.md", "bone.dcm")]
)
def test_the_pages_on_dicom(here, phantoms, model, name, written):
    save_series = run_path(ROOT / "tests" / "io" / "conftest.py")["save_series"].__wrapped__()
    image = read_image(phantoms / "images" / "patient0.nii.gz")
    save_series(here / "scans" / "patient1", Volume(image.data[0].astype("int16"), image.affine))
    shutil.copytree(model, here / "model")
    follow(f"docs/{name}", dataset_file="dataset.yaml")
    assert (here / written).exists()


def test_the_page_on_adaptation(site, model):
    shutil.copytree(model, site / "model")
    follow("docs/adaptation.md")
    assert (site / "model_site2" / "models" / "model.pt").exists()


def test_the_page_on_evaluation(site):
    shutil.copytree(site / "full_masks", site / "predictions")
    follow("docs/evaluation.md")


@pytest.mark.parametrize(
    "name", ["losses.md", "kernels.md", "long-range.md", "unlabelled.md", "noisy-labels.md"]
)
def test_the_pages_that_need_no_files(here, name):
    follow(f"docs/{name}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_commands_and_options_exist(page):
    text = page.read_text("utf-8")
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert [path for path in re.findall(r"benchmarks/\w+\.py", text) if not (ROOT / path).exists()] == []
    for language, block in blocks(page):
        if language == "python":
            compile(block, page.name, "exec")
        for name, *arguments in commands(block) if language == "sh" else ():
            known = {
                option for parameter in get_command(app).commands[name].params for option in parameter.opts
            }
            assert {word for word in arguments if word.startswith("--")} <= known


def test_troubleshooting_quotes_real_messages():
    source = " ".join(file.read_text("utf-8") for file in (ROOT / "monai_weaksup").rglob("*.py"))
    section = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8").partition("## Poor results")[0]
    quotes = re.findall(r"^\| `(.+?)` \|", section, re.MULTILINE)
    assert quotes
    assert [quote for quote in quotes if quote not in source] == []
