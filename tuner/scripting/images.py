"""Python's values as images and samplers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.clsource import Parameter
from tuner.inputs.launchfile.arrays import buffer_of
from tuner.inputs.launchfile.reader import image_of, read_sampler
from tuner.inputs.launchfile.schema import ImageKeys, read_keys
from tuner.model.arguments import Image, SamplerArg
from tuner.model.image_formats import as_buffer
from tuner.support.errors import TunerError
from tuner.wrapping.snapshot import copy_image, copy_sampler

_ORDERS = {(): "r", (1,): "r", (2,): "rg", (4,): "rgba"}
"""By what an array's shape has beyond the image's axes."""
_KEYS = ("data", "image", "normalized", "array", "buffer")


def is_image(value: Any, parameter: Parameter | None) -> bool:
    if parameter:
        return parameter.kind == "image"
    return isinstance(value, cl.Image) or (isinstance(value, Mapping) and "data" in value)


def is_sampler(value: Any, parameter: Parameter | None) -> bool:
    if parameter:
        return parameter.kind == "sampler"
    return isinstance(value, cl.Sampler) or (isinstance(value, Mapping) and "sampler" in value)


def sampler_of(value: Any) -> SamplerArg:
    if isinstance(value, cl.Sampler):
        return copy_sampler(value)
    if not isinstance(value, Mapping):
        raise TunerError(
            "give a pyopencl.Sampler, or a dict such as {'sampler': 'linear', 'addressing': 'clamp'}, "
            f"not this {type(value).__name__}"
        )
    return read_sampler(dict(value))


def image_and_array(value: Any, parameter: Parameter | None) -> tuple[Image, np.ndarray]:
    """The array has the type and the shape in which a check is shown the image."""
    if isinstance(value, cl.Image):
        image = copy_image(cl.CommandQueue(value.context), value)
        assert isinstance(image.contents, bytes)
        pixels = np.frombuffer(image.contents, as_buffer(image).dtype).reshape(*image.extent[::-1], -1)
        return image, pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    given = dict(value) if isinstance(value, Mapping) else {"data": value}
    if unknown := [key for key in given if key not in _KEYS]:
        raise TunerError(f"unknown key {unknown[0]!r}; the keys of an image are {', '.join(_KEYS)}")
    if not isinstance(array := given.pop("data", None), np.ndarray):
        raise TunerError("give a NumPy array, a dict with one under 'data', or a pyopencl.Image")
    shape = array.shape
    if parameter:
        type_name = parameter.type_name
        axes = int(type_name[len("image")]) + ("_array" in type_name)
        if array.ndim < axes or shape[axes:] not in _ORDERS:
            raise TunerError(
                f"an {type_name} is an array with {axes} axes, or with one more for 1, 2 or 4 channels, "
                f"not one of the shape {shape}"
            )
        order = "depth" if "_depth" in type_name else _ORDERS[shape[axes:]]
        given = {"image": order, "array": "_array" in type_name, "buffer": "_buffer" in type_name} | given
        shape = shape[:axes] if shape[axes:] == (1,) else shape
    return image_of(read_keys(given, ImageKeys), buffer_of(array, "the array"), shape, "the array"), array
