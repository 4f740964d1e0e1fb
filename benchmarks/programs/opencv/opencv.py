#!/usr/bin/env python3
"""Ordinary OpenCV calls on 4K images, or on those of FRAME=WIDTHxHEIGHT, as a program for the benchmarks."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

_REPEATS = 40


def operations(width: int, height: int) -> dict[str, Callable[[Any], Any]]:
    """Each takes the image to write to, or None for a new one."""
    size = (width, height)
    colour = cv2.UMat(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))
    grey = cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)
    with_alpha = cv2.cvtColor(colour, cv2.COLOR_BGR2BGRA)
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), 80, 1)
    tilt = np.array([[0.9, 0.2, 10], [-0.1, 1, 20], [2e-5, 1e-5, 1]])
    floats = cv2.UMat(np.random.default_rng(1).random((height, width), np.float32))
    return {
        "warpAffine 80 degrees, BGR": lambda out: cv2.warpAffine(colour, turn, size, out),
        "warpAffine 80 degrees, BGRA": lambda out: cv2.warpAffine(with_alpha, turn, size, out),
        "warpAffine 80 degrees, grey": lambda out: cv2.warpAffine(grey, turn, size, out),
        "warpPerspective": lambda out: cv2.warpPerspective(colour, tilt, size, out),
        "resize": lambda out: cv2.resize(colour, (width * 2 // 3, height * 2 // 3), out),
        "cvtColor": lambda out: cv2.cvtColor(colour, cv2.COLOR_BGR2HSV, out),
        "flip": lambda out: cv2.flip(colour, 1, out),
        "add": lambda out: cv2.add(colour, colour, out),
        "threshold": lambda out: cv2.threshold(grey, 128, 255, cv2.THRESH_BINARY, out)[1],
        "GaussianBlur": lambda out: cv2.GaussianBlur(grey, (7, 7), 0, out),
        "cvtColor to grey": lambda out: cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY, out),
        "cvtColor to YUV": lambda out: cv2.cvtColor(colour, cv2.COLOR_BGR2YUV, out),
        "resize, cubic": lambda out: cv2.resize(grey, (width // 3, height // 3), out, 0, 0, cv2.INTER_CUBIC),
        "addWeighted": lambda out: cv2.addWeighted(colour, 0.3, colour, 0.6, 5, out),
        "sqrt": lambda out: cv2.sqrt(floats, out),
        "Sobel": lambda out: cv2.Sobel(grey, cv2.CV_16S, 1, 0, out),
        "medianBlur": lambda out: cv2.medianBlur(grey, 3, out),
        "pyrDown": lambda out: cv2.pyrDown(colour, out),
        "transpose": lambda out: cv2.transpose(floats, out),
    }


def main() -> None:
    """STOPWATCH names the call for the layer that times kernels, and hides the launches that set it up."""
    os.environ.pop("STOPWATCH", None)
    width, height = map(int, os.environ.get("FRAME", "3840x2160").split("x"))
    for name, operation in operations(width, height).items():
        result = operation(None)
        cv2.ocl.finish()
        os.environ["STOPWATCH"] = name
        for _ in range(_REPEATS):
            operation(result)
        del os.environ["STOPWATCH"]
        print(f"digest\t{name}\t{hashlib.sha256(result.get()).hexdigest()}", flush=True)


if __name__ == "__main__":
    main()
