"""Serves one pipeline with gst-rtsp-server, on a free port of the loopback interface.

Usage: rtsp_server.py PIPELINE

It prints the stream's URI, and ends when its first client has left.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402


def main(pipeline: str) -> None:
    Gst.init(None)
    loop = GLib.MainLoop()
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f"( {pipeline} )")
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
    server.connect("client-connected", lambda _, it: it.connect("closed", lambda _: loop.quit()))
    server.get_mount_points().add_factory("/clip", factory)
    if not server.attach(None):
        sys.exit("cannot listen")
    print(f"rtsp://127.0.0.1:{server.get_bound_port()}/clip", flush=True)
    loop.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
