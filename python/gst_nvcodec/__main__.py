"""Runs the `gst-nvcodec` command on the wheel's own GStreamer."""

import hashlib
import os
import signal
import sys
from pathlib import Path

from ._bundle import COMMAND, PLUGINS


def main() -> None:
    # Each installation has a list of plugins of its own, and leaves that of the system's GStreamer alone.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gst-nvcodec"
    installation = hashlib.sha256(os.fsencode(PLUGINS)).hexdigest()[:16]
    environment = os.environ | {
        "GST_PLUGIN_PATH_1_0": "",
        "GST_PLUGIN_SYSTEM_PATH_1_0": str(PLUGINS),
        "GST_REGISTRY_1_0": str(cache / f"registry-{installation}.bin"),
        "GST_REGISTRY_FORK": "no",
        "GST_NVCODEC_UPSTREAM": "off",
    }
    # Python ignores this signal, and a new program would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execve(COMMAND, ["gst-nvcodec", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
