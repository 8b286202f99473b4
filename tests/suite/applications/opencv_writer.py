"""Writes a video with OpenCV's GStreamer backend.

Usage: opencv_writer.py PIXELS WIDTH HEIGHT FPS TARGET [FOURCC]

PIXELS is a file of BGR frames. TARGET is a pipeline, or a file name if there is a FOURCC.
"""

import sys

import cv2
import numpy


def main(pixels: str, width: str, height: str, fps: str, target: str, fourcc: str = "") -> None:
    code = cv2.VideoWriter_fourcc(*fourcc) if fourcc else 0
    writer = cv2.VideoWriter(target, cv2.CAP_GSTREAMER, code, float(fps), (int(width), int(height)))
    if not writer.isOpened():
        sys.exit(f"cannot open {target}")
    for frame in numpy.fromfile(pixels, numpy.uint8).reshape(-1, int(height), int(width), 3):
        writer.write(frame)
    writer.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
