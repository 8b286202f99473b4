"""Plays a pipeline to its end.

Usage: rtsp_client.py PIPELINE

gst-launch-1.0 would also fail on an error after the end, which rtspsrc posts when its own TEARDOWN
interrupts its PAUSE request.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402


def main(description: str) -> None:
    Gst.init(None)
    pipeline = Gst.parse_launch(description)
    pipeline.set_state(Gst.State.PLAYING)
    last = Gst.MessageType.EOS | Gst.MessageType.ERROR
    message = pipeline.get_bus().timed_pop_filtered(Gst.CLOCK_TIME_NONE, last)
    pipeline.set_state(Gst.State.NULL)
    if message.type == Gst.MessageType.ERROR:
        sys.exit(str(message.parse_error()))


if __name__ == "__main__":
    main(*sys.argv[1:])
