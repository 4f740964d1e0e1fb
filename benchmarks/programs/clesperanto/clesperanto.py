#!/usr/bin/env python3
"""Ordinary clEsperanto calls on an image and a volume. It needs `pip install pyclesperanto`."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyclesperanto as cle

_REPEATS = 10


def operations(shape: tuple[int, ...]) -> dict[str, Callable[[], Any]]:
    random, is_volume = np.random.default_rng(0), len(shape) == 3
    image, other = (cle.push(random.random(shape, np.float32)) for _ in range(2))
    mask = cle.push((random.random(shape) > 0.5).astype(np.uint8))
    calls: dict[str, Callable[[], Any]] = {
        "gaussian": lambda: cle.gaussian_blur(image, sigma_x=2, sigma_y=2, sigma_z=2 * is_volume),
        "add": lambda: cle.add_images_weighted(image, other, factor1=0.3, factor2=0.6),
        "sobel": lambda: cle.sobel(image),
        "transpose": lambda: cle.transpose_xy(image),
    }
    if is_volume:
        return calls | {
            "maximum along z": lambda: cle.maximum_z_projection(image),
            "sum along x": lambda: cle.sum_x_projection(image),
            "transpose xz": lambda: cle.transpose_xz(image),
            "gradient along z": lambda: cle.gradient_z(image),
        }
    return calls | {
        "threshold": lambda: cle.greater_constant(image, scalar=0.5),
        "edges": lambda: cle.binary_edge_detection(mask),
        "flip": lambda: cle.flip(image, flip_x=True, flip_y=True, flip_z=False),
        "laplace": lambda: cle.laplace(image),
    }


def main() -> None:
    os.environ.pop("STOPWATCH", None)
    cle.select_device()
    for shape in (2048, 2560), (60, 256, 320):
        for name, operation in operations(shape).items():
            result = operation()
            os.environ["STOPWATCH"] = label = f"{name} {len(shape)}-D"
            for _ in range(_REPEATS):
                result = operation()
            del os.environ["STOPWATCH"]
            print(f"digest\t{label}\t{hashlib.sha256(cle.pull(result)).hexdigest()}", flush=True)


if __name__ == "__main__":
    main()
