#!/usr/bin/env python3
"""Takes a video's frames into PyTorch, and prints the mean colour of each.

    examples/pytorch/mean_colour.py in.mp4

It needs the gst-nvcodec wheel, which scripts/wheel builds.
"""

import argparse
import sys

import gst_nvcodec as nv
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the mean colour of each frame of a video.")
    parser.add_argument("video")
    parser.add_argument("--size", type=int, nargs=2, default=(640, 360), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()

    for frame in nv.VideoReader(arguments.video, size=arguments.size, channels_first=True):
        image = torch.from_dlpack(frame)
        colour = image.float().mean(dim=(1, 2))  # Your model goes here.
        print(*(f"{channel:.2f}" for channel in colour.tolist()))


if __name__ == "__main__":
    try:
        main()
    except nv.VideoError as error:
        sys.exit(f"mean_colour: {error}")
