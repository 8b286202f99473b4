"""Prints, for each camera of a file, rays in the first camera's axes and OpenCV's pixels for them.

`kalibr FILE` reads a camchain, and `imu FILE` one whose T_cam_imu are the cameras' poses.
`stereo FILE` writes a stereo file, and its R beside it as JSON.
"""

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

ZERO = np.zeros(3)


def rays(widest: float) -> Any:
    """Directions in a camera's own axes, up to this many degrees from its axis."""
    off = np.radians(np.linspace(1, widest, 100))
    around = 2.4 * np.arange(100)
    across = np.sin(off)
    return np.stack([across * np.cos(around), across * np.sin(around), np.cos(off)], 1)


def pairs(local: Any, rotation: Any, pixels: Any) -> Any:
    return list(zip((local @ rotation).tolist(), pixels.reshape(-1, 2).tolist()))


def field(camera: str, key: str) -> Any:
    return ast.literal_eval(re.findall(key + r": (\[.*\])", camera)[0])


def turn_in(camera: str, key: str) -> Any:
    rows = re.findall(r"\[.*\]", camera.split(key)[1])[:3]
    return np.array([ast.literal_eval(it)[:3] for it in rows])


def kalibr(path: Path, by_imu: bool) -> Any:
    rotation, cameras = np.eye(3), []
    texts = re.split(r"(?m)^cam\d+:", path.read_text())[1:]
    for camera in texts:
        if by_imu:
            rotation = turn_in(camera, "T_cam_imu").T @ turn_in(texts[0], "T_cam_imu")
        elif "T_cn_cnm1" in camera:
            rotation = turn_in(camera, "T_cn_cnm1") @ rotation
        *xi, fx, fy, cx, cy = field(camera, "intrinsics")
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        terms = np.array(field(camera, "distortion_coeffs"))
        is_fisheye = "equidistant" in camera
        local = rays(100 if xi else 85 if is_fisheye else 45)
        points = local.reshape(1, -1, 3)
        if xi and is_fisheye:
            ideal = cv2.omnidir.projectPoints(points, ZERO, ZERO, np.eye(3), xi[0], 0 * terms)
            pixels = cv2.fisheye.distortPoints(ideal[0], matrix, terms)
        elif xi:
            pixels = cv2.omnidir.projectPoints(points, ZERO, ZERO, matrix, xi[0], terms)[0]
        elif is_fisheye:
            pixels = cv2.fisheye.projectPoints(points, ZERO, ZERO, matrix, terms)[0]
        else:
            pixels = cv2.projectPoints(points, ZERO, ZERO, matrix, terms)[0]
        cameras.append(pairs(local, rotation, pixels))
    return cameras


def stereo(path: Path) -> Any:
    file, cameras = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE), []
    file.write("image_width", 640)
    file.write("image_height", 480)
    for number, turn in [(1, ZERO), (2, np.array([0.1, -0.7, 0.05]))]:
        matrix = np.array([[500.0 + number, 0, 318], [0, 498, 240 + number], [0, 0, 1]])
        terms = np.array([[-0.1 * number, 0.05, 0.001, -0.002, 0.01]])
        file.write(f"M{number}", matrix)
        file.write(f"D{number}", terms)
        rotation = cv2.Rodrigues(turn)[0]
        world = rays(35) @ rotation
        pixels = cv2.projectPoints(world, turn, ZERO, matrix, terms)[0]
        cameras.append(pairs(world, np.eye(3), pixels))
    file.write("R", rotation)
    file.release()
    path.with_suffix(".json").write_text(json.dumps(rotation.tolist()))
    return cameras


mode, name = sys.argv[1], Path(sys.argv[2])
print(json.dumps(stereo(name) if mode == "stereo" else kalibr(name, mode == "imu")))
