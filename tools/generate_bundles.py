"""Generate the configs of `bundles/constrained_unet` from the one template, `bundles/scribble_unet`.

They are real files, since MONAI has no include that would still work in a copy of the folder.
"""

import shutil
from pathlib import Path

BUNDLES = Path(__file__).parents[1] / "bundles"

if __name__ == "__main__":
    for name in ("logging.conf", "metadata.json", "multi_gpu_train.json", "train.json"):
        shutil.copy(BUNDLES / "scribble_unet" / "configs" / name, BUNDLES / "constrained_unet" / "configs")
