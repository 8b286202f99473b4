"""Reads a video with OpenCV's GStreamer backend.

Usage: opencv_capture.py SOURCE PIXELS STEP...

A step is a number of frames to read, `rest` for all that remain, or a seek such as `POS_MSEC=400`.
The frames go to the file PIXELS, and what OpenCV knows of the video to the standard output.
"""

import itertools
import sys

import cv2


def main(source: str, pixels_path: str, *steps: str) -> None:
    capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
    if not capture.isOpened():
        sys.exit(f"cannot open {source}")
    for name in ["FRAME_WIDTH", "FRAME_HEIGHT", "FPS", "FRAME_COUNT"]:
        print(name, capture.get(getattr(cv2, f"CAP_PROP_{name}")))

    with open(pixels_path, "wb") as pixels:
        for step in steps:
            name, is_seek, value = step.partition("=")
            if is_seek:
                # This returns False for some seeks that succeed, so only the frames tell.
                capture.set(getattr(cv2, f"CAP_PROP_{name}"), float(value))
                continue
            for _ in itertools.count() if step == "rest" else range(int(step)):
                found, frame = capture.read()
                if not found:
                    break
                pixels.write(frame.tobytes())
    capture.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
