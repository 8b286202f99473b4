"""The Ray Data example, on a local cluster. The case is skipped unless Ray is installed."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import decode, encode, numbers, scene

EXAMPLE = Path(__file__).parents[2] / "examples/ray"
# Ray listens on every interface and looks for cloud services, so it gets a network that has only the loopback.
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]
JOB = """
import fcntl, os, socket, struct, sys
from pathlib import Path
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
import ray, transcode_folder as example

class Mortal(example.Transcoder):
    def transcode(self, clip):
        with open(clip.with_suffix(".tries"), "a") as tries:
            print(*ray.get_gpu_ids(), file=tries, flush=True)
            if clip.stem == "fatal" or (clip.stem == "unlucky" and tries.tell() == 2):
                os._exit(1)
        super().transcode(clip)

transcode_all = example.transcode_all
example.transcode_all = lambda *arguments: transcode_all(*arguments, Mortal)
ray.init("local", num_cpus=2, num_gpus=2, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
example.main()
"""


def test_the_job_survives_lost_actors_and_lists_what_failed(tmp_path: Path) -> None:
    if not importlib.util.find_spec("ray"):
        pytest.skip("ray is not installed")
    if subprocess.run([*PRIVATE_NETWORK, "true"], check=False).returncode:
        pytest.skip("unshare cannot make a network namespace")
    clips, output = tmp_path / "clips", tmp_path / "output"
    clips.mkdir()
    for name in ("good.mkv", "unlucky.mp4", "fatal.mp4"):
        encode(clips / name, scene(16))
    (clips / "text.mp4").write_text("This is no video.")
    # The cluster's two GPUs are only numbers that Ray hands out.
    environment = os.environ | {
        "PYTHONPATH": str(EXAMPLE),
        "RAY_USAGE_STATS_ENABLED": "0",
        "CUDA_VISIBLE_DEVICES": "8,9",
    }
    command = [*PRIVATE_NETWORK, sys.executable, "-c", JOB, str(clips), str(output), "--height", "48"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)

    failures = [line for line in done.stdout.splitlines() if line.startswith("Failed: ")]
    assert done.returncode == 1 and len(failures) == 2, done.stderr
    assert "fatal.mp4: its actor was lost" in failures[0] and "text.mp4: it holds" in failures[1]
    tries = {path.stem: path.read_text().splitlines() for path in clips.glob("*.tries")}
    assert (len(tries["good"]), len(tries["unlucky"])) == (1, 2)
    assert {gpu for gpus in tries.values() for gpu in gpus} == {"8", "9"}
    for name in ("good.mkv", "unlucky.mp4"):
        video = decode(output / f"{name}.mp4")
        assert (video.shape, numbers(video)) == ((16, 48, 96, 3), list(range(16)))
        assert numbers(np.load(output / f"{name}.npy")) == list(range(1, 16, 2))
