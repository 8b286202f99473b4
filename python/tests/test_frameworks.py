"""PyTorch and JAX on the CPU. The cases are skipped unless those are installed."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from support import assert_alike, decode, python

EXAMPLES = Path(__file__).parents[2] / "examples"


def need(module: str) -> None:
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")


@pytest.mark.parametrize(
    ("module", "convert"),
    [
        ("torch", "(torch.from_dlpack(frames).permute(0, 3, 1, 2) / 255).to(torch.bfloat16)"),
        ("jax", "(jax.numpy.from_dlpack(frames).transpose(0, 3, 1, 2) / 255).astype('bfloat16')"),
    ],
)
def test_frames_go_both_ways(tmp_path: Path, clip: Path, module: str, convert: str) -> None:
    need(module)
    code = f"""
        import {module}
        frames = nv.VideoReader(sys.argv[1])[{module}.{"tensor" if module == "torch" else "numpy.array"}([30, 2, 11])]
        with nv.VideoWriter(sys.argv[2], 30) as writer:
            writer.write({convert})
    """
    python(code, clip, tmp_path / "out.mp4")
    assert_alike(decode(tmp_path / "out.mp4"), decode(clip)[[30, 2, 11]], 3)


def test_the_pytorch_example_prints_each_frames_mean(clip: Path) -> None:
    need("torch")
    command = [sys.executable, str(EXAMPLES / "pytorch/mean_colour.py"), str(clip), "--size", "96", "48"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx(decode(clip).mean(axis=(1, 2)).ravel(), abs=1)
