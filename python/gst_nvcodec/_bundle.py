"""Where the wheel's own GStreamer is."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
PLUGINS = PACKAGE / "lib" / "gstreamer-1.0"
COMMAND = PACKAGE / "bin" / "gst-nvcodec"
