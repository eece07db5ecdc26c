"""Triton picks its interpreter or its compiler on import, so each check runs this file in a new process."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from monai_weaksup.ops.local import op
from monai_weaksup.ops.local.plain import filter_plain, potts_plain
from monai_weaksup.ops.local.window import Window

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")

CASES = [  # (B, K, *spatial), image channels, radius, masked
    ((2, 3, 5, 7, 14), 1, (1, 1, 1), True),
    ((1, 11, 1, 9, 13), 3, (0, 2, 1), False),
    ((2, 1, 1, 3, 2), 2, (0, 4, 4), True),
    ((1, 2, 1, 1, 1), 1, (1, 1, 1), False),
    ((1, 35, 1, 7, 2), 1, (0, 5, 0), True),  # Overlapping passes over the classes, and no unrolling.
]


def check_values(device="cpu"):
    from monai_weaksup.ops.local.cuda import filter_triton, potts_triton

    torch.manual_seed(0)
    for (batch, classes, *shape), channels, radius, masked in CASES:
        x = torch.randn(batch, classes, *shape, device=device).to(memory_format=torch.channels_last_3d)
        image = torch.rand(batch, channels, *shape, device=device)
        mask = image[:, :1] > 0.2 if masked else None
        if masked:
            x, image = x.where(mask, torch.nan), image.where(mask, torch.nan)
        arguments = (x, image, mask, Window(radius, (2.0, 3.0, 1.5)), 0.4)
        torch.testing.assert_close(filter_triton(*arguments), filter_plain(*arguments))
        torch.testing.assert_close(potts_triton(*arguments), potts_plain(*arguments), rtol=1e-5, atol=1e-6)


def check_compilation():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from monai_weaksup.ops.local.gather import gather_kernel

    names = gather_kernel.arg_names
    types = dict.fromkeys(names[:4], "*fp32") | {"mask": "*i1"}
    types |= {name: "fp32" for name in names if name.startswith(("decay", "gain", "log2"))}
    general = {
        "UNROLLED_Y": 1,
        "CLASSES": 2,
        "CHANNELS": 2,
        "ROWS": 2,
        "THREADS": 128,
        "INDEX": triton.language.int32,
    }
    special = general | {"mask": None, "energies": None, "INDEX": triton.language.int64}
    for capability, constants in ((90, general), (80, special)):
        signature = {name: "constexpr" if name in constants else types.get(name, "i32") for name in names}
        source = ASTSource(gather_kernel, signature, constexprs=constants)
        code = triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm
        assert code["cubin"]
        assert "bar.sync" not in code["ptx"], "Threads should never wait for each other."


@pytest.mark.parametrize(("check", "interpret"), [(check_values, "1"), (check_compilation, "0")])
def test_kernel_without_a_gpu(check, interpret, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, __file__, check.__name__], env=environment, check=True)


def test_a_triton_that_cannot_launch_gives_way_to_the_plain_filter(monkeypatch):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr("monai_weaksup.ops.local.cuda.filter_triton", fail)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: None)
    with pytest.warns(UserWarning, match="Triton failed on cuda.*C compiler"):
        assert op._fastest_kernels.__wrapped__(torch.device("cuda")).filter is filter_plain


@pytest.mark.gpu
def test_kernel_is_chosen_and_correct_on_a_gpu():
    assert op._fastest_kernels(torch.device("cuda", 0)).filter is not filter_plain
    check_values("cuda")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
