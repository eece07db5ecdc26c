import runpy
from pathlib import Path

from monai_weaksup import losses

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "losses.py"))


def test_every_public_loss_gets_a_row(capsys):
    SCRIPT["main"](["--quick", "--return-memory"])
    rows = capsys.readouterr().out
    for name in losses.__all__:
        if name.endswith("Loss") and name != "PairwiseLoss":
            assert f"| `{name}`" in rows
    assert "nan" not in rows
